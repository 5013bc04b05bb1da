"""Does the harness add anything? inferdyno's latency over that of the best hand-written solo loop.

The two alternate, each in fresh processes, and the median ratio is shown. Exits with 1 on a miss.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import onnx
import tools
from hand_loops import own_network

from inferdyno.models.builtin import builtin_model

LOOP_S = 0.4


def one_operator(folder):
    path = folder / "relu.onnx"
    header = '<ir_version: 9, opset_import: ["" : 17]>'
    graph = "g (float[1,1024] x) => (float[1,1024] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path


def exported_network(folder):
    import torch

    path = folder / "own.pt2"
    torch.export.save(torch.export.export(own_network(), (torch.zeros(1, 3, 128, 128),)), path)
    return path


def measure(engine, model, inputs, rounds):
    """For each round: ours, each hand-written loop's, and benchmark_app's milliseconds."""
    for _ in range(rounds):
        loops = tools.hand_loops_ms(engine, model, tools.CORES, inputs, LOOP_S)
        # Leaving out the time cap would only add processes.
        (row,) = tools.inferdyno_json("run", model, "--engine", engine, "--time", 3)["results"]
        vendor = tools.benchmark_app_ms(model, tools.CORES, 1) if engine == "openvino" else None
        yield row["latency_ms"]["typical"], loops, vendor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mobilenet", type=Path, help="MobileNetV2 as a .tflite file")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    tools.print_machine()
    tools.print_header(
        "Model", "Engine", "inferdyno, ms", "Over the best loop", "Limit", "Over the obvious call",
        "Over benchmark_app",
    )  # fmt: skip
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        relu = one_operator(folder)
        for name, model, engine, limit in (
            ("ResNet-18", builtin_model(), "onnxruntime", 0.03),
            ("ResNet-18", builtin_model(), "openvino", 0.03),
            ("MobileNetV2", arguments.mobilenet, "litert", 0.03),
            ("Four convolutions", exported_network(folder), "torch", 0.03),
            ("One ReLU", relu, "onnxruntime", 0.15),
            ("One ReLU", relu, "openvino", 0.15),
        ):
            rounds = list(measure(engine, model, tools.inputs_of(model, folder), arguments.rounds))
            over = {
                style: statistics.median(ours / loops[style] for ours, loops, _ in rounds)
                for style in rounds[0][1]
            }
            vendor = rounds[0][2] and statistics.median(ours / app for ours, _, app in rounds)
            missed |= max(*over.values(), vendor or 0) > 1 + limit
            tools.print_row(
                name,
                engine,
                f"{statistics.median(ours for ours, _, _ in rounds):.3g}",
                f"{max(over.values()):.3f}",
                f"{1 + limit:.2f}",
                f"{over['obvious']:.3f}",
                f"{vendor:.3f}" if vendor else "",
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
