"""From slices to one value for each process, which is the unit of evidence."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.intervals import MIN_PROCESSES, Estimate, estimate
from inferdyno.spec.events import ProcessTimes, Slice, Timed, is_quiet
from inferdyno.store.journal import Journal

_Rounds = dict[int, float]
"""The logarithm of a slice's typical call, in milliseconds, by round."""


@dataclass(frozen=True)
class Replicate:
    """The slices of each case's process, and the rounds in which each was undisturbed."""

    slices: dict[int, _Rounds]
    quiet: dict[int, set[int]]
    interleaved: bool = True
    fastest_calls: dict[int, float] = field(default_factory=dict)
    """The logarithm of each process's shortest timed call."""
    utilisations: dict[int, float] = field(default_factory=dict)
    """For paced load: the work that arrives, over what each process can do."""


@dataclass(frozen=True)
class Sample:
    """One logarithm for each process that counts."""

    logs: tuple[float, ...]
    disturbed: bool
    """Too few processes found quiet, so every slice of every process is in it."""
    cross_check: tuple[float, ...] = ()
    """For a disturbed ratio, that of the fastest calls: preemption hits longer calls harder."""

    def estimate(self, alpha: float) -> Estimate:
        """With an interval that misses at this rate."""
        return estimate(self.logs, alpha, self.cross_check)


def _quiet_rounds(replicate: Replicate, cases: Sequence[int], rounds: set[int]) -> set[int] | None:
    """Rounds that were quiet for the whole group, or failing that for these cases; None if few."""
    needed = max(min(4, math.ceil(len(rounds) / 2)), 0.1 * len(rounds))
    groups = (list(replicate.quiet), cases) if replicate.interleaved else (cases,)
    for group in groups:
        quiet = rounds.intersection(*(replicate.quiet[case] for case in group))
        if len(quiet) >= needed:
            return quiet
    return None


def _rounds(replicate: Replicate, cases: Sequence[int], quiet_only: bool) -> list[int] | None:
    rounds = set.intersection(*(set(replicate.slices[case]) for case in cases))
    chosen = _quiet_rounds(replicate, cases, rounds) if quiet_only else rounds
    return sorted(chosen) if chosen else None


def _sample(
    replicates: Sequence[Replicate],
    cases: Sequence[int],
    summarise: Callable[[Replicate, bool], float | None],
) -> Sample:
    """Processes are chosen by the evidence of disturbance alone, never by their timings."""
    present = [item for item in replicates if all(case in item.slices for case in cases)]

    def values(quiet_only: bool) -> tuple[float, ...]:
        summaries = (summarise(replicate, quiet_only) for replicate in present)
        return tuple(value for value in summaries if value is not None)

    quiet = values(True)
    if len(quiet) >= max(min(MIN_PROCESSES, len(present)), len(present) / 5):
        return Sample(quiet, disturbed=False)
    return Sample(values(False), disturbed=True)


def _level(replicate: Replicate, case: int, quiet_only: bool) -> float | None:
    rounds = _rounds(replicate, [case], quiet_only)
    return statistics.median(replicate.slices[case][n] for n in rounds) if rounds else None


def latencies(replicates: Sequence[Replicate], case: int) -> Sample:
    """Each process's median undisturbed slice."""
    return _sample(replicates, [case], lambda item, quiet_only: _level(item, case, quiet_only))


def is_overloaded(replicates: Sequence[Replicate], case: int) -> bool:
    """Whether paced requests arrive faster than it serves them."""
    own = [item.utilisations[case] for item in replicates if case in item.utilisations]
    return bool(own) and statistics.median(own) >= 1


