"""Do forked processes have a new process's luck? Exits with 1 if their intervals cover too seldom.

Each trial compares two chains of convolutions, once in forks and once in new processes, with a
fixed number of each. The truth is the mean ratio of all the trials in new processes.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tools

import inferdyno
from inferdyno.analysis.evidence import Evidence, ratios
from inferdyno.analysis.intervals import estimate
from inferdyno.features.compare.analysis import ComparisonPolicy
from inferdyno.models.builtin import write_layer_chain
from inferdyno.runner.pool import WorkerPool
from inferdyno.store.journal import read_journal

PROCESSES = 8


def trial(models, forked, seed, scratch):
    """One log ratio for each pair of processes."""

    def wanted(policy, group):
        return PROCESSES - len(policy.evidence.replicates(group))

    folder = Path(scratch, f"{forked}-{seed}")
    with (
        mock.patch.object(WorkerPool, "can_fork", return_value=forked),
        mock.patch.object(ComparisonPolicy, "processes_wanted", wanted),
        mock.patch("inferdyno.runner.turns.rounds_wanted", return_value=6),
    ):
        inferdyno.compare(*models, seed=seed, run_dir=folder)
    return ratios(Evidence(read_journal(folder)).replicates(0), 0, 1).logs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs=2, default=(2, 3))
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    found = {False: [], True: []}
    with tempfile.TemporaryDirectory() as scratch:
        models = [write_layer_chain(layers, Path(scratch)) for layers in arguments.layers]
        for seed in range(arguments.trials):
            for forked, trials in found.items():
                trials.append(trial(models, forked, seed, scratch))

    truth = math.exp(statistics.fmean(map(statistics.fmean, found[False])))
    tools.print_machine()
    tools.print_header("Processes", "Ratio", "Spread in a trial", "Plain 95% intervals that hold")
    covered = {}
    for forked, trials in found.items():
        covered[forked] = sum(not estimate(logs, 0.05).excludes(truth) for logs in trials)
        tools.print_row(
            "Forked" if forked else "New",
            f"{math.exp(statistics.fmean(map(statistics.fmean, trials))):.4f}",
            f"{statistics.median(map(statistics.stdev, trials)):.2%}",
            f"{covered[forked]} of {len(trials)}",
        )
    return int(covered[True] < 0.85 * arguments.trials)


if __name__ == "__main__":
    sys.exit(main())
