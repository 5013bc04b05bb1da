"""Does `profile` tie kernel time to the model's nodes, find a heavier layer, and show a real split?

python benchmarks/profile_mapping.py [MODEL...] [--parts mapping heavier split overhead]

The built-in ResNet-18 is always among the models. PyTorch and LiteRT need their converters.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

from tools import inferdyno_json, print_header, print_machine, print_row

from inferdyno.models.builtin import builtin_model
from inferdyno.models.onnx_builder import Builder

ENGINES = ("onnxruntime", "openvino", "torch")
PARTS = ("mapping", "split", "heavier", "overhead")


def profile(folder, *arguments):
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    return inferdyno_json("profile", *arguments, run_dir=run_dir), run_dir


def agreeing_work(run_dir, profiles):
    """For each profile: the products whose shapes, as the engine reports them, give exactly the
    work of the nodes that they were tied to; and all those whose shapes it reports.
    """
    lines = map(json.loads, (run_dir / "events.jsonl").read_text().splitlines())
    events = sorted((e for e in lines if e["event"] == "profiled"), key=lambda e: e["case"])
    for event, found in zip(events, profiles, strict=True):
        macs = {node["name"]: node["macs"] for node in event["source"]}
        steps = [step["kernel"]["macs"] for step in event["steps"] if step["count"]]
        tied = [sum(macs[node] for node in kernel["nodes"]) for kernel in found["kernels"]]
        pairs = [(own, theirs) for own, theirs in zip(steps, tied, strict=True) if own]
        yield f"{sum(own == theirs for own, theirs in pairs)} of {len(pairs)}"


def mapping(folder, models):
    print_header("Profile", "Kernels", "Tied or added", "Added", "Same work", "FLOPs placed")
    resnet = []
    for model in (builtin_model(), *models):
        engines = (*ENGINES, "litert") if model == builtin_model() else ENGINES
        document, run_dir = profile(folder, model, "--engine", *engines, "--time", 0.1)
        profiles = document["profiles"]
        resnet = resnet or profiles
        for found, agreeing in zip(profiles, agreeing_work(run_dir, profiles), strict=True):
            kernels = found["kernels"]
            added = sum(kernel["share"] for kernel in kernels if kernel["added"])
            flops = sum(kernel["flops"] or 0 for kernel in kernels)
            placed = flops / document["results"][found["result"]]["flops"]
            shares = f"{found['mapped_share']:.1%}", f"{added:.1%}"
            print_row(found["name"], len(kernels), *shares, agreeing, f"{placed:.1%}")
    return resnet[-1]


def split(found):
    print_header("Device", "Subgraphs", "Share", "Operators left to it")
    for device, part in found["devices"].items():
        left = [
            f"{kernel['op']} of {', '.join(kernel['nodes'])}"
            for kernel in found["kernels"]
            if kernel["device"] == device and kernel["op"] in found["split_by"]
        ]
        print_row(device, part["subgraphs"], f"{part['share']:.1%}", "; ".join(left))


def chain(path, heavy=None):
    """20 convolutions of 3x3. The heavy one is 3x5, which adds 3% to the model's work."""
    net, shape = Builder(seed=0), (1, 32, 28, 28)
    x = net.input("input", shape)
    for layer in range(20):
        width = 5 if layer == heavy else 3
        weight = net.noise(f"weight{layer}", (32, 32, 3, width), math.sqrt(2 / (96 * width)))
        x = net.node("Conv", f"conv{layer}", [x, weight], pads=[1, width // 2] * 2)
        x = net.node("Relu", f"relu{layer}", [x])
    path.write_bytes(net.serialize("chain", "output", shape))
    return path


def heavier(folder, layers):
    print_header("Made heavier", "Engine", "Named first", "Its gap", "Next largest gap")
    models = [chain(folder / f"heavy{layer}.onnx", layer) for layer in layers]
    base = chain(folder / "base.onnx")
    for engine in ENGINES:
        document, _ = profile(folder, base, *models, "--engine", engine, "--time", 0.1)
        for layer, difference in zip(layers, document["differences"], strict=True):
            first, second = difference["layers"][:2]
            gaps = (f"{each['gap_ms'] * 1000:+.0f} µs" for each in (first, second))
            print_row(f"conv{layer}", engine, first["name"], *gaps)


def overhead(folder):
    """200 tiny operators, on which a profiler costs more than the model."""
    net, shape = Builder(seed=0), (1, 16)
    x = net.input("input", shape)
    for index in range(200):
        x = net.node(("Sin", "Abs")[index % 2], f"op{index}", [x])
    path = folder / "tiny.onnx"
    path.write_bytes(net.serialize("tiny", "output", shape))
    document, _ = profile(folder, path, "--engine", "onnxruntime")
    (found,), (row,) = document["profiles"], document["results"]
    print_header("Unprofiled", "Overhead", "Kernels", "Unaccounted", "Warnings")
    times = row["latency_ms"]["typical"], found["overhead_ms"], found["total_ms"]
    codes = ", ".join(warning["code"] for warning in found["warnings"])
    print_row(*(f"{ms * 1000:.0f} µs" for ms in (*times, found["unaccounted_ms"])), codes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--heavy", nargs="+", type=int, default=[0, 7, 19])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        on_litert = mapping(folder, arguments.models) if "mapping" in arguments.parts else None
        if "split" in arguments.parts:
            split(on_litert or profile(folder, "--engine", "litert")[0]["profiles"][0])
        if "heavier" in arguments.parts:
            heavier(folder, arguments.heavy)
        if "overhead" in arguments.parts:
            overhead(folder)


if __name__ == "__main__":
    main()
