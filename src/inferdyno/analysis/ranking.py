"""Orders the valid results of a group."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence, Replicate, is_overloaded, latencies, ratios
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.verdicts import RANKING_ALPHA, ranking_alpha, ranking_verdict
from inferdyno.spec.results import Relative, Result


def valid_cases(evidence: Evidence, group: int) -> list[int]:
    """Those that have been timed, have not failed, and did not give wrong outputs."""
    journal = evidence.journal
    timed = {case for replicate in evidence.replicates(group) for case in replicate.slices}
    return [
        case
        for case in journal.remaining(group)
        if case in timed and journal.inspected[case].check.passed is not False
    ]


def fastest(replicates: Sequence[Replicate], cases: Sequence[int]) -> int:
    """By paired ratios, which can order a close pair differently from their typical latencies."""
    leader, *others = sorted(cases, key=lambda c: statistics.fmean(latencies(replicates, c).logs))
    for case in others:
        if ratios(replicates, leader, case).estimate(RANKING_ALPHA).value < 1:
            leader = case
    return leader


def rank(
    replicates: Sequence[Replicate], cases: Sequence[int], *, by_latency: bool = False
) -> dict[int, Relative]:
    """Each case against the fastest of them. An overloaded one has no latency to rank.

    `by_latency` is for figures that are read on their own, as a sweep's are. A ratio is then their
    quotient, and the paired interval is stretched to hold it.
    """
    cases = [case for case in cases if not is_overloaded(replicates, case)]
    if not cases:
        return {}
    levels = {case: statistics.fmean(latencies(replicates, case).logs) for case in cases}
    leader = min(cases, key=levels.__getitem__) if by_latency else fastest(replicates, cases)
    ranking = {leader: Relative(1.0, 1.0, 1.0, "fastest")}
    for case in set(cases) - {leader}:
        ratio = ratios(replicates, leader, case).estimate(ranking_alpha(len(cases)))
        if by_latency:
            value = math.exp(levels[case] - levels[leader])
            ratio = replace(ratio.holding(Estimate(value)), value=value)
        ranking[case] = Relative(ratio.value, ratio.low, ratio.high, ranking_verdict(ratio))
    return ranking


def in_proportion(row: Result, leader: Result, ratio: float) -> Result:
    """With a typical latency of `ratio` times the leader's, so that a table agrees with itself.

    Two latencies may come from different moments, whereas a ratio's sides met the same machine.
    The interval grows to hold the row's own.
    """
    own, anchor = row.latency_ms, leader.latency_ms.typical
    if row is leader or not own.typical or not anchor:
        return row
    typical = anchor * ratio
    figures = replace(own, typical=typical)
    if own.low and own.high:
        spread = max(own.high / typical, typical / own.low)
        figures = replace(figures, low=typical / spread, high=typical * spread)
    return replace(
        row, latency_ms=figures, gflops=row.gflops and row.gflops * own.typical / typical
    )
