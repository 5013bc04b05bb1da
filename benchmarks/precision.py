"""Precision a second, against the first release, with the two alternating.

Cost is an interval's squared half-width times the whole command's seconds. A line's figure is the
geometric mean over its pairs of our cost over the release's; for a sweep, a pair's cost is that of
its median case. `regression_gate.py` has the cost of `compare`. Exits with 1 on a miss.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import tools

from inferdyno.host.processes import noisy_neighbour

ENGINES = ("--engine", "onnxruntime", "openvino", "--device", "cpu")
LINES = ("resnet-none", "detector-none", "resnet-bursty", "detector-bursty", "ops-none")


def ranking(models, seed, release):
    rows = tools.inferdyno_json("run", *models, *ENGINES, "--seed", seed, release=release)[
        "results"
    ]
    (behind,) = (row["relative"] for row in rows if row["relative"]["verdict"] != "fastest")
    return {"width": tools.half_width(behind["ratio"], behind["high"])}


def sweep(seed, release):
    with tempfile.TemporaryDirectory() as scratch:
        flags = (*ENGINES, "--seed", seed, "-o", Path(scratch, "operators.csv"))
        rows = tools.inferdyno_json("ops", *flags, release=release)["results"]
    valid = (row["latency_ms"] for row in rows if row["status"] == "ok")
    widths = [tools.half_width(ms["typical"], ms["high"]) for ms in valid]
    within = statistics.fmean(width <= 0.05 for width in widths)
    return {"width": statistics.median(widths), "within": within}


def trial(line, detector, seed, release):
    what, neighbour = line.split("-")
    with noisy_neighbour(neighbour, seed):
        if what == "ops":
            found, seconds = tools.timed(sweep, seed, release)
        else:
            models = [detector] if what == "detector" else []
            found, seconds = tools.timed(ranking, models, seed, release)
    return {**found, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="an ONNX file, such as YOLOX-nano")
    parser.add_argument("--lines", nargs="+", choices=LINES, default=LINES)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--sweeps", type=int, default=1, help="pairs of sweeps")
    parser.add_argument("--log", type=Path, help="keeps each trial, so that a later call goes on")
    arguments = parser.parse_args()
    log = tools.Log(arguments.log)
    tools.release_source()  # Before any clock starts.
    for seed in range(arguments.pairs):
        for line in arguments.lines:
            if line != "ops-none" or seed < arguments.sweeps:
                for release in (seed % 2 == 0, seed % 2 == 1):
                    name = f"{line}-release" if release else line
                    log.once(name, seed, trial, line, arguments.detector, seed, release)

    tools.print_machine()
    tools.print_header("Line", "Pairs", "Interval", "Release's", "Time", "Release's", "Cost")
    missed = False
    for line in arguments.lines:
        sides = ours, theirs = log.records[line], log.records[f"{line}-release"]
        widths = [statistics.median(one["width"] for one in side) for side in sides]
        seconds = [statistics.median(one["seconds"] for one in side) for side in sides]
        cost, cost_text = tools.cost_over_release(ours, theirs)
        met = cost <= 1 / 3
        if line == "ops-none":
            within = [statistics.fmean(one["within"] for one in side) for side in sides]
            cost_text += f"; {within[0]:.0%} within ±5%, the release {within[1]:.0%}"
            met = (met or within[0] >= 0.8) and seconds[0] <= seconds[1]
        cells = (*(f"±{width:.2%}" for width in widths), *(f"{s:.1f} s" for s in seconds))
        tools.print_row(line, len(ours), *cells, cost_text + ("" if met else ", MISSED"))
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
