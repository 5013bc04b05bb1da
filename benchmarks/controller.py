"""What `run` itself costs: time to a ±2% ratio, the controller's CPU, and its memory.

Exits with 1 on a miss.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import tools

import inferdyno

LIMIT_S = 60 / 3
"""A third of the minute that benchmark_app gives one engine by default."""
CPU_LIMIT = 0.03
GROWTH_LIMIT_MIB = 30
ENGINES = ("onnxruntime", "openvino")

PEAK_MIB = """
import sys, inferdyno
from inferdyno.worker.memory import resident_and_peak
run = inferdyno.run(sys.argv[1], engine="onnxruntime", time=1, run_dir=sys.argv[2])
assert run.results[0].status == "ok", run.results[0].reason
print(resident_and_peak()[1])
"""


def ratio_and_seconds():
    document, seconds = tools.timed(tools.inferdyno_json, "run", "--engine", *ENGINES)
    slower = max((row["relative"] for row in document["results"]), key=lambda r: r["ratio"])
    return slower["high"] / slower["ratio"] - 1, seconds


def cpu_share(folder):
    """From the first process that is timed to the end of the last."""
    marks = []

    def note(progress):
        if marks or progress.message.startswith("Timing"):
            marks.append((time.process_time(), time.perf_counter()))

    inferdyno.run(engine=ENGINES, progress=note, run_dir=folder / "cpu")
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def external_weights(folder, layers, width=8192):
    """A chain of products, each with 256 MiB of weights in a side file."""
    path, side = folder / f"wide-{layers}.onnx", f"wide-{layers}.data"
    nodes = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(layers))
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]>'
        f"g (float[1,{width}] x0) => (float[1,{width}] x{layers}) {{ {nodes} }}"
    )
    weights = np.random.default_rng(0).standard_normal((width, width), np.float32) / width**0.5
    with open(folder / side, "wb") as stream:
        for n in range(layers):
            tensor = model.graph.initializer.add(name=f"w{n}", dims=weights.shape)
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            place = {"location": side, "offset": stream.tell(), "length": weights.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.tofile(stream)
    onnx.save(model, path)
    return path


def peak_mib(folder, layers):
    model = external_weights(folder, layers)
    return float(tools.output_of(sys.executable, "-c", PEAK_MIB, model, folder / f"run-{layers}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    tools.print_machine()
    widths, seconds = zip(*(ratio_and_seconds() for _ in range(rounds)), strict=True)
    in_time = sum(w <= 0.02 and s <= LIMIT_S for w, s in zip(widths, seconds, strict=True))
    print(
        f"Two engines on ResNet-18: median ±{statistics.median(widths):.1%} in "
        f"{statistics.median(seconds):.1f} s (limit {LIMIT_S:.0f} s); "
        f"{in_time} of {rounds} runs met both, and the longest took {max(seconds):.1f} s"
    )
    with tempfile.TemporaryDirectory() as scratch:
        share = cpu_share(Path(scratch))
        print(f"Controller while measuring: {share:.1%} of a core (limit {CPU_LIMIT:.0%})")
        small, large = (peak_mib(Path(scratch), layers) for layers in (1, 12))
    print(
        f"Controller's peak: {small:.0f} MiB with 0.25 GiB of weights, {large:.0f} MiB with 3 GiB"
    )
    return int(in_time <= rounds / 2 or share > CPU_LIMIT or large - small > GROWTH_LIMIT_MIB)


if __name__ == "__main__":
    sys.exit(main())
