"""An answer claims no more than was measured."""

from dataclasses import astuple, replace

import pytest
from support.places import SAVED_RUNS
from support.reports import latency, model_result, model_run, sweep

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.compare.render.terminal import show_selftest
from inferdyno.features.ops.render.terminal import show_sweep
from inferdyno.features.run.render import ship_answers, show_run
from inferdyno.measuring.summary import answered
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.layers import Difference
from inferdyno.spec.load import Pacing
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Latency, Relative, Run
from inferdyno.spec.selftest import SelfTest, Trials


def text_of(parts):
    return " ".join(getattr(part, "plain", "") for part in parts)


def test_a_lead_too_small_to_round_is_not_called_nothing():
    run = model_run(scale=22.95 / 18)
    assert (
        "onnxruntime takes under 1% longer"
        in ship_answers(replace(run, results=run.results[:2]))[0]
    )


def scored_run(*rows):
    rows = tuple(replace(row, accuracy=Accuracy(10, top1=0.9)) for row in rows)
    return replace(model_run(), results=rows, command="eval")


def timed(engine, time_ms, spread, **changes):
    """With no paired ratio, and with no interval unless it has a spread."""
    times = latency(time_ms, spread) if spread else Latency(time_ms)
    row = model_result(engine, time_ms, time_ms, latency_ms=times, relative=None)
    return replace(row, **changes)


def closed_loop(rows):
    ends = ((row, *(ms and 1000 / ms for ms in astuple(row.latency_ms)[:3])) for row in rows)
    rows = (
        replace(r, throughput=n, throughput_low=lo, throughput_high=hi) for r, n, hi, lo in ends
    )
    return replace(model_run(), results=tuple(rows))


def paced(rows, missed=(0, 0)):
    loads = (Pacing(10, False, 100, share, 0.5, False) for share in missed)
    rows = (replace(r, throughput=10, pacing=p) for r, p in zip(rows, loads, strict=True))
    return replace(model_run(), results=tuple(rows))


def pipelines(rows):
    saved = inferdyno.read_run(SAVED_RUNS / "pipeline")
    rows = (
        replace(
            saved.results[0], scenario=row.engine, relative=None, accuracy=None,
            fps=row.throughput, fps_low=row.throughput_low, fps_high=row.throughput_high,
        )
        for row in closed_loop(rows).results
    )  # fmt: skip
    return replace(saved, results=tuple(rows), more_time_s=None)


def libraries(rows):
    saved = inferdyno.read_run(SAVED_RUNS / "conv-sweep")
    first = replace(saved.results[0], warnings=())
    rows = (replace(first, library=row.engine, latency_ms=row.latency_ms) for row in rows)
    return replace(saved, results=tuple(rows), more_time_s=None)


@pytest.mark.parametrize(
    ("make", "winner"),
    [
        (closed_loop, "serves most on a"),
        (paced, "answers soonest on a"),
        (lambda rows: scored_run(*rows), "is fastest on a"),
        (pipelines, "Best performing scenario: a"),
        (libraries, "a has the least total time"),
    ],
    ids=["load", "paced", "eval", "pipeline", "conv"],
)
@pytest.mark.parametrize(
    ("rival_ms", "spread", "remark"),
    [
        (20, 0.01, ""),
        (10.1, 0.01, "As fast: b"),
        (20, 0.9, "No winner: this run could not tell it from b"),
        (20, None, "No winner: too few processes ran for an interval. Allow more --time."),
    ],
)
def test_a_winner_needs_intervals_that_settle_it(make, winner, rival_ms, spread, remark):
    (answer,) = answered(make([timed("b", rival_ms, spread), timed("a", 10, spread)])).answer
    assert remark in answer
    assert (winner in answer) == ("No winner" not in answer) == ("No winner" not in remark)


def test_a_paired_ratio_settles_what_separate_intervals_cannot():
    rows = (
        replace(r, latency_ms=latency(r.latency_ms.typical, 0.9)) for r in model_run().results[:2]
    )
    assert " is fastest on openvino" in answered(scored_run(*rows)).answer[0]


def test_the_target_that_is_named_has_the_lowest_time_in_the_table():
    ahead_by_ratio = model_result("openvino", 60.8, 60.8)
    lowest = model_result("litert", 41.1, 41.1, relative=Relative(1.02, 0.5, 2.0, "tied"))
    assert (
        "litert (cpu, fp32, 2 threads), at 41.1"
        in answered(scored_run(ahead_by_ratio, lowest)).answer[0]
    )


def test_one_late_request_does_not_choose_the_slower_target():
    (answer,) = answered(paced([timed("b", 20, 0.01), timed("a", 10, 0.01)], (0, 0.001))).answer
    assert "answers soonest on a" in answer
    assert answer.endswith("0.1% later than 100 ms, against 0.0% on b cpu fp32.")


@pytest.mark.parametrize("make", [closed_loop, lambda rows: scored_run(*rows), pipelines])
def test_a_lone_target_is_not_called_the_fastest(make):
    (answer,) = answered(make([timed("a", 10, None)])).answer
    assert (" runs " in answer, "No winner" in answer) == (True, False)


@pytest.mark.parametrize(("gap_ms", "confirmed"), [(1.0, True), (-1.0, False)])
def test_a_gap_under_the_profiler_stands_only_if_unprofiled_calls_show_it(gap_ms, confirmed):
    profiles = tuple(Profile(name, name, result=index) for index, name in enumerate("ab"))
    run = replace(
        model_run(),
        command="profile",
        profiles=profiles,
        differences=(Difference(0, 1, gap_ms, ()),),
    )
    assert answered(run).answer[-1].endswith("do not confirm the gap.") != confirmed


def test_a_wide_interval_is_given_by_its_ends(capsys):
    first, second, *_ = model_run().results
    wide = replace(second, relative=Relative(7.8, 1.2, 50.8, "slower"))
    show(show_run(Run((first, wide))))
    assert "1.20-50.8x" in capsys.readouterr().out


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
