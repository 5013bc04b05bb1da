"""Runs inferdyno and the tools that it is measured against, each as its own program."""

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import inferdyno
from inferdyno.host.provenance import describe_machine
from inferdyno.spec.catalog import TELEMETRY_OFF

HERE = Path(__file__).resolve().parent
MACHINE = describe_machine()
CORES = MACHINE.usable_cores
os.environ.update(TELEMETRY_OFF, OPENBLAS_NUM_THREADS="1")
# pip compiled the peers. An editable install has no bytecode where Python may not write any.
compileall.compile_dir(Path(inferdyno.__file__).parent, quiet=1)


def output_of(*command, statuses=(0,)):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(function, *arguments):
    """The function's value, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def inferdyno_json(*arguments, run_dir=None):
    with tempfile.TemporaryDirectory() as scratch:
        command = (sys.executable, "-m", "inferdyno", *arguments, "--json")
        folder = run_dir or Path(scratch, "run")
        return json.loads(output_of(*command, "--run-dir", folder, statuses=(0, 1, 3)))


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
