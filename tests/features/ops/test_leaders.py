"""Who leads on which operator."""

import pytest
from support.reports import latency, operator_result, sweep_of

from inferdyno.features.ops.render.leaders import sweep_answers
from inferdyno.spec.results import Latency, Requested


def answer(*results):
    return " ".join(sweep_answers(sweep_of(*results)))


def test_the_lead_is_a_geometric_mean_and_a_mismatch_never_wins():
    assert answer(
        operator_result("a", size=8, time_ms=1),
        operator_result("b", size=8, time_ms=1),
        operator_result("a", size=16, time_ms=2),
        operator_result("b", size=16, time_ms=8),
        operator_result("c", size=16, time_ms=0.1, status="mismatch"),
    ) == "On lab, a cpu leads on matmul (2.00×)."  # fmt: skip


def test_skipping_the_large_shapes_gains_nothing():
    assert "b cpu leads on matmul (2.00×)" in answer(
        operator_result("a", size=8, time_ms=2),
        operator_result("b", size=8, time_ms=1),
        operator_result("b", size=512, time_ms=900),
    )


def test_a_lead_that_the_largest_shape_reverses_says_so():
    text = answer(
        operator_result("a", size=8, time_ms=1),
        operator_result("b", size=8, time_ms=8),
        operator_result("a", size=512, time_ms=200),
        operator_result("b", size=512, time_ms=100),
    )
    assert text.endswith("leads on matmul (2.00×). But b cpu is faster on the largest matmul.")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (latency(1.04, 0.001), "matmul is too close to call"),
        (latency(1.01, 0.4), "the intervals are too wide to tell on matmul"),
        (latency(1.3, 0.4), "the intervals are too wide to tell on matmul"),
    ],
)
def test_a_small_lead_and_an_uncertain_one_are_told_apart(other, words):
    text = answer(operator_result("a"), operator_result("b", latency_ms=other))
    assert text == f"On lab, {words}."


def test_a_lead_must_be_clear_of_every_rival():
    wide = operator_result("c", latency_ms=latency(3.0, 4))
    assert "too wide" in answer(operator_result("a"), operator_result("b", time_ms=2), wide)


@pytest.mark.parametrize("apart", [{"system": "other"}, {"requested": Requested("cpu", "int8", 2)}])
def test_no_verdict_crosses_machines_or_precisions(apart):
    assert "none is ranked" in answer(
        operator_result("a"), operator_result("b", time_ms=9, **apart)
    )


@pytest.mark.parametrize(
    "unsure", [{"latency_ms": Latency(mean=2.0)}, {"timestamp": "2026-04-01T00:00:00+00:00"}]
)
def test_no_engine_leads_without_intervals_from_one_run(unsure):
    text = answer(operator_result("a"), operator_result("b", time_ms=2, **unsure))
    assert text.startswith("On lab, a cpu looks faster on matmul (2.00×). What only looks faster")


def test_thread_counts_of_one_engine_are_series_of_their_own():
    one = operator_result("a", time_ms=2, requested=Requested("cpu", "fp32", 1))
    assert "a cpu 2 threads leads" in answer(operator_result("a"), one)


def test_many_machines_are_tallied():
    results = [
        operator_result(engine, system=f"m{number}", time_ms=time_ms)
        for number in range(5)
        for engine, time_ms in (("a", 1 if number else 4), ("b", 2))
    ]
    assert answer(*results) == "On most machines, a cpu leads on matmul (4 of 5)."
