"""Starts a group's processes, has them take turns, and records the outcome."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from inferdyno.host.usage import available_bytes
from inferdyno.host.workers import WorkerError
from inferdyno.runner.pool import WorkerPool
from inferdyno.runner.rounds import Rounds, take_rounds
from inferdyno.runner.turns import CaseState
from inferdyno.spec.events import Failed, ProcessTimes, Timed, is_quiet
from inferdyno.spec.messages import SaveTimes
from inferdyno.spec.plan import Failure, Method
from inferdyno.spec.workload import Feed
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

_MEMORY_SHARE = 0.8
_HOPELESS_AFTER = 2


def _most_bytes(journal: Journal, case: int) -> float:
    """An upper bound, as if each request had an instance of the model."""
    peak_mib = journal.inspected[case].memory_mib.peak
    one = peak_mib * 2**20 if peak_mib else 2 * (journal.plan.workload_of(case).bytes_moved or 0)
    streams = journal.plan.workload_of(case).generation is not None  # They hold no model.
    return one * (1 if streams else journal.plan.cases[case].target.concurrency)


def _fit_together(journal: Journal, group: int, cases: Sequence[int], pool: WorkerPool) -> bool:
    if any(not t.interleaved for t in journal.timed[group]) or not pool.can_share_device(cases):
        return False
    needed = sum(_most_bytes(journal, index) for index in cases)
    return len(cases) == 1 or needed < _MEMORY_SHARE * pool.site.call(available_bytes)


def _patience_s(journal: Journal, group: int) -> float:
    """Waiting for quiet is given up while the latest replicates have found next to none."""
    latest = journal.timed[group][-_HOPELESS_AFTER:]
    slices = [piece for timed in latest for times in timed.processes for piece in times.slices]
    quiet = sum(is_quiet(piece.lost_share) for piece in slices)
    hopeless = len(latest) == _HOPELESS_AFTER and quiet < 0.1 * len(slices)
    return 0 if hopeless else journal.plan.method.patience_s


def _method(journal: Journal, group: int) -> Method:
    """A fixed number of timed calls is shared among the replicates."""
    method, goal, done = journal.plan.method_of(group), journal.plan.goal, len(journal.timed[group])
    if method.timed_calls is not None:
        share = range(done, method.timed_calls, goal.min_processes)
        return replace(method, timed_calls=len(share))
    return method


def _rotation(journal: Journal, case: int) -> list[Feed]:
    return [
        replace(feed, input_files=tuple(str(journal.path / name) for name in feed.input_files))
        for feed in journal.plan.workload_of(case).rotation
    ]


def _start(
    cases: Sequence[int], pool: WorkerPool, journal: Journal, cold: bool
) -> tuple[list[CaseState], dict[int, Failure]]:
    """Begin to load side by side; or for a cold start, load one after another."""
    forked = not cold and pool.can_fork(cases)
    states, failures = [], {}
    for case in cases:
        try:
            handle = pool.load(case, forked=forked)
        except WorkerError as error:
            failures[case] = error.failure
            continue
        warm_up, requests = journal.inspected[case].warm_up, journal.plan.workload_of(case).requests
        states.append(CaseState(handle, warm_up, _rotation(journal, case), requests))
        if cold:
            states[-1].attempt(lambda state: state.handle.await_load())
    return states, failures


def _measure_together(
    cases: Sequence[int],
    group: int,
    pool: WorkerPool,
    writer: RunWriter,
    rng: random.Random,
    deadline: float,
    rates_hz: Mapping[int, float],
    to_come: int = 0,
) -> tuple[list[ProcessTimes], dict[int, Failure]]:
    journal, method = writer.journal, _method(writer.journal, group)
    done, allowed_s = len(journal.timed[group]), deadline - time.monotonic()
    started, cold = pool.site.keep(time.monotonic), done < method.cold_starts
    states, failures = _start(cases, pool, journal, cold)

    def meanwhile() -> None:
        loaded = [state.handle.case for state in states if state.failure is None]
        # A lone case may stay awake, and a spare is of no use as a sweep's, a fork or a cold start.
        useless = len(loaded) == 1 or method.shared_workers or pool.can_fork(cases)
        pool.start_spares(loaded, 0 if useless or done + 1 < method.cold_starts else to_come)

    generation, patience_s = (
        journal.plan.workload_of(cases[0]).generation,
        _patience_s(journal, group),
    )
    timing = (patience_s, started, allowed_s, cold)
    rounds = Rounds(method, generation, rates_hz, rng, *timing, pool.speed_probe, meanwhile)
    arrays = [f"case-{state.handle.case}-group-{group}-process-{done}.npy" for state in states]
    saves = [SaveTimes(str(writer.arrays / array)) for array in arrays]
    outcomes = pool.site.call(take_rounds, states, rounds, saves)

    measured = []
    for state, array, outcome in zip(states, arrays, outcomes, strict=True):
        if isinstance(outcome, Failure):
            failures[state.handle.case] = outcome
            pool.dismiss(state.handle)
        else:
            measured.append(replace(outcome, array=array))
            pool.release(state.handle)
    return measured, failures


def _lacked_memory(failure: Failure) -> bool:
    """Device memory cannot be read ahead, but every vendor's error names it or an allocation."""
    return any(word in failure.reason.lower() for word in ("memory", "alloc"))


def measure_replicate(
    group: int,
    cases: Sequence[int],
    pool: WorkerPool,
    writer: RunWriter,
    deadline: float,
    to_come: int,
    rates_hz: Mapping[int, float],
) -> None:
    """Measure one more process of each of these cases of a group, stopping short at `deadline`.

    While the machine is disturbed, workers are started for the `to_come` replicates after this one.
    With `rates_hz`, each case is paced at its own rate.
    """
    journal, started = writer.journal, time.monotonic()
    rng = random.Random(f"{journal.plan.seed} {group} {len(journal.timed[group])}")
    cases = list(cases)
    rng.shuffle(cases)

    interleaved = _fit_together(journal, group, cases, pool)
    if interleaved:
        measured, failures = _measure_together(
            cases, group, pool, writer, rng, deadline, rates_hz, to_come
        )
        interleaved = len(cases) == 1 or not any(map(_lacked_memory, failures.values()))
    if not interleaved:
        measured, failures = [], {}
        for case in cases:
            times, failed = _measure_together([case], group, pool, writer, rng, deadline, rates_hz)
            measured += times
            failures |= failed

    for case, failure in failures.items():
        writer.append(Failed(case, failure))
    if measured:
        elapsed_s = round(time.monotonic() - started, 3)
        writer.append(Timed(group, interleaved, elapsed_s, tuple(measured)))
