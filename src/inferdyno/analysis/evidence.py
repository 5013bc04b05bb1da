"""From slices to one value for each process, which is the unit of evidence."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.intervals import MIN_PROCESSES, Estimate, estimate
from inferdyno.spec.events import BUSY_HOST_ROUNDS, ProcessTimes, Slice, Timed, is_quiet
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
    busy_host: dict[int, set[int]] = field(default_factory=dict)
    """The rounds in which another guest of the host slowed a CPU beside each case's slice."""
    of_a_set: bool = False
    """Rounds served different requests, so slices are averaged: a median would miss long ones."""
    trim: float = 0


@dataclass(frozen=True)
class Sample:
    """One logarithm for each process that counts."""

    logs: tuple[float, ...]
    disturbed: bool
    """Too few processes found quiet, so every slice of every process is in it."""
    cross_check: tuple[float, ...] = ()
    """For a disturbed ratio, that of the fastest calls: preemption hits longer calls harder."""
    busy_host: bool = False
    """For latencies: too few processes found the host calm, so its other guests are in it."""
    of_typical_calls: bool = True
    """Otherwise, as for a mean, the fastest calls are no second reading of the value."""
    trim: float = 0

    def estimate(self, alpha: float) -> Estimate:
        """With an interval that misses at this rate.

        It covers a cross-check too, and of two readings the value is the one nearer 1.
        """
        own = estimate(self.logs, alpha, self.trim)
        if not self.cross_check:
            return own
        other = estimate(self.cross_check, alpha, self.trim)
        nearer = abs(math.log(other.value)) < abs(math.log(own.value))
        value = other.value if nearer and self.of_typical_calls else own.value
        return replace(own.holding(other), value=value)


def _common_rounds(replicate: Replicate, cases: Sequence[int], quiet_only: bool) -> set[int]:
    """Rounds that were quiet for the whole group, or failing that for these cases; none if few."""
    rounds = set.intersection(*(set(replicate.slices[case]) for case in cases))
    if not quiet_only:
        return rounds
    needed = max(min(4, math.ceil(len(rounds) / 2)), 0.1 * len(rounds))
    groups = (list(replicate.quiet), cases) if replicate.interleaved else (cases,)
    found = (rounds.intersection(*(replicate.quiet[case] for case in group)) for group in groups)
    return next((quiet for quiet in found if len(quiet) >= needed), set())


def _enough(found: int, present: int) -> bool:
    return found >= max(min(MIN_PROCESSES, present), present / 5)


def counted_rounds(
    replicates: Sequence[Replicate], cases: Sequence[int]
) -> tuple[dict[int, dict[int, set[int]]], bool]:
    """The rounds that count, by replicate and then by case, and whether they are disturbed.

    They are chosen by the evidence of disturbance alone, never by their timings.
    """
    present = {n: one for n, one in enumerate(replicates) if one.slices.keys() >= set(cases)}

    def rounds(one: Replicate, quiet_only: bool) -> dict[int, set[int]]:
        if one.interleaved:
            return dict.fromkeys(cases, _common_rounds(one, cases, quiet_only))
        return {case: _common_rounds(one, [case], quiet_only) for case in cases}

    def chosen(quiet_only: bool) -> dict[int, dict[int, set[int]]]:
        every = {number: rounds(one, quiet_only) for number, one in present.items()}
        return {number: own for number, own in every.items() if all(own.values())}

    quiet = chosen(True)
    return (quiet, False) if _enough(len(quiet), len(present)) else (chosen(False), True)


def _level(replicate: Replicate, case: int, rounds: Iterable[int]) -> float:
    logs = [replicate.slices[case][number] for number in rounds]
    if replicate.of_a_set:
        return math.log(statistics.fmean(map(math.exp, logs)))
    return statistics.median(logs)


def latencies(replicates: Sequence[Replicate], case: int) -> Sample:
    """Each process's median undisturbed slice, on a calm host if enough of them found one."""
    counted, disturbed = counted_rounds(replicates, [case])
    quiet = {n: rounds[case] for n, rounds in counted.items()}
    calm = {n: rounds - replicates[n].busy_host.get(case, set()) for n, rounds in quiet.items()}
    calm = {n: rounds for n, rounds in calm.items() if len(rounds) >= min(2, len(quiet[n]) / 2)}
    busy_host = not _enough(len(calm), len(quiet))
    chosen = quiet if disturbed or busy_host else calm
    logs = tuple(_level(replicates[n], case, rounds) for n, rounds in chosen.items())
    if logs and replicates[0].of_a_set:
        # The delta method: a mean of logarithms plays down the processes with long requests.
        mean = statistics.fmean(map(math.exp, logs))
        logs = tuple(math.log(mean) + math.exp(value) / mean - 1 for value in logs)
    return Sample(logs, disturbed, busy_host=busy_host)


def is_overloaded(replicates: Sequence[Replicate], case: int) -> bool:
    """Whether paced requests arrive faster than it serves them."""
    own = [item.utilisations[case] for item in replicates if case in item.utilisations]
    return bool(own) and statistics.median(own) >= 1


