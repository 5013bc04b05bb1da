"""`compare` on candidates of about 1 ms that a median cannot fault. Exits with 1 on a miss.

They are the tests' mock engines, here sleeping for real, beside a base that always takes 1 ms.
"""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tools

sys.path.insert(0, str(tools.HERE.parent / "tests"))
from support.mocks import doubling_model, make_mock_environment, mock_flags

LINES = {
    "1 call in 20 is 10 times slower": ({"tail_every": 20}, 19),
    "20% quicker, but 1 call in 20 takes 24 ms": ({"ms": 0.8, "tail_every": 20, "tail": 30}, 19),
    "1 call in 100, at random, is 30 times slower": ({"tail_chance": 0.01, "tail": 30}, 16),
    "A quarter of its processes are twice as slow": ({"slow_chance": 0.25}, None),
}
"""Each mock's options, and in how many of 20 trials it must be `slower`."""


def trial(model, environment, options, seed):
    flags = mock_flags(environment, a={"real": 1}, b={"real": 1, **options})
    document, seconds = tools.timed(tools.inferdyno_json, "compare", model, *flags, "--seed", seed)
    codes = [warning["code"] for warning in document["results"][1]["warnings"]]
    verdict = document["comparisons"][0]["verdict"]
    return {"verdict": verdict, "two-speeds": "two-speeds" in codes, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--log", type=Path, help="keeps each trial, so that a later call goes on")
    arguments = parser.parse_args()
    log = tools.Log(arguments.log)
    with tempfile.TemporaryDirectory() as scratch:
        model = doubling_model(Path(scratch, "model.onnx"))
        environment = make_mock_environment(Path(scratch, "mocks"))
        for seed in range(arguments.trials):
            for title, (options, _) in LINES.items():
                log.once(title, seed, trial, model, environment, options, seed)

    tools.print_machine()
    tools.print_header("Candidate", "Trials", "Verdicts", "two-speeds", "Median time", "Target")
    missed = False
    for title, (_, needed) in LINES.items():
        trials = log.records[title]
        verdicts, warned = (
            Counter(t["verdict"] for t in trials),
            sum(t["two-speeds"] for t in trials),
        )
        if needed:
            met = verdicts["slower"] >= needed / 20 * len(trials)
        else:
            met = max(verdicts["equivalent"], len(trials) - warned) <= len(trials) / 20
        seconds = f"{statistics.median(t['seconds'] for t in trials):.1f} s"
        outcome = "met" if met else "MISSED"
        tools.print_row(title, len(trials), dict(verdicts), warned, seconds, outcome)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
