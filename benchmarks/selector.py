"""A real sweep of CPU libraries, the selector that it trains, and the same shapes measured again.

Held-out picks come from trees that saw neither the shape nor the second sweep. Exits with 1 on a
miss. A sweep that is already in the `--keep` folder is not repeated.
"""

import argparse
import json
import random
import sys
import tempfile
import timeit
from dataclasses import astuple
from pathlib import Path

import numpy as np
import tools

import inferdyno
from inferdyno.features.conv.analysis import trees
from inferdyno.features.conv.analysis.contests import contests
from inferdyno.features.conv.analysis.selector import leaves
from inferdyno.features.conv.analysis.training import make_grid
from inferdyno.runtime import Selector
from inferdyno.spec.convolutions import SIZES, ConvShape, Timings

SHAPES = 400
FLOPS = (1e6, 2e8)
OVER_BEST_LIMIT = 1.03
PICK_LIMIT_US = 5


def draw_shapes():
    """Small and medium layers of the kinds that image networks have. One in eight is depthwise."""
    rng, shapes = random.Random(0), {}
    widths = (16, 24, 32, 48, 64, 96, 128, 192, 256)
    while len(shapes) < SHAPES:
        channels, filters = rng.choice((3, *widths)), rng.choice(widths)
        size, groups = rng.choice((1, 1, 3, 3, 3, 5, 7)), 1
        if rng.random() < 1 / 8 and size > 1:
            channels = groups = filters
        side, stride = rng.choice((7, 14, 20, 28, 40, 56, 80, 112)), rng.choice((1, 1, 1, 2))
        shape = ConvShape(channels, side, filters, size, 1, stride, size // 2, groups)
        if FLOPS[0] <= shape.flops <= FLOPS[1]:
            shapes[shape] = None
    return list(shapes)


def drawn_table(folder):
    rows = (SIZES, *map(astuple, draw_shapes()))
    (folder / "shapes.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder / "shapes.csv"


def sweep(table, folder, name, seconds, *flags):
    flags = (table, "--device", "cpu", *(("--time", seconds) if seconds else ()), *flags)
    tools.inferdyno_json("conv", "sweep", *flags, "--resume", run_dir=folder / name)


def train(folder):
    if not (folder / "train").exists():
        tools.inferdyno_json("conv", "train", folder / "first", run_dir=folder / "train")
    return inferdyno.read_run(folder / "train").selector


def deepest_selector(folder):
    """Eight questions for every shape, which is the most that training gives."""
    tree = "litert"
    for _ in range(8):
        tree = {"feature": "macs", "threshold": 0.5, "le": "im2col", "gt": tree}
    (folder / "deepest.json").write_text(json.dumps(tree))
    return folder / "deepest.json"


def pick_us(selector):
    """For the slowest shape."""
    pick = Selector(selector).pick
    timers = (
        timeit.Timer(f"pick{astuple(shape)}", globals={"pick": pick}) for shape in draw_shapes()
    )
    return max(min(timer.repeat(5, 1000)) for timer in timers) * 1e3


def report(folder):
    figures = train(folder)
    runs = [inferdyno.read_run(folder / name) for name in ("first", "second")]
    first, second = (make_grid(Timings(contests(run)[0].costs))[0] for run in runs)
    assert (first.shapes, first.libraries) == (second.shapes, second.libraries)
    picks = trees.held_out_picks(first.features, first.costs, seed=0)
    ways = {
        "Trees, on held-out shapes": picks,
        **{
            f"Always {name}": np.full(len(first.shapes), i)
            for i, name in enumerate(first.libraries)
        },
        "The first sweep's winner of each shape": first.costs.argmin(axis=1),
    }
    tools.print_header("Over the best possible", "First sweep", "Measured again")
    for name, chosen in ways.items():
        ratios = (grid.score(name, chosen).over_best for grid in (first, second))
        tools.print_row(name, *(f"{ratio - 1:.1%}" for ratio in ratios))
    standings = {score.name: score.over_best for score in contests(runs[1])[0].standings()[1]}
    tools.print_row("The saved selector, as a library", "", f"{standings['selector'] - 1:.1%}")

    for run in runs:
        valid = [row for row in run.results if row.status == "ok"]
        processes = np.median([row.processes for row in valid])
        print(
            f"{len(valid)} of {len(run.results)} cases valid, a median of {processes:g} processes"
        )
    cost_us, deepest_us = pick_us(folder / "train"), pick_us(deepest_selector(folder))
    questions = len(leaves(figures.selector.tree)) - 1
    print(
        f"{figures.shapes} shapes, {questions} questions; the slowest pick takes {cost_us:.2f} µs"
    )
    print(f"In a tree of the greatest depth it takes {deepest_us:.2f} µs")
    single = ways[f"Always {figures.best_single}"]
    again, single_again = (
        second.score("", chosen).over_best
        for chosen in (picks if figures.beats_best_single else single, single)
    )
    worst = max(figures.held_out_over_best, again)
    return int(worst > OVER_BEST_LIMIT or again > single_again or deepest_us >= PICK_LIMIT_US)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, help=f"a table of shapes; default: {SHAPES} drawn")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    parser.add_argument("--time", type=float, help="a cap on each sweep, in seconds")
    parser.add_argument("--stop-after", choices=("first", "second"), help="stop after that sweep")
    given = parser.parse_args()
    tools.print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        table = given.shapes or drawn_table(folder)
        for name in ("first", "second"):
            path = folder / name
            if not (path / "report.html").exists():
                flags = () if name == "first" else ("--seed", 1, "--selector", folder / "train")
                if flags:
                    train(folder)
                _, seconds = tools.timed(sweep, table, folder, name, given.time, *flags)
                print(f"The {name} sweep took {seconds:.0f} s", flush=True)
            if given.stop_after == name:
                return 0
        return report(folder)


if __name__ == "__main__":
    sys.exit(main())