def _paired(replicate: Replicate, base: int, candidate: int, rounds: dict[int, set[int]]) -> float:
    """A busy host slows both sides of a round, so it only lowers that round's weight."""
    if not replicate.interleaved:
        below, above = (_level(replicate, case, rounds[case]) for case in (base, candidate))
        return above - below
    busy = set().union(*(replicate.busy_host.get(case, ()) for case in (base, candidate)))
    weighted = [n for n in rounds[base] for _ in range(1 if n in busy else BUSY_HOST_ROUNDS)]
    if replicate.of_a_set:
        return _level(replicate, candidate, weighted) - _level(replicate, base, weighted)
    bases, candidates = replicate.slices[base], replicate.slices[candidate]
    return statistics.median(candidates[n] - bases[n] for n in weighted)


def ratios(replicates: Sequence[Replicate], base: int, candidate: int) -> Sample:
    """Each pair of processes' median ratio within a round, in which both met the same machine.

    An overloaded queue's latency shows only how long it ran, so service times are compared then.
    """
    if is_overloaded(replicates, base) or is_overloaded(replicates, candidate):
        shares = (r.utilisations for r in replicates if {base, candidate} <= set(r.utilisations))
        return Sample(tuple(math.log(s[candidate] / s[base]) for s in shares), disturbed=False)
    counted, disturbed = counted_rounds(replicates, [base, candidate])
    logs = (_paired(replicates[n], base, candidate, rounds) for n, rounds in counted.items())
    pairs = (r.fastest_calls for r in replicates if {base, candidate} <= set(r.fastest_calls))
    fastest = tuple(calls[candidate] - calls[base] for calls in pairs) if disturbed else ()
    of_calls = not any(replicate.of_a_set for replicate in replicates)
    trim = replicates[0].trim if replicates else 0
    return Sample(tuple(logs), disturbed, fastest, of_typical_calls=of_calls, trim=trim)


def drifts(replicates: Sequence[Replicate], case: int) -> tuple[float, ...]:
    """The logarithm of each process's last third of slices over its first third."""
    ordered = {n: sorted(own[case]) for n, own in counted_rounds(replicates, [case])[0].items()}
    return tuple(
        _level(replicates[n], case, rounds[-third:]) - _level(replicates[n], case, rounds[:third])
        for n, rounds in ordered.items()
        if (third := (len(rounds) + 1) // 3)
    )


class Evidence:
    """A journal's replicates, each read once although the journal grows."""

    def __init__(self, journal: Journal, *, of_prompts: bool = False) -> None:
        self.journal, self._of_prompts = journal, of_prompts
        self._replicates: dict[int, list[Replicate]] = {}

    @functools.cached_property
    def first_tokens(self) -> Evidence:
        """For language models: that on the time to the first token, not on each later one's."""
        return Evidence(self.journal, of_prompts=True)

    def _sliced(self, timed: Timed) -> list[ProcessTimes]:
        own = (replace(t, slices=t.prompts) if self._of_prompts else t for t in timed.processes)
        return [times for times in own if times.slices]

    def replicates(self, group: int) -> list[Replicate]:
        """All that the group has so far."""
        known = self._replicates.setdefault(group, [])
        known += map(self._read, self.journal.timed[group][len(known) :])
        return known

    def processes(self, group: int, case: int) -> list[ProcessTimes]:
        """The raw records of one case."""
        every = (times for timed in self.journal.timed[group] for times in self._sliced(timed))
        return [times for times in every if times.case == case]

    def timed_calls_ms(self, times: ProcessTimes) -> list[NDArray[np.float64]]:
        """One array for each slice, with warm-ups left out."""
        # A clock's tick may be longer than a call, and a zero has no logarithm.
        calls = np.maximum(self.journal.array(times.array), 1) / 1e6
        return [calls[piece.start : piece.start + piece.calls] for piece in times.slices]

    def _typical_ms(self, case: int, piece: Slice, calls: NDArray[np.float64]) -> float:
        """The median; the mean for a set; or with several in flight, the mean by Little's law.

        Where they outnumber the CPUs, most finish at once and a few wait for very long. A median
        would put such an engine ahead of one that serves as many from a fair queue.
        """
        requests = self.journal.plan.cases[case].target.concurrency
        if requests > 1 and piece.served and piece.served.utilisation is None:
            return 1000 * requests / piece.served.per_second
        return float(calls.mean() if self._is_averaged(case) else np.median(calls))

    def _is_averaged(self, case: int) -> bool:
        plan = self.journal.plan
        workload = plan.workload_of(case)
        of_tokens = workload.generation and not (workload.generation.served or self._of_prompts)
        return bool(workload.requests or (plan.method.averages and of_tokens))

    def _read(self, timed: Timed) -> Replicate:
        of_a_set = any(self._is_averaged(times.case) for times in timed.processes)
        trim = self.journal.plan.method.trim
        replicate = Replicate({}, {}, timed.interleaved, of_a_set=of_a_set, trim=trim)
        for times in self._sliced(timed):
            case = times.case
            pairs = list(zip(times.slices, self.timed_calls_ms(times), strict=True))
            replicate.slices[case] = {
                piece.round: math.log(self._typical_ms(case, piece, calls))
                for piece, calls in pairs
            }
            replicate.quiet[case] = {s.round for s in times.slices if is_quiet(s.lost_share)}
            replicate.busy_host[case] = {s.round for s in times.slices if s.host_share}
            replicate.fastest_calls[case] = math.log(min(calls.min() for _, calls in pairs))
            if paced := [u for s in times.slices if s.served and (u := s.served.utilisation)]:
                replicate.utilisations[case] = statistics.median(paced)
        return replicate
