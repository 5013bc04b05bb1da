"""ExecuTorch against ONNX Runtime's fp32 outputs, and against the best hand-written solo loop.

Run `inferdyno env add executorch` first. Our processes and the loop's alternate, and each side's
figure is the median of its fastest third. Exits with 1 on a miss.
"""

import argparse
import contextlib
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import tools
from overhead import undisturbed

import inferdyno
from inferdyno.analysis.evidence import Evidence, latencies
from inferdyno.host.environments import resolve
from inferdyno.store.journal import read_journal

ENGINE = "executorch"
MOST_ERROR, MOST_OVERHEAD = 1e-4, 0.03
LOOP_S = 0.25


def converted(model, folder, **flags):
    """The model's row, its `.pte` file, and a file of its inputs."""
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    (row,) = inferdyno.run(*model, engine=ENGINE, time=0.01, run_dir=run_dir, **flags).results
    if row.status != "ok":
        sys.exit(f"{row.model}: {row.reason}")
    plan, inputs = read_journal(run_dir).plan, run_dir.parent / "inputs.npz"
    np.savez(inputs, *(np.load(run_dir / name) for name in plan.workloads[0].input_files))
    return row, plan.cases[0].artifact.path, inputs


def over_the_loops(program, inputs, folder, pairs, threads):
    """Our milliseconds, and their ratio to those of each way to call it by hand."""
    loop = (resolve(ENGINE).python, tools.HERE / "hand_loops.py", ENGINE, program, threads, inputs)
    ours, theirs = [], []
    named = folder / "named.npz"
    np.savez(named, **{f"input_{n}": x for n, x in enumerate(np.load(inputs).values())})

    def between_processes(progress):
        if progress.message.startswith("Timing"):
            if len(theirs) == pairs:
                raise KeyboardInterrupt
            theirs.append(json.loads(tools.output_of(*loop, LOOP_S)))

    while len(ours) < pairs:
        run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
        flags = {"input_data": named, "threads": threads, "run_dir": run_dir}
        with contextlib.suppress(inferdyno.Interrupted):
            inferdyno.run(program, progress=between_processes, **flags)
        replicates = Evidence(read_journal(run_dir)).replicates(0)
        ours += [math.exp(latencies([replicate], 0).logs[0]) for replicate in replicates]
    ms = undisturbed(ours)
    return ms, {way: ms / undisturbed([each[way] for each in theirs]) for way in theirs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minilm", help="all-MiniLM-L6-v2, as an ONNX file or an hf: address")
    parser.add_argument("--pairs", type=int, default=9, help="0 checks only the outputs")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    tools.print_machine()
    tools.print_header(
        "Model", "Error", "inferdyno, ms", "Over the best loop", "Over the obvious call",
        "Portable kernels",
    )  # fmt: skip
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in (("ResNet-18", ()), ("all-MiniLM-L6-v2", (arguments.minilm,))):
            row, program, inputs = converted(model, Path(scratch), threads=arguments.threads)
            missed |= not row.output_error <= MOST_ERROR
            timing = ["", "", ""]
            if arguments.pairs:
                sizes = (arguments.pairs, arguments.threads)
                ms, over = over_the_loops(program, inputs, Path(scratch), *sizes)
                missed |= max(over.values()) > 1 + MOST_OVERHEAD
                timing = [f"{ms:.3g}", f"{max(over.values()):.3f}", f"{over['obvious']:.3f}"]
            left = next((w.message for w in row.warnings if w.code == "not-delegated"), "None")
            tools.print_row(name, f"{row.output_error:.1e}", *timing, left)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
