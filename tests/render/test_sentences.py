"""An answer claims no more than was measured."""

from dataclasses import replace

import pytest
from support.reports import model_result, model_run, sweep

from inferdyno.features.compare.render.terminal import show_selftest
from inferdyno.features.eval.render.wording import accuracy_answers
from inferdyno.features.load.render import load_answers
from inferdyno.features.ops.render.terminal import show_sweep
from inferdyno.features.run.render import ship_answers
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Relative, Run
from inferdyno.spec.selftest import SelfTest, Trials


def text_of(parts):
    return " ".join(getattr(part, "plain", "") for part in parts)


def serving(throughput, spread):
    ends = [throughput - spread, throughput + spread] if spread else [None, None]
    row = model_result("openvino", 10.0, 10.0, throughput=throughput)
    return replace(row, throughput_low=ends[0], throughput_high=ends[1])


def test_a_lead_too_small_to_round_is_not_called_nothing():
    run = model_run(scale=22.95 / 18)
    assert (
        "onnxruntime takes under 1% longer"
        in ship_answers(replace(run, results=run.results[:2]))[0]
    )


@pytest.mark.parametrize(
    ("spread", "ending"),
    [(None, "too few processes ran to be sure."), (9, "cannot be told from it."), (1, "ms each.")],
)
def test_throughputs_tie_only_by_their_intervals(spread, ending):
    assert load_answers(Run((serving(15, spread), serving(30, spread))))[0].endswith(ending)


@pytest.mark.parametrize(("targets", "words"), [(1, " runs on "), (2, " is fastest on ")])
def test_a_lone_target_is_not_called_the_fastest(targets, words):
    rows = [replace(row, accuracy=Accuracy(10, top1=0.9)) for row in model_run().results[:targets]]
    assert words in accuracy_answers(Run(tuple(rows)))[0]


def test_a_selftest_with_no_intervals_reports_no_coverage():
    trials = Trials(1.0, 1, 0, 0, 0, 1, 0, 5.0, None, 3.0)
    text = text_of(show_selftest(SelfTest("none", 2.0, trials, trials, Run(()))))
    assert ("coverage" in text, "Allow more --time" in text) == (False, True)


def test_a_share_above_the_roof_is_explained():
    run = sweep(batches=(1,))
    assert "can pass 100%" in text_of(show_sweep(run))
    below = tuple(row for row in run.results if row.roofline_share <= 1)
    assert "can pass 100%" not in text_of(show_sweep(replace(run, results=below)))


@pytest.mark.parametrize(
    ("rival", "start", "end"),
    [
        (Relative(1.14, 1.1, 1.2, "slower"), "Ship", "takes 14% longer."),
        (Relative(1.01, 0.99, 1.03, "tied"), "Ship", "onnxruntime is as good."),
        (
            Relative(1.14, 0.2, 6.5, "tied"),
            "No advice",
            "is fastest. Allow about 20 s more --time.",
        ),
        (Relative(1.14, None, None, None), "No advice", "interval. Allow about 20 s more --time."),
    ],
)
def test_advice_needs_an_interval_that_settles_it(rival, start, end):
    run = model_run()
    best, other = sorted(run.results[:2], key=lambda row: row.relative.ratio)
    rows = (best, replace(other, relative=rival))
    (answer,) = ship_answers(replace(run, results=rows, more_time_s=19))
    assert (answer[: len(start)], answer[-len(end) :]) == (start, end)
