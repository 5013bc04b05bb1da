"""Does the harness add anything? inferdyno's latency over that of the best hand-written solo loop.

The two alternate, each in fresh processes. Exits with 1 on a miss.
"""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
from pathlib import Path

import onnx
import tools
from hand_loops import own_network

import inferdyno
from inferdyno.analysis.evidence import Evidence, latencies
from inferdyno.models.builtin import builtin_model
from inferdyno.store.journal import read_journal

LOOP_S = 0.25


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


def alternate(engine, model, folder, pairs):
    """Milliseconds from each of our processes, and from the other tools just before it."""
    inputs, ours, theirs = tools.inputs_of(model, folder), [], []

    def between_processes(progress):
        if progress.message.startswith("Timing"):
            if len(theirs) == pairs:
                raise KeyboardInterrupt
            theirs.append(tools.hand_loops_ms(engine, model, tools.CORES, inputs, LOOP_S))
            if engine == "openvino":
                theirs[-1]["benchmark_app"] = tools.benchmark_app_ms(model, tools.CORES, 1)

    while len(ours) < pairs:
        run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
        with contextlib.suppress(inferdyno.Interrupted):
            inferdyno.run(model, engine=engine, progress=between_processes, run_dir=run_dir)
        # The reported latency is the geometric mean of these.
        replicates = Evidence(read_journal(run_dir)).replicates(0)
        ours += [math.exp(latencies([replicate], 0).logs[0]) for replicate in replicates]
    return ours, theirs


def undisturbed(milliseconds):
    """The median of the fastest third: a hand-written loop cannot tell when it was disturbed."""
    return statistics.median(sorted(milliseconds)[: math.ceil(len(milliseconds) / 3)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mobilenet", type=Path, help="MobileNetV2 as a .tflite file")
    parser.add_argument("--pairs", type=int, default=15)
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
            ours, theirs = alternate(engine, model, folder, arguments.pairs)
            over = {
                way: undisturbed(ours) / undisturbed([others[way] for others in theirs])
                for way in theirs[0]
            }
            missed |= max(over.values()) > 1 + limit
            vendor = over.pop("benchmark_app", None)
            tools.print_row(
                name,
                engine,
                f"{undisturbed(ours):.3g}",
                f"{max(over.values()):.3f}",
                f"{1 + limit:.2f}",
                f"{over['obvious']:.3f}",
                f"{vendor:.3f}" if vendor else "",
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
