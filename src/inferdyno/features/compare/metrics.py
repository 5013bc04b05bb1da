"""The candidate over the base on each metric that can be gated, and the verdict on them all."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.cold_start import cold_parts_ms
from inferdyno.analysis.evidence import (
    Evidence,
    Sample,
    counted_rounds,
    is_overloaded,
    latencies,
    ratios,
)
from inferdyno.analysis.latency import percentile
from inferdyno.spec.events import ProcessTimes
from inferdyno.spec.results import Change, MetricName, Verdict

_OF_NEW_PROCESSES = ("cold-start", "memory")

Calls = NDArray[np.float64]
Readings = list[tuple[float, float]]
"""The base's figure and the candidate's, for each unit of evidence."""


def _pairs(evidence: Evidence, group: int) -> Iterator[tuple[int, list[ProcessTimes]]]:
    """Each replicate's number, with its base and its candidate."""
    sides = evidence.journal.plan.groups[group]
    for number, timed in enumerate(evidence.journal.timed[group]):
        by_case = {times.case: times for times in timed.processes}
        if by_case.keys() >= set(sides):
            yield number, [by_case[case] for case in sides]


def _counted_calls(evidence: Evidence, group: int) -> Iterator[list[Calls]]:
    """Each pair of processes' calls, less the rounds in which a neighbour stalled either."""
    counted, _ = counted_rounds(evidence.replicates(group), evidence.journal.plan.groups[group])

    def calls(number: int, times: ProcessTimes) -> Calls:
        slices = zip(times.slices, evidence.timed_calls_ms(times), strict=True)
        return np.concatenate([ms for s, ms in slices if s.round in counted[number][times.case]])

    for number, pair in _pairs(evidence, group):
        if number in counted:
            yield [calls(number, times) for times in pair]


def _logs_of_means(readings: Readings) -> list[float]:
    """Values that average to the log ratio of the plain means, and spread as it does.

    This is the delta method. Each pair's own logarithm would play down a rare, long call.
    """
    bases, candidates = np.array(readings).T
    ratio = candidates.mean() / bases.mean()
    return list(math.log(ratio) + candidates / candidates.mean() - bases / bases.mean())


def _tails(evidence: Evidence, group: int, percent: int) -> Readings:
    """Processes are pooled, in their order, into batches that have enough calls for it."""
    readings, batch = [], [np.empty(0), np.empty(0)]
    for pair in _counted_calls(evidence, group):
        batch = [np.concatenate(both) for both in zip(batch, pair, strict=True)]
        base, candidate = (percentile(calls, percent) for calls in batch)
        if base and candidate:
            readings.append((base, candidate))
            batch = [np.empty(0), np.empty(0)]
    return readings


def _of_new_processes(evidence: Evidence, group: int, metric: MetricName) -> Readings:
    def read(times: ProcessTimes) -> float | None:
        return times.peak_mib if metric == "memory" else sum(cold_parts_ms(evidence, times) or ())

    readings = (map(read, pair) for _, pair in _pairs(evidence, group))
    return [(base, candidate) for base, candidate in readings if base and candidate]


def _readings(evidence: Evidence, group: int, metric: MetricName) -> Readings:
    """Empty for the typical latency, whose ratio is read round by round."""
    if metric in _OF_NEW_PROCESSES:
        return _of_new_processes(evidence, group, metric)
    if metric == "first-token" or _is_read_as_typical(evidence, group, metric):
        return []
    if metric == "mean":
        return [(base.mean(), other.mean()) for base, other in _counted_calls(evidence, group)]
    return _tails(evidence, group, int(metric[1:]))


def _is_read_as_typical(evidence: Evidence, group: int, metric: MetricName) -> bool:
    replicates, sides = evidence.replicates(group), evidence.journal.plan.groups[group]
    return metric == "typical" or any(is_overloaded(replicates, case) for case in sides)


def base_figure(evidence: Evidence, group: int, metric: MetricName) -> float | None:
    """From the same evidence as the ratio, so that a table's figures agree with their change."""
    bases = [base for base, _ in _readings(evidence, group, metric)]
    if metric == "first-token":
        case = evidence.journal.plan.groups[group][0]
        bases = list(map(math.exp, latencies(evidence.first_tokens.replicates(group), case).logs))
    average = statistics.fmean if metric == "mean" else statistics.geometric_mean
    return average(bases) if bases else None


def sample_of(evidence: Evidence, group: int, metric: MetricName) -> Sample:
    """It has no values where the metric was not measured."""
    if metric == "first-token":
        return sample_of(evidence.first_tokens, group, "typical")
    readings = _readings(evidence, group, metric)
    logs = [math.log(candidate / base) for base, candidate in readings]
    if metric in _OF_NEW_PROCESSES:
        return Sample(tuple(logs), disturbed=False)
    typical = ratios(evidence.replicates(group), *evidence.journal.plan.groups[group])
    if _is_read_as_typical(evidence, group, metric):
        return typical
    logs = _logs_of_means(readings) if metric == "mean" else logs
    return replace(typical, logs=tuple(logs), of_typical_calls=False, trim=0)


def overall(changes: Mapping[MetricName, Change]) -> tuple[Verdict, MetricName]:
    """The verdict, and the metric that decided it.

    Any metric can fail a change. The first must be decided, and the others only no worse.
    """

    def urgency(name: MetricName) -> int:
        change = changes[name]
        if change.verdict == "undecided" and change.is_no_worse and name != next(iter(changes)):
            return 4
        return ("slower", "undecided", "faster", "equivalent").index(change.verdict)

    name = min(changes, key=urgency)
    return changes[name].verdict, name
