"""Does `profile --errors` name a harmful layer that was planted in a real ResNet-18?

python benchmarks/planted_errors.py IMAGES [--factor 100] [--keep FOLDER]

One convolution's strongest channel is scaled up, and the next convolution's weights undo that. The
float model's outputs stay as they were, but int8 has one scale for all the channels, and loses the
others. A trial counts only if the first layer in the list is named after the scaled convolution.
Needs `inferdyno env add transformers`. Exits with 1 unless every trial counts.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tools
from onnx import numpy_helper

MODEL = "hf:timm/resnet18.a1_in1k"
ENGINES = ("onnxruntime", "openvino")
BLOCKS = {"early": 0, "middle": 4, "late": 7}
"""Of the eight residual blocks, whose first convolution is the one that is scaled."""
CALIBRATING, SCORED = 32, 8
"""Images. Those that are scored go in as one batch."""


def exported(images, folder):
    """The ONNX file, and the images as its publisher prepares them."""
    (folder / "images").mkdir()
    files = sorted(images.iterdir())
    for file in files[:: len(files) // (CALIBRATING + SCORED)][: CALIBRATING + SCORED]:
        shutil.copy(file, folder / "images")
    flags = ("--engine", ENGINES[0], "--input-data", folder / "images", "--time", 0.01)
    tools.inferdyno_json("run", MODEL, *flags, run_dir=folder / "export")
    (workload,) = json.loads((folder / "export/manifest.json").read_text())["plan"]["workloads"]
    stored = np.load(folder / "export" / workload["requests"]["file"])
    batch = np.concatenate([stored[f"{n}/0"] for n in range(CALIBRATING + SCORED)])
    return onnx.load(workload["source"]["path"]), batch


def blocks(graph):
    """Each convolution, ReLU and convolution in a row, where nothing else reads what is between."""
    readers = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    found = []
    for node in graph.node:
        chain = [node]
        while len(chain) < 3 and len(following := readers.get(chain[-1].output[0], ())) == 1:
            chain += following
        if [each.op_type for each in chain] == ["Conv", "Relu", "Conv"]:
            found.append(chain)
    return found


def results_of(model, batch, tensor):
    """The model's output and that tensor, for each image."""
    import onnxruntime

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.output.add().name = tensor
    session = onnxruntime.InferenceSession(copy.SerializeToString())
    runs = (session.run(None, {copy.graph.input[0].name: image[None]}) for image in batch)
    return map(np.concatenate, zip(*runs, strict=True))


def planted(original, block, factor, batch):
    """The changed model, the scaled convolution's name, and how far the float outputs moved."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    first, relu, second = blocks(model.graph)[block]
    before, activations = results_of(model, batch, relu.output[0])
    channel = activations.max(axis=(0, 2, 3)).argmax()
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    changes = [(name, channel, factor) for name in first.input[1:]]
    for name, place, by in (*changes, (second.input[1], (slice(None), channel), 1 / factor)):
        values = numpy_helper.to_array(stored[name]).copy()
        values[place] *= by
        stored[name].CopyFrom(numpy_helper.from_array(values, name))
    after, _ = results_of(model, batch, relu.output[0])
    return model, first.name, np.linalg.norm(after - before) / np.linalg.norm(before)


def errors_of(model, name, folder):
    """By engine. A planted model may be a mismatch, which gives the status 4."""
    onnx.save(model, path := folder / f"{name}.onnx")
    command = (sys.executable, "-m", "inferdyno", "profile", path, "--errors", "--json")
    target = ("--engine", *ENGINES, "--precision", "int8", "--threads", 1, "--time", 0.01)
    data = ("--calibration", folder / "calibration.npz", "--input-data", folder / "scored.npz")
    printed = tools.output_of(*command, *target, *data, "--run-dir", folder / name, statuses=(0, 4))
    document = json.loads(printed)
    return {document["results"][each["result"]]["engine"]: each for each in document["errors"]}


def print_trial(place, engine, name, drift, errors):
    first, second = (f"{each['name']}: {each['added']:.3f}" for each in errors["layers"][:2])
    totals = f"{errors['output_error']:.3f}", f"{errors['tap_error']:.1g}"
    tools.print_row(place, engine, name, drift, first, second, *totals)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a folder of at least 40 photographs")
    parser.add_argument("--factor", type=float, default=100)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs in")
    arguments = parser.parse_args()
    tools.print_machine()
    named = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        original, batch = exported(arguments.images, folder)
        for file, part in (("calibration", batch[:CALIBRATING]), ("scored", batch[CALIBRATING:])):
            np.savez(folder / file, **{original.graph.input[0].name: part})
        tools.print_header(
            "Place", "Engine", "Planted in", "Float outputs moved", "First, and what it adds",
            "Second", "Output error", "Taps moved",
        )  # fmt: skip
        for engine, errors in errors_of(original, "original", folder).items():
            print_trial("none", engine, "", "", errors)
        for place, block in BLOCKS.items():
            model, name, drift = planted(original, block, arguments.factor, batch[:SCORED])
            for engine, errors in errors_of(model, place, folder).items():
                named.append(errors["layers"][0]["name"] == name)
                print_trial(place, engine, name, f"{drift:.0e}", errors)
    print(f"\nNamed first in {sum(named)} of {(trials := len(BLOCKS) * len(ENGINES))}.")
    sys.exit(sum(named) < trials)


if __name__ == "__main__":
    main()
