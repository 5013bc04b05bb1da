"""int8 beside NNCF's defaults and the first release, and `tune` from a limit to a model.

Name the parts to run. `--data` is a folder with `imagenet/manifest.csv` and `coco/`. It needs the
environments `transformers` and `nncf`, and exits with 1 on a miss. The targets:

- resnet: on each engine, the KL from fp32 is at most 1.15 times NNCF's, and the time at most 1.05
  times that of the first release's int8 file. 32 images calibrate, and the others are scored.
- classifiers: `tune --max-accuracy-drop 2` picks int8 or a mixed model, at 1.7 times the defaults'
  speed on ResNet-18. Its script, run here on the scored images, is within the limit.
- minilm: one recipe has a mean relative L2 error under 0.05, and one under 0.15 at 1.7 times the
  speed of fp32 on the same engine. 32 sentences calibrate, and 32 are scored.
- yolox: `tune --min-map 0.26` picks a model that holds it.

Errors are computed here, from the files, and times are `run`'s on one thread.
"""

import argparse
import csv
import json
import random
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import tools
from huggingface_hub import hf_hub_download
from PIL import Image
from scipy.special import log_softmax
from tokenizers import Tokenizer

ENGINES = ("onnxruntime", "openvino")
RESNET, MINILM = "hf:timm/resnet18.a1_in1k", "Xenova/all-MiniLM-L6-v2"
CALIBRATING = 32
_OTHERS = ("resnet34.a1_in1k", "resnet50.a1_in1k", "mobilenetv3_large_100.ra_in1k")


def measured(folder, *words, release=False):
    """The document, each case's file, and the run folder."""
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    document = tools.inferdyno_json(*words, run_dir=run_dir, release=release)
    cases = json.loads((run_dir / "manifest.json").read_text())["plan"]["cases"]
    return document, [case["artifact"] and case["artifact"]["path"] for case in cases], run_dir


def first_outputs(engine, path, feeds):
    if engine == "onnxruntime":
        session = onnxruntime.InferenceSession(path)
        return [session.run(None, feed)[0] for feed in feeds]
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [compiled(feed)[0].copy() for feed in feeds]


