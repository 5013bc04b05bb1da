"""`compare` and `history` on a NumPy function of about 1 ms, beside the bursty neighbour.

The targets:
- Same against same, our median error is at most a tenth of pytest-benchmark's. Its error is that of
  the ratio of its medians in two runs at its defaults; its minimum and its mean are also shown.
- A function that does nothing takes under 1 microsecond.
- Among 30 commits, `history` names the one with a 5% step, and no other, in 9 trials of 10. Where
  there is no step, it names none in 9 of 10.
- With 8 times the commits it takes at most twice as long: three more halvings, to five probes.

The function repeats one operation 20 times, or 21 after the step. It takes about 40 minutes on
two cores, and needs pytest-benchmark. Exits with 1 on a miss.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

import tools

from inferdyno.host.processes import noisy_neighbour

BENCH = """
import numpy as np
import shop

def setup():
    values = np.random.default_rng(0).random(55_000)
    return lambda: shop.work(values)

def nothing():
    return lambda: None

def test_work(benchmark):
    benchmark(setup())
"""
SHOP = """
import numpy as np

def work(values):  # Version {number}
    for _ in range({repeats}):
        out = np.exp(values)
    return out
"""
STATISTICS = ("median", "min", "mean")


def repository(folder, commits, step):
    """Returns the commits' hashes. The one numbered `step`, if any, is the first slow one."""

    def git(*words):
        identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
        return tools.output_of("git", "-C", folder, *identity, *words).strip()

    git("init")
    Path(folder, "bench.py").write_text(BENCH)
    for number in range(commits):
        repeats = 20 + (step is not None and number >= step)
        Path(folder, "shop.py").write_text(SHOP.format(number=number, repeats=repeats))
        git("add", "bench.py", "shop.py")
        git("commit", "--message", f"Version {number}")
    return git("rev-list", "--reverse", "HEAD").split()


def by_pytest_benchmark(folder):
    def once():
        report = Path(folder, "report.json")
        words = ("-m", "pytest", "-q", "--rootdir", folder, f"--benchmark-json={report}")
        tools.output_of(sys.executable, *words, Path(folder, "bench.py"))
        return json.loads(report.read_text())["benchmarks"][0]["stats"]

    base, candidate = once(), once()
    return {name: abs(candidate[name] / base[name] - 1) for name in STATISTICS}


def same_against_same(seed):
    with tempfile.TemporaryDirectory() as folder, noisy_neighbour("bursty", seed):
        repository(folder, 2, None)
        line = ("compare", f"{folder}/bench.py:setup", "--git", "HEAD~1", "--seed", seed)
        run, seconds = tools.timed(tools.inferdyno_json, *line)
        theirs, their_s = tools.timed(by_pytest_benchmark, folder)
    (found,) = run["comparisons"]
    ours = {"error": abs(found["ratio"] - 1), "verdict": found["verdict"], "seconds": seconds}
    return {**ours, **theirs, "their_s": their_s, "ms": run["results"][0]["latency_ms"]["typical"]}


def search(seed, commits, stepped):
    step = random.Random(seed).randrange(1, commits) if stepped else None
    with tempfile.TemporaryDirectory() as folder:
        hashes = repository(folder, commits, step)
        line = ("history", f"{folder}/bench.py:setup", "--git", f"{hashes[0]}..", "--seed", seed)
        with noisy_neighbour("bursty", seed):
            run, seconds = tools.timed(tools.inferdyno_json, *line)
    steps = run["history"]["steps"]
    right = [one["commit"] for one in steps] == ([hashes[step]] if stepped else [])
    sizes = [one["ratio"] for one in steps]
    return {"right": right, "sizes": sizes, "status": run["exit_status"], "seconds": seconds}


def harness_us():
    with tempfile.TemporaryDirectory() as folder:
        repository(folder, 1, None)
        (row,) = tools.inferdyno_json("run", f"{folder}/bench.py:nothing", "--time", 3)["results"]
    return 1000 * row["latency_ms"]["typical"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--log", type=Path, help="a file of trials, to go on from")
    arguments = parser.parse_args()
    log = tools.Log(arguments.log)
    tools.print_machine()
    for seed in range(arguments.trials):
        log.once("same", seed, same_against_same, seed)
        log.once("step", seed, search, seed, 30, True)
        log.once("none", seed, search, seed, 30, False)
        if seed % 5 == 1:
            log.once("long", seed, search, seed, 240, True)

    def median(line, key):
        return statistics.median(trial[key] for trial in log.records[line])

    tools.print_header("Same against same", "Median error", "Median seconds")
    tools.print_row(
        "inferdyno", f"{median('same', 'error'):.2%}", f"{median('same', 'seconds'):.0f}"
    )
    for name in STATISTICS:
        cells = (f"{median('same', name):.2%}", f"{median('same', 'their_s'):.0f}")
        tools.print_row(f"pytest-benchmark's {name}", *cells)
    met = median("same", "error") <= median("same", "median") / 10
    tools.print_header("history", "Right", "Median seconds")
    for line, title in (("step", "30, a step"), ("none", "30, none"), ("long", "240, a step")):
        if trials := log.records[line]:
            right = sum(trial["right"] for trial in trials)
            met &= line == "long" or right >= 0.9 * len(trials)
            tools.print_row(title, f"{right} of {len(trials)}", f"{median(line, 'seconds'):.0f}")
    met &= not log.records["long"] or median("long", "seconds") <= 2 * median("step", "seconds")
    empty = harness_us()
    print(f"\nThe function takes {median('same', 'ms'):.2f} ms, and an empty one {empty:.3f} us.")
    return 0 if met and empty < 1 else 1


if __name__ == "__main__":
    sys.exit(main())
