"""`tune` against an exhaustive search, and throughput and pacing.

Name the parts to run. Exits with 1 on a miss.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

import tools

from inferdyno.models.builtin import builtin_model

WIDE = ("--engine", "onnxruntime", "openvino", "litert")
LEAST_CANDIDATES = 24


def tuned(folder, model, *flags):
    """The document, and its seconds of measuring: all but planning, converting and the report."""
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    document = tools.inferdyno_json("tune", model, *flags, run_dir=run_dir)
    finished = (run_dir / "events.jsonl").read_text().splitlines()[-1]
    return document, json.loads(finished)["elapsed_s"]


def distinct(document):
    """How many valid candidates differ in what was read back from the engine, or in its options."""
    valid = (row for row in document["results"] if row["status"] == "ok")
    return len({str((row["engine"], row["actual"], row["options"])) for row in valid})


def search(arguments, folder):
    """Both searches list the same candidates in the same order, so indices can be compared."""
    tools.print_header(
        "Model",
        "Candidates",
        "Exhaustive",
        "Search, median and longest",
        "Worst pick",
        "Within 3%",
        "And in a third of the time",
    )
    missed = False
    for model in arguments.models:
        whole, whole_s = tuned(folder, model, *WIDE, "--exhaustive")
        tries = [tuned(folder, model, *WIDE, "--seed", seed) for seed in range(arguments.tries)]
        gaps = [whole["results"][document["best"]]["relative"]["ratio"] for document, _ in tries]
        shares = [seconds / whole_s for _, seconds in tries]
        good = sum(gap <= 1.03 and share <= 1 / 3 for gap, share in zip(gaps, shares, strict=True))
        tools.print_row(
            Path(model).name,
            distinct(whole),
            f"{whole_s:.0f} s",
            f"{statistics.median(shares):.2f} and {max(shares):.2f} of that",
            f"{max(gaps):.3f}",
            f"{sum(gap <= 1.03 for gap in gaps)} of {len(gaps)}",
            f"{good} of {len(gaps)}",
        )
        missed |= good < 0.9 * len(gaps) or distinct(whole) < LEAST_CANDIDATES
    return missed


def throughput(arguments, _):
    program, model, ratios = Path(sys.executable).with_name("benchmark_app"), builtin_model(), []
    flags = ("--engine", "openvino", "--concurrency", tools.CORES, "--time", 2)
    for _ in range(arguments.tries):
        settings = ("-hint", "throughput", "-infer_precision", "f32", "-t", 2)
        printed = tools.output_of(program, "-m", model, *settings)
        theirs = float(re.search(r"Throughput:\s+([\d.]+)", printed)[1])
        ratios.append(
            tools.inferdyno_json("run", model, *flags)["results"][0]["throughput"] / theirs
        )
    median = statistics.median(ratios)
    print(
        f"OpenVINO over benchmark_app: {median:.3f} (limit 0.97), "
        f"from {min(ratios):.2f} to {max(ratios):.2f}"
    )
    return median < 0.97


def pacing(_, folder):
    """An M/D/1 queue's mean latency is its service time by 1 + u / 2(1 - u), at utilisation u."""
    sys.path.insert(0, str(tools.HERE.parent / "tests"))
    from support.mocks import doubling_model, make_mock_environment, mock_flags

    flags = mock_flags(make_mock_environment(folder / "mocks"), a={"ms": 5, "real": 1})
    model, missed = doubling_model(folder / "double.onnx"), False
    tools.print_header("Busy", "Mean latency, ms", "In theory")
    for rate in (60, 120):
        load = ("--rate", rate, "--arrivals", "poisson", "--time", 15)
        (row,) = tools.inferdyno_json("run", model, *flags, *load)["results"]
        busy, mean = row["pacing"]["utilisation"], row["latency_ms"]["mean"]
        theory = 1000 * busy / rate * (1 + busy / (2 * (1 - busy)))
        tools.print_row(f"{busy:.0%}", f"{mean:.2f}", f"{theory:.2f}")
        missed |= abs(mean / theory - 1) > 0.1
    return missed


def main():
    parts = {part.__name__: part for part in (search, throughput, pacing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--models", nargs="+", default=[builtin_model()], help="ONNX files")
    parser.add_argument("--tries", type=int, default=10)
    arguments = parser.parse_args()
    tools.print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        misses = [parts[name](arguments, Path(scratch)) for name in arguments.parts]
    return int(any(misses))


if __name__ == "__main__":
    sys.exit(main())