def pixels(path, resize=256, interpolation="bilinear"):
    image = Image.open(path).convert("RGB")
    width, height = (int(side * resize / min(image.size)) for side in image.size)
    image = image.resize((width, height), Image.Resampling[interpolation.upper()])
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    values = np.asarray(image.crop((left, top, left + 224, top + 224))) / 255
    values = (values - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return values.transpose(2, 0, 1)[None].astype(np.float32)


def resnet(arguments, folder):
    manifest = arguments.data / "imagenet/manifest.csv"
    files = [row["rel_path"] for row in csv.DictReader(manifest.read_text().splitlines())]
    images = [pixels(manifest.parent / name) for name in random.Random(0).sample(files, len(files))]
    _, (source,), _ = measured(folder, "run", RESNET, "--engine", ENGINES[0], "--time", 0.1)
    (name,) = (port.name for port in onnxruntime.InferenceSession(source).get_inputs())
    np.savez(samples := folder / "samples.npz", **{name: np.concatenate(images[:CALIBRATING])})
    shape = ("--shape", f"{name}=1x3x224x224")
    line = ("run", source, *shape, "--engine", ENGINES[0], "--calibration", samples, "--time", 0.1)
    paths = [
        measured(folder, *line, "--precision", "int8", release=True)[1][0],
        *measured(folder, *line, "--recipe", "static", "nncf")[1][:2],
    ]
    feeds = [{name: image} for image in images[CALIBRATING:]]
    wanted = log_softmax(np.concatenate(first_outputs(ENGINES[0], source, feeds)), axis=1)

    def kl(engine, path):
        got = log_softmax(np.concatenate(first_outputs(engine, path, feeds)), axis=1)
        return (np.exp(wanted) * (wanted - got)).sum(axis=1).mean()

    tools.print_header(
        "ResNet-18", "KL: 0.1.0", "Ours", "NNCF", "Ours over NNCF", "Time over 0.1.0"
    )
    met = True
    for engine in ENGINES:
        old, ours, theirs = (kl(engine, path) for path in paths)
        flags = ("--engine", engine, "--threads", 1, "--metric", "typical", "--margin", 3)
        (time,) = tools.inferdyno_json("compare", *paths[:2], *shape, *flags)["comparisons"]
        ratio = f"{time['ratio']:.2f} ({time['low']:.2f} to {time['high']:.2f})"
        tools.print_row(
            engine, *(f"{x:.4f}" for x in (old, ours, theirs)), f"{ours / theirs:.2f}", ratio
        )
        met &= ours <= 1.15 * theirs and time["ratio"] <= 1.05
    return met


def pick_of(document):
    """Its row, and its name for a table."""
    if document["best"] is None:
        sys.exit("\n".join(document["answer"]))
    row = document["results"][document["best"]]
    asked = row["requested"]
    return row, f"{row['engine']} {asked['precision']} {asked['recipe'] or ''}".strip()


def gain_text(document):
    gain, low, high = (document["tuning"][key] or 1 for key in ("gain", "gain_low", "gain_high"))
    return f"{gain:.2f} ({low:.2f} to {high:.2f})"


def classifiers(arguments, folder):
    images = arguments.data / "imagenet"
    tools.print_header("tune", "Pick", "Gain", "Change in top-1", "By its script", "Seconds")
    met = True
    for model in (RESNET, *arguments.classifiers):
        line = ("tune", model, "--data", images, "--max-accuracy-drop", 2)
        (document, files, run_dir), seconds = tools.timed(measured, folder, *line)
        row, name = pick_of(document)
        (workload,) = json.loads((run_dir / "manifest.json").read_text())["plan"]["workloads"]
        samples, (port,) = workload["samples"], row["inputs"]
        names, labels = (np.load(run_dir / "arrays" / samples[key]) for key in ("files", "labels"))
        crop = samples["preprocessing"]["crop"]
        feeds = [{port: pixels(images / n, crop["resize"], crop["interpolation"])} for n in names]
        predict = runpy.run_path(str(run_dir / "ship/run_model.py"))["load"]()
        shipped = np.array([predict(feed)[0].argmax() for feed in feeds])
        exact = np.concatenate(first_outputs(ENGINES[0], files[0], feeds)).argmax(axis=1)
        change = 100 * (np.mean(shipped == labels) - np.mean(exact == labels))
        said = [100 * (row["accuracy"][k] or 0) for k in ("change", "change_low", "change_high")]
        cells = ("{:+.1f} ({:+.1f} to {:+.1f})".format(*said), f"{change:+.1f}", f"{seconds:.0f}")
        tools.print_row(model, name, gain_text(document), *cells)
        met &= row["requested"]["precision"] == "int8" and change >= -2
        met &= model != RESNET or document["tuning"]["gain"] >= 1.7
    return met


def sentences():
    """Those of the standard library's own help."""
    from pydoc_data.topics import topics

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{90,180}\.", text)))
    return random.Random(0).sample(found, 2 * CALIBRATING)


def minilm(_arguments, folder):
    texts, tokenizer = sentences(), Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    (folder / "calibrating.txt").write_text("\n".join(texts[:CALIBRATING]))
    (folder / "scored.txt").write_text("\n".join(texts[CALIBRATING:]))
    document, files, _ = measured(
        folder, "run", f"hf:{MINILM}", "--engine", *ENGINES, "--threads", 1, "--time", 100,
        "--precision", "fp32", "int8", "--tolerance", 1,
        "--recipe", "static", "dynamic", "blocks", "smoothed", "weights",
        "--input-data", folder / "scored.txt", "--calibration", folder / "calibrating.txt",
    )  # fmt: skip
    tokenizer.no_padding()
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in (np.array([tokenizer.encode(text).ids]) for text in texts[CALIBRATING:])
    ]
    wanted, float_ms, found = first_outputs(ENGINES[0], files[0], feeds), {}, []
    tools.print_header("MiniLM", "Recipe", "Relative L2", "ms", "Speed over fp32")
    for row, path in zip(document["results"], files, strict=False):
        engine, ms, recipe = row["engine"], row["latency_ms"]["typical"], row["quantized"]
        if row["status"] != "ok":
            tools.print_row(engine, row["requested"]["recipe"], row["reason"], "", "")
            continue
        pairs = zip(first_outputs(engine, path, feeds), wanted, strict=True)
        error = np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
        speed = float_ms.setdefault(engine, ms) / ms
        cells = (f"{error:.3f}", f"{ms:.2f}", f"{speed:.2f}")
        tools.print_row(engine, recipe["recipe"] if recipe else "fp32", *cells)
        found += [(error, speed)] if recipe else []
    return any(e < 0.05 for e, _ in found) and any(e < 0.15 and s >= 1.7 for e, s in found)


def yolox(arguments, folder):
    coco = arguments.data / "coco"
    document, _, _ = measured(
        folder, "tune", arguments.data / "models/yolox_nano.onnx", "--data", coco / "val2017",
        "--annotations", coco / "annotations", "--min-map", 0.26,
    )  # fmt: skip
    tools.print_header("YOLOX-nano", "Recipe", "Threads", "mAP", "Change", "ms")
    for row in document["results"]:
        accuracy, asked, ms = row["accuracy"], row["requested"], row["latency_ms"]["typical"]
        if accuracy and ms and not row["options"]:
            recipe = row["quantized"]["recipe"] if row["quantized"] else asked["precision"]
            figures = (f"{accuracy['map']:.3f}", f"{accuracy['change'] or 0:+.3f}", f"{ms:.2f}")
            tools.print_row(row["engine"], recipe, asked["threads"], *figures)
    row, _ = pick_of(document)
    print("", *document["answer"], sep="\n")
    return row["accuracy"]["map"] >= 0.26


def main():
    parts = {part.__name__: part for part in (resnet, classifiers, minilm, yolox)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    others = [f"hf:timm/{name}" for name in _OTHERS]
    parser.add_argument("--classifiers", nargs="*", default=others, help="beside ResNet-18")
    arguments = parser.parse_args()
    tools.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        met = [parts[name](arguments, Path(folder)) for name in arguments.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
