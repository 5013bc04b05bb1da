"""`compare` beside a noisy neighbour, against pyperf, benchmark_app and a plain loop.

The model is a chain of 3x3 convolutions, so one more layer is a known slowdown. Lines take turns,
trial by trial, and each time is that of the whole program. It takes about an hour on two cores.
Exits with 1 on a miss.
"""

import argparse
import functools
import json
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import tools

from inferdyno.host.processes import noisy_neighbour
from inferdyno.models.builtin import write_layer_chain

PEER_EVERY = 4
"""The slow peers get one trial in this many."""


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
    "plain": Line("The same, by a plain loop", "plain"),
    "benchmark_app": Line("The same, by benchmark_app, 3 s a side", "benchmark_app"),
    "pyperf": Line("The same, by pyperf", "pyperf"),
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
PEERS = [name for name, line in LINES.items() if line.tool != "inferdyno"]


def trial(line, models, inputs, seed):
    sides = [models(layers) for layers in line.layers]
    if line.tool == "inferdyno":
        flags = ("--threads", line.threads, "--seed", seed, *line.flags)
        return tools.inferdyno_json("compare", *sides, *flags)["comparisons"][0]
    peer = {
        "plain": lambda model: tools.hand_loops_ms(
            "onnxruntime", model, line.threads, inputs, "plain"
        )["obvious"],
        "benchmark_app": lambda model: tools.benchmark_app_ms(model, line.threads, 3),
        "pyperf": lambda model: tools.pyperf_ms(model, line.threads, inputs),
    }[line.tool]
    base, candidate = map(peer, sides)
    return {"ratio": candidate / base}


def summary(line, trials):
    truth = line.layers[1] / line.layers[0]
    return {
        **dict.fromkeys(("equivalent", "slower", "faster", "undecided"), 0),
        **Counter(item.get("verdict") for item in trials),
        "trials": len(trials),
        "covered": sum(bool(t.get("low")) and t["low"] <= truth <= t["high"] for t in trials),
        "error": statistics.median(abs(item["ratio"] / truth - 1) for item in trials),
        "seconds": statistics.median(item["seconds"] for item in trials),
    }


def targets(found):
    """Each target that the measured lines bear on, and whether it is met."""

    def share(name, *keys):
        return sum(found[name][key] for key in keys) / found[name]["trials"]

    for name in {"same", "one-thread", "restless"} & set(found):
        yield f"{name}: at most 1 false alarm in 40", share(name, "slower", "faster") <= 1 / 40
    for name in {"same", "one-thread"} & set(found):
        yield f"{name}: at least 32 equivalent in 40", share(name, "equivalent") >= 32 / 40
        yield f"{name}: at least 36 covered in 40", share(name, "covered") >= 36 / 40
    if "same" in found:
        yield "same: median error at most 0.5%", found["same"]["error"] <= 0.005
    if {"same", *PEERS} <= set(found):
        finer = min(found[name]["error"] for name in PEERS) / found["same"]["error"]
        yield f"same: a tenth of the best peer's error (1/{finer:.0f})", finer >= 10
        quicker = found["same"]["seconds"] / found["pyperf"]["seconds"]
        yield f"same: a quarter of pyperf's time ({quicker:.2f})", quicker <= 1 / 4
    for name, needed in (("five", 38), ("two", 32)):
        if name in found:
            yield f"{name}: slower in at least {needed} of 40", share(name, "slower") >= needed / 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", nargs="+", choices=LINES, default=list(LINES))
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--log", type=Path, help="keeps each trial, so that a later call goes on")
    arguments = parser.parse_args()
    results = defaultdict(list)
    if arguments.log and arguments.log.exists():
        for record in map(json.loads, arguments.log.read_text().splitlines()):
            results[record["line"]].append(record)
    with tempfile.TemporaryDirectory() as scratch:
        models = functools.cache(lambda layers: write_layer_chain(layers, Path(scratch)))
        inputs = tools.inputs_of(models(20), scratch)
        for seed in range(arguments.trials):
            for name in arguments.lines:
                line = LINES[name]
                if line.tool in ("pyperf", "benchmark_app") and seed % PEER_EVERY:
                    continue
                if any(record["seed"] == seed for record in results[name]):
                    continue
                with noisy_neighbour(line.neighbour, seed):
                    result, seconds = tools.timed(trial, line, models, inputs, seed)
                results[name].append({"line": name, "seed": seed, **result, "seconds": seconds})
                print(json.dumps(results[name][-1]), file=sys.stderr, flush=True)
                if arguments.log:
                    with arguments.log.open("a") as log:
                        print(json.dumps(results[name][-1]), file=log)

    found = {name: summary(line, results[name]) for name, line in LINES.items() if results[name]}
    counts = ("equivalent", "slower", "faster", "undecided", "covered")
    tools.print_machine()
    tools.print_header("Case", "Trials", *counts, "Median error", "Median time")
    for name, figures in found.items():
        tools.print_row(
            LINES[name].title,
            figures["trials"],
            *("" if name in PEERS else figures[key] for key in counts),
            f"{figures['error']:.2%}",
            f"{figures['seconds']:.1f} s",
        )
    print()
    outcomes = sorted(targets(found))
    for target, met in outcomes:
        print("met   " if met else "MISSED", target)
    return int(not all(met for _, met in outcomes))


if __name__ == "__main__":
    sys.exit(main())
