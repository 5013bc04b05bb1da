"""How reading an ONNX Runtime trace grows with its size.

The target: a 200 MB trace takes at most 12 times as long as a 20 MB one, in under 1 GB. The traces
repeat one that ONNX Runtime writes here. They are also tried with bare events, which gives the
most events to the megabyte. Each figure is the best of its trials.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tools import print_header, print_machine, print_row

from inferdyno.models.builtin import builtin_model

SIZES_MB = (20, 200)
KINDS = ("full", "bare")
READ_ONLY = (
    "import sys, time, pathlib; from inferdyno.features.profile.readers import read_profile; "
    "start = time.perf_counter(); read_profile(pathlib.Path(sys.argv[1])); "
    "print(time.perf_counter() - start)"
)


def one_inference(folder):
    """The events of the built-in ResNet-18's second call."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "seed")
    session = onnxruntime.InferenceSession(builtin_model(), options)
    for _ in range(2):
        session.run(None, {session.get_inputs()[0].name: np.zeros((1, 3, 224, 224), np.float32)})
    events = json.loads(Path(session.end_profiling()).read_text())
    start = max(event["ts"] for event in events if event["name"] == "model_run")
    return [{**event, "ts": event["ts"] - start} for event in events if event["ts"] >= start]


def bare(event):
    kept = {key: event["args"][key] for key in ("op_name", "provider") if key in event["args"]}
    return {**event, "args": kept}


def write_trace(path, events, megabytes):
    """Gives the number of inferences."""
    period = max(event["ts"] + event["dur"] for event in events) + 10
    tails = [json.dumps({k: v for k, v in event.items() if k != "ts"})[1:] for event in events]
    inferences = 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            lines = (
                f'{{"ts": {event["ts"] + inferences * period}, {tail}'
                for event, tail in zip(events, tails, strict=True)
            )
            file.write((",\n" if inferences else "[\n") + ",\n".join(lines))
            inferences += 1
        file.write("\n]\n")
    return inferences


def measured(*arguments):
    """A Python process's output, seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return output, time.perf_counter() - start, peak_bytes / 1e6


def trial(path, inferences, total_ms):
    with tempfile.TemporaryDirectory() as run_dir:
        command = ("-m", "inferdyno", "profile", path, "--json", "--run-dir", run_dir)
        output, seconds, peak_mb = measured(*command)
    (profile,) = json.loads(output)["profiles"]
    if profile["inferences"] != inferences or not math.isclose(profile["total_ms"], total_ms):
        sys.exit(f"{path} was misread")
    return seconds, float(measured("-c", READ_ONLY, path)[0]), peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--events", choices=KINDS, nargs="+", default=KINDS)
    arguments = parser.parse_args()
    print_machine()
    print_header("events", "MB", "inferences", "command, s", "reading alone, s", "peak MB")
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A child's peak memory starts from its parent's, so the engine must not run in this one.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            real = pool.apply(one_inference, (folder,))
        total_ms = sum(e["dur"] for e in real if e["name"].endswith("_kernel_time")) / 1e3
        for kind in arguments.events:
            events = real if kind == "full" else [bare(event) for event in real]
            paths = {size: folder / f"{size}.json" for size in SIZES_MB}
            counts = {size: write_trace(paths[size], events, size) for size in SIZES_MB}
            trials = [
                [trial(paths[s], counts[s], total_ms) for s in SIZES_MB]
                for _ in range(arguments.trials)
            ]
            small, large = (
                [min(column) for column in zip(*rows, strict=True)]
                for rows in zip(*trials, strict=True)
            )
            for size, (seconds, reading, peak_mb) in zip(SIZES_MB, (small, large), strict=True):
                print_row(
                    kind, size, counts[size], f"{seconds:.2f}", f"{reading:.2f}", round(peak_mb)
                )
            ratios = [large[index] / small[index] for index in (0, 1)]
            print_row(kind, "ratio", "", *(f"{ratio:.1f}x" for ratio in ratios), "")
            met &= ratios[0] <= 12 and large[2] < 1000
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