def ratios(replicates: Sequence[Replicate], base: int, candidate: int) -> Sample:
    """Each pair of processes' median ratio within a round, in which both met the same machine.

    An overloaded queue's latency shows only how long it ran, so service times are compared then.
    """
    if is_overloaded(replicates, base) or is_overloaded(replicates, candidate):
        shares = (r.utilisations for r in replicates if {base, candidate} <= set(r.utilisations))
        return Sample(tuple(math.log(s[candidate] / s[base]) for s in shares), disturbed=False)

    def summarise(replicate: Replicate, quiet_only: bool) -> float | None:
        if not replicate.interleaved:
            below, above = (_level(replicate, case, quiet_only) for case in (base, candidate))
            return None if below is None or above is None else above - below
        rounds = _rounds(replicate, [base, candidate], quiet_only)
        bases, candidates = replicate.slices[base], replicate.slices[candidate]
        return statistics.median(candidates[n] - bases[n] for n in rounds) if rounds else None

    sample = _sample(replicates, [base, candidate], summarise)
    if not sample.disturbed:
        return sample
    pairs = (r.fastest_calls for r in replicates if {base, candidate} <= set(r.fastest_calls))
    return replace(sample, cross_check=tuple(calls[candidate] - calls[base] for calls in pairs))


def reported_ratio(
    replicates: Sequence[Replicate], base: int, candidate: int, alpha: float
) -> Estimate:
    """The paired ratio; or with no interval, the quotient of the two typical latencies.

    Only an interval would explain a ratio that disagrees with the latencies shown beside it.
    """
    paired = ratios(replicates, base, candidate).estimate(alpha)
    if paired.low is not None or any(is_overloaded(replicates, c) for c in (base, candidate)):
        return paired
    below, above = (statistics.fmean(latencies(replicates, c).logs) for c in (base, candidate))
    return Estimate(math.exp(above - below))


def drifts(replicates: Sequence[Replicate], case: int) -> Sample:
    """Each process's last third of slices over its first third."""

    def summarise(replicate: Replicate, quiet_only: bool) -> float | None:
        values = [replicate.slices[case][n] for n in _rounds(replicate, [case], quiet_only) or ()]
        third = len(values) // 3
        return (
            statistics.median(values[-third:]) - statistics.median(values[:third])
            if third
            else None
        )

    return _sample(replicates, [case], summarise)


class Evidence:
    """A journal's replicates, each read once although the journal grows."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._replicates: dict[int, list[Replicate]] = {}

    def replicates(self, group: int) -> list[Replicate]:
        """All that the group has so far."""
        known = self._replicates.setdefault(group, [])
        known += map(self._read, self.journal.timed[group][len(known) :])
        return known

    def processes(self, group: int, case: int) -> list[ProcessTimes]:
        """The raw records of one case."""
        every = (times for timed in self.journal.timed[group] for times in timed.processes)
        return [times for times in every if times.case == case]

    def timed_calls_ms(self, times: ProcessTimes) -> list[NDArray[np.float64]]:
        """One array for each slice, with warm-ups left out."""
        # A clock's tick may be longer than a call, and a zero has no logarithm.
        calls = np.maximum(self.journal.array(times.array), 1) / 1e6
        return [calls[piece.start : piece.start + piece.calls] for piece in times.slices]

    def _typical_ms(self, case: int, piece: Slice, calls: NDArray[np.float64]) -> float:
        """The median; or for requests kept in flight together, the mean by Little's law.

        Where they outnumber the CPUs, most finish at once and a few wait for very long. A median
        would put such an engine ahead of one that serves as many from a fair queue.
        """
        requests = self.journal.plan.cases[case].target.concurrency
        if requests > 1 and piece.served and piece.served.utilisation is None:
            return 1000 * requests / piece.served.per_second
        return float(np.median(calls))

    def _read(self, timed: Timed) -> Replicate:
        replicate = Replicate({}, {}, timed.interleaved)
        for times in timed.processes:
            case = times.case
            pairs = list(zip(times.slices, self.timed_calls_ms(times), strict=True))
            replicate.slices[case] = {
                piece.round: math.log(self._typical_ms(case, piece, calls))
                for piece, calls in pairs
            }
            replicate.quiet[case] = {s.round for s in times.slices if is_quiet(s.lost_share)}
            replicate.fastest_calls[case] = math.log(min(calls.min() for _, calls in pairs))
            if paced := [u for s in times.slices if s.served and (u := s.served.utilisation)]:
                replicate.utilisations[case] = statistics.median(paced)
        return replicate
