"""Do inferdyno's ratios between engines agree with hand-written loops that alternate?

Exits with 1 where outputs do not match, or where the two 95% intervals do not overlap.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import tools

from inferdyno.analysis.intervals import estimate

LOOP_S = 0.3


def hand_ratio(engines, model, inputs, rounds):
    """The second engine over the first, each by its best way of calling."""
    loops = [
        [tools.hand_loops_ms(engine, model, tools.CORES, inputs, LOOP_S) for engine in engines]
        for _ in range(rounds)
    ]
    best = [
        min(side[0], key=lambda style, side=side: sum(ms[style] for ms in side))
        for side in zip(*loops, strict=True)
    ]
    return estimate([math.log(above[best[1]] / below[best[0]]) for below, above in loops], 0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files that two engines read")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    tools.print_machine()
    tools.print_header("Model", "Ratio", "inferdyno", "Hand-written", "Output error")
    missed = False
    for model in arguments.models:
        rows = tools.inferdyno_json("run", model, "--device", "cpu")["results"]
        if [row["status"] for row in rows] != ["ok", "ok"]:
            sys.exit(f"{model} gave {[(row['status'], row['reason']) for row in rows]}")
        rows.sort(key=lambda row: row["relative"]["ratio"])
        engines, ours = [row["engine"] for row in rows], rows[1]["relative"]
        with tempfile.TemporaryDirectory() as folder:
            hand = hand_ratio(engines, model, tools.inputs_of(model, folder), arguments.rounds)
        missed |= ours["high"] < hand.low or hand.high < ours["low"]
        tools.print_row(
            model.name,
            " over ".join(reversed(engines)),
            "{ratio:.3f} ({low:.3f} to {high:.3f})".format(**ours),
            f"{hand.value:.3f} ({hand.low:.3f} to {hand.high:.3f})",
            f"{max(row['output_error'] for row in rows):.1g}",
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
