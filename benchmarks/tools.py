"""Runs inferdyno and the tools that it is measured against, each as its own program."""

import atexit
import compileall
import functools
import io
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import inferdyno
from inferdyno.analysis.intervals import estimate
from inferdyno.host.provenance import describe_machine
from inferdyno.spec.catalog import TELEMETRY_OFF

HERE = Path(__file__).resolve().parent
RELEASE = "8118882"
MACHINE = describe_machine()
CORES = MACHINE.usable_cores
os.environ.update(TELEMETRY_OFF, OPENBLAS_NUM_THREADS="1")
# pip compiled the peers. An editable install has no bytecode where Python may not write any.
compileall.compile_dir(Path(inferdyno.__file__).parent, quiet=1)


def output_of(*command, statuses=(0,), env=None):
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=env)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(function, *arguments):
    """The function's value, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


@functools.cache
def release_source():
    """The first release's source, from this repository's history."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=HERE.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return str(Path(folder, "src"))


def inferdyno_json(*arguments, run_dir=None, release=False):
    env = {**os.environ, "PYTHONPATH": release_source()} if release else None
    with tempfile.TemporaryDirectory() as scratch:
        command = (sys.executable, "-m", "inferdyno", *arguments, "--json")
        folder = run_dir or Path(scratch, "run")
        return json.loads(output_of(*command, "--run-dir", folder, statuses=(0, 1, 3), env=env))


class Log:
    """Trials by line. With a file, those that an earlier call made are not made again."""

    def __init__(self, path):
        self._path, self.records = path, defaultdict(list)
        if path and path.exists():
            for record in map(json.loads, path.read_text().splitlines()):
                self.records[record["line"]].append(record)

    def once(self, line, seed, trial, *arguments):
        if all(record["seed"] != seed for record in self.records[line]):
            self.records[line].append({"line": line, "seed": seed, **trial(*arguments)})
            print(text := json.dumps(self.records[line][-1]), file=sys.stderr, flush=True)
            if self._path:
                with self._path.open("a") as log:
                    print(text, file=log)


def half_width(value, high):
    """As a fraction. No interval counts as ±100%."""
    return high / value - 1 if high else 1.0


def cost_over_release(ours, theirs):
    """From trials paired by seed: the geometric mean, and that as text with its 95% interval."""
    costs = [{t["seed"]: t["width"] ** 2 * t["seconds"] for t in side} for side in (ours, theirs)]
    seeds = costs[0].keys() & costs[1]
    cost = estimate([math.log(costs[0][seed] / costs[1][seed]) for seed in seeds], 0.05)
    bounds = f" ({cost.low:.2f} to {cost.high:.2f})" if cost.low else ""
    return cost.value, f"{cost.value:.2f}{bounds}"


def inputs_of(model, folder):
    """A file of the inputs that inferdyno makes for a model, to give to the hand-written loops."""
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    inferdyno_json("run", model, "--time", 0.01, run_dir=run_dir)
    (workload,) = json.loads((run_dir / "manifest.json").read_text())["plan"]["workloads"]
    path = run_dir.parent / "inputs.npz"
    np.savez(path, *(np.load(run_dir / name) for name in workload["input_files"]))
    return path


def hand_loops_ms(engine, model, threads, inputs, seconds):
    """By way of calling."""
    script = HERE / "hand_loops.py"
    return json.loads(output_of(sys.executable, script, engine, model, threads, inputs, seconds))


def pyperf_ms(model, threads, inputs):
    import pyperf

    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        kept = ",".join([*TELEMETRY_OFF, "OPENBLAS_NUM_THREADS"])
        arguments = (model, threads, inputs, "--inherit-environ", kept, "-o", result)
        output_of(sys.executable, HERE / "pyperf_loop.py", *arguments)
        return pyperf.Benchmark.load(str(result)).mean() * 1e3


def benchmark_app_ms(model, threads, seconds):
    """Its median, with the settings that inferdyno uses."""
    program = Path(sys.executable).with_name("benchmark_app")
    # It takes a thread count only with no hint. One stream is what the latency hint gives.
    settings = ("-hint", "none", "-nstreams", 1, "-nthreads", threads, "-infer_precision", "f32")
    printed = output_of(program, "-m", model, "-api", "sync", *settings, "-t", seconds)
    value, unit = re.search(r"Median:\s+([\d.]+) (ms|us)", printed).groups()
    return float(value) / (1 if unit == "ms" else 1000)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_machine():
    print(f"{MACHINE.cpu}, {CORES} cores, {MACHINE.os}")
