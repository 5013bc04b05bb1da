"""The candidate over the base on each metric that can be gated, and the verdict on them all."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.cold_start import cold_parts_ms
from inferdyno.analysis.evidence import Evidence, Sample, counted_rounds, is_overloaded, ratios
from inferdyno.analysis.latency import percentile
from inferdyno.spec.events import ProcessTimes
from inferdyno.spec.results import Change, MetricName, Verdict

Calls = NDArray[np.float64]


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


def _means(evidence: Evidence, group: int) -> list[float]:
    """Values that average to the log ratio of the plain means, and spread as it does.

    This is the delta method. Each pair's own logarithm would play down a rare, long call.
    """
    pairs = _counted_calls(evidence, group)
    bases, candidates = np.array([[calls.mean() for calls in pair] for pair in pairs]).T
    ratio = candidates.mean() / bases.mean()
    return list(math.log(ratio) + candidates / candidates.mean() - bases / bases.mean())


def _tails(evidence: Evidence, group: int, percent: int) -> list[float]:
    """Processes are pooled, in their order, into batches that have enough calls for it."""
    logs, batch = [], [np.empty(0), np.empty(0)]
    for pair in _counted_calls(evidence, group):
        batch = [np.concatenate(both) for both in zip(batch, pair, strict=True)]
        base, candidate = (percentile(calls, percent) for calls in batch)
        if base and candidate:
            logs.append(math.log(candidate / base))
            batch = [np.empty(0), np.empty(0)]
    return logs


def _of_new_processes(evidence: Evidence, group: int, metric: MetricName) -> list[float]:
    def read(times: ProcessTimes) -> float | None:
        return times.peak_mib if metric == "memory" else sum(cold_parts_ms(evidence, times) or ())

    readings = (map(read, pair) for _, pair in _pairs(evidence, group))
    return [math.log(candidate / base) for base, candidate in readings if base and candidate]


def sample_of(evidence: Evidence, group: int, metric: MetricName) -> Sample:
    """It has no values where the metric was not measured."""
    if metric in ("cold-start", "memory"):
        return Sample(tuple(_of_new_processes(evidence, group, metric)), disturbed=False)
    replicates, sides = evidence.replicates(group), evidence.journal.plan.groups[group]
    typical = ratios(replicates, *sides)
    if metric == "typical" or any(is_overloaded(replicates, case) for case in sides):
        return typical
    logs = _means(evidence, group) if metric == "mean" else _tails(evidence, group, int(metric[1:]))
    return replace(typical, logs=tuple(logs), of_typical_calls=False)


def overall(changes: Mapping[MetricName, Change]) -> tuple[Verdict, MetricName]:
    """The verdict, and the metric that decided it.

    Any metric can fail a change. The first must be decided, and the others only no worse.
    """

    def urgency(name: MetricName) -> int:
        change = changes[name]
        no_worse = change.high is not None and change.high < 1 + change.margin / 100
        if change.verdict == "undecided" and no_worse and name != next(iter(changes)):
            return 4
        return ("slower", "undecided", "faster", "equivalent").index(change.verdict)

    name = min(changes, key=urgency)
    return changes[name].verdict, name
