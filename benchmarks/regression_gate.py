"""`compare` beside a noisy neighbour, against the first release, pyperf, benchmark_app and a loop.

The model is a chain of 3x3 convolutions, so one more layer is a known slowdown. Lines take turns,
trial by trial, and each time is that of the whole program. It takes over an hour on two cores.
Exits with 1 on a miss.
"""

import argparse
import functools
import statistics
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import tools

from inferdyno.host.processes import noisy_neighbour
from inferdyno.models.builtin import write_layer_chain

EVERY = {"pyperf": 8, "benchmark_app": 8, "release": 2}
"""These get one trial in so many."""


@dataclass(frozen=True)
class Line:
    title: str
    tool: str = "inferdyno"
    layers: tuple[int, int] = (20, 20)
    threads: int = tools.CORES
    flags: tuple[str, ...] = ()
    neighbour: str = "bursty"


LINES = {
    "same": Line("Same against same"),
    "same-release": Line("The same, by the first release", "release"),
    "plain": Line("The same, by a plain loop", "plain"),
    "benchmark_app": Line("The same, by benchmark_app, 3 s a side", "benchmark_app"),
    "pyperf": Line("The same, by pyperf", "pyperf"),
    "idle": Line("Same against same, no neighbour", neighbour="none"),
    "idle-release": Line("The same, by the first release", "release", neighbour="none"),
    "one": Line(
        "100 against 101 layers, `--margin 0.5`", layers=(100, 101), flags=("--margin", "0.5")
    ),
    "one-pyperf": Line("The same, by pyperf", "pyperf", layers=(100, 101)),
    "five": Line("20 against 21 layers", layers=(20, 21)),
    "two": Line(
        "50 against 51 layers, `--margin 1 --time 30`",
        layers=(50, 51),
        flags=("--margin", "1", "--time", "30"),
    ),
    "one-thread": Line("Same against same, one thread", threads=1),
    "restless": Line(
        "Same against same, a neighbour that never rests, `--time 8`",
        flags=("--time", "8"),
        neighbour="constant",
    ),
}
OURS = ("inferdyno", "release")
PEERS = ("plain", "benchmark_app", "pyperf")


def measured(line, models, inputs, seed):
    sides = [models(layers) for layers in line.layers]
    if line.tool in OURS:
        flags = ("--threads", line.threads, "--seed", seed, *line.flags)
        document = tools.inferdyno_json("compare", *sides, *flags, release=line.tool == "release")
        (found,) = document["comparisons"]
        return {**found, "width": tools.half_width(found["ratio"], found["high"])}
    peer = {
        "plain": lambda model: tools.hand_loops_ms(
            "onnxruntime", model, line.threads, inputs, "plain"
        )["obvious"],
        "benchmark_app": lambda model: tools.benchmark_app_ms(model, line.threads, 3),
        "pyperf": lambda model: tools.pyperf_ms(model, line.threads, inputs),
    }[line.tool]
    base, candidate = map(peer, sides)
    return {"ratio": candidate / base}


def trial(line, models, inputs, seed):
    with noisy_neighbour(line.neighbour, seed):
        result, seconds = tools.timed(measured, line, models, inputs, seed)
    return {**result, "seconds": seconds}


def holds(trial, truth):
    """Every metric's interval."""
    changes = trial.get("metrics", {}).values() or [trial]
    return all(one.get("low") and one["low"] <= truth <= one["high"] for one in changes)


def summary(line, trials):
    truth = line.layers[1] / line.layers[0]
    return {
        **dict.fromkeys(("equivalent", "slower", "faster", "undecided"), 0),
        **Counter(item.get("verdict") for item in trials),
        "trials": len(trials),
        "covered": sum(holds(item, truth) for item in trials),
        "error": statistics.median(abs(item["ratio"] / truth - 1) for item in trials),
        "seconds": statistics.median(item["seconds"] for item in trials),
    }


def targets(found, records):
    """Each target that the measured lines bear on, and whether it is met."""

    def share(name, *keys):
        return sum(found[name][key] for key in keys) / found[name]["trials"]

    for name in {"same", "idle", "one-thread", "restless"} & set(found):
        yield f"{name}: at least 36 covered in 40", share(name, "covered") >= 36 / 40
        yield f"{name}: at most 1 false alarm in 40", share(name, "slower", "faster") <= 1 / 40
    for name in {"same", "idle", "one-thread"} & set(found):
        yield f"{name}: at least 32 equivalent in 40", share(name, "equivalent") >= 32 / 40
        if release := found.get(f"{name}-release"):
            cost, text = tools.cost_over_release(records[name], records[f"{name}-release"])
            yield f"{name}: a third of the release's cost: {text}", cost <= 1 / 3
            later = found[name]["seconds"] / release["seconds"]
            yield f"{name}: no later than the release ({later:.2f})", later <= 1
    if {"one", "one-pyperf"} <= set(found):
        quicker = found["one"]["seconds"] / found["one-pyperf"]["seconds"]
        yield f"one: half of pyperf's time ({quicker:.2f})", quicker <= 1 / 2
    if "same" in found:
        yield "same: median error at most 0.5%", found["same"]["error"] <= 0.005
    if {"same", *PEERS} <= set(found):
        finer = min(found[name]["error"] for name in PEERS) / found["same"]["error"]
        yield f"same: a tenth of the best peer's error (1/{finer:.0f})", finer >= 10
        quicker = found["same"]["seconds"] / found["pyperf"]["seconds"]
        yield f"same: a quarter of pyperf's time ({quicker:.2f})", quicker <= 1 / 4
    for name, needed in (("five", 38), ("two", 32), ("one", 32)):
        if name in found:
            yield f"{name}: slower in at least {needed} of 40", share(name, "slower") >= needed / 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", nargs="+", choices=LINES, default=list(LINES))
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--log", type=Path, help="keeps each trial, so that a later call goes on")
    arguments = parser.parse_args()
    log = tools.Log(arguments.log)
    tools.release_source()  # Before any clock starts.
    with tempfile.TemporaryDirectory() as scratch:
        models = functools.cache(lambda layers: write_layer_chain(layers, Path(scratch)))
        inputs = tools.inputs_of(models(20), scratch)
        for seed in range(arguments.trials):
            for name in arguments.lines:
                if seed % EVERY.get(LINES[name].tool, 1) == 0:
                    log.once(name, seed, trial, LINES[name], models, inputs, seed)

    found = {name: summary(LINES[name], log.records[name]) for name in LINES if log.records[name]}
    counts = ("equivalent", "slower", "faster", "undecided", "covered")
    tools.print_machine()
    tools.print_header("Case", "Trials", *counts, "Median error", "Median time")
    for name, figures in found.items():
        tools.print_row(
            LINES[name].title,
            figures["trials"],
            *(figures[key] if LINES[name].tool in OURS else "" for key in counts),
            f"{figures['error']:.2%}",
            f"{figures['seconds']:.1f} s",
        )
    print()
    outcomes = sorted(targets(found, log.records))
    for target, met in outcomes:
        print("met   " if met else "MISSED", target)
    return int(not all(met for _, met in outcomes))


if __name__ == "__main__":
    sys.exit(main())
