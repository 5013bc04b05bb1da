"""Starts a group's processes, has them take turns, and records the outcome."""

from __future__ import annotations

import functools
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from inferdyno.host.workers import WorkerError
from inferdyno.runner.paced_turns import take_paced_turns
from inferdyno.runner.pool import WorkerPool
from inferdyno.runner.token_turns import take_server_turns, take_token_turns
from inferdyno.runner.turns import CaseState, take_turns
from inferdyno.spec.events import Failed, ProcessTimes, Timed, is_quiet
from inferdyno.spec.messages import SaveTimes
from inferdyno.spec.plan import Failure, Method
from inferdyno.spec.workload import Feed
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

_MEMORY_SHARE = 0.8
_HOPELESS_AFTER = 2
_START_UP_SHARE = 0.25


def _most_bytes(journal: Journal, case: int) -> float:
    """An upper bound, as if each request had an instance of the model."""
    peak_mib = journal.inspected[case].memory_mib.peak
    one = peak_mib * 2**20 if peak_mib else 2 * (journal.plan.workload_of(case).bytes_moved or 0)
    streams = journal.plan.workload_of(case).generation is not None  # They hold no model.
    return one * (1 if streams else journal.plan.cases[case].target.concurrency)


def _fit_together(journal: Journal, group: int, cases: Sequence[int]) -> bool:
    if any(not timed.interleaved for timed in journal.timed[group]):
        return False
    needed = sum(_most_bytes(journal, index) for index in cases)
    return len(cases) == 1 or needed < _MEMORY_SHARE * psutil.virtual_memory().available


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
    cases: Sequence[int], group: int, pool: WorkerPool, journal: Journal
) -> tuple[list[CaseState], dict[int, Failure]]:
    """Load side by side; or for a cold start, one after another."""
    cold = len(journal.timed[group]) < journal.plan.method.cold_starts
    forked = not cold and pool.can_fork(cases)
    states, failures = [], {}
    for case in cases:
        began_ns = time.perf_counter_ns()
        try:
            handle = pool.load(case, forked=forked)
        except WorkerError as error:
            failures[case] = error.failure
            continue
        warm_up, requests = journal.inspected[case].warm_up, journal.plan.workload_of(case).requests
        states.append(CaseState(handle, warm_up, _rotation(journal, case), requests))
        if cold:
            states[-1].attempt(lambda state: state.handle.await_load())
            states[-1].import_ns = max(0, time.perf_counter_ns() - began_ns - handle.load_ns)
    for state in () if cold else states:
        state.attempt(lambda state: state.handle.await_load())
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
    journal, started = writer.journal, time.monotonic()
    states, failures = _start(cases, group, pool, journal)
    if loaded := [state for state in states if state.failure is None]:
        method, patience_s = _method(journal, group), _patience_s(journal, group)
        # However small the cap, a slow start is not paid for the sake of a single call.
        now = time.monotonic()
        deadline = max(deadline, now + _START_UP_SHARE * (now - started))
        # A lone case may stay awake, and a spare is of no use as a sweep's, a fork or a cold start.
        cold = len(journal.timed[group]) + 1 < method.cold_starts
        useless = len(loaded) == 1 or method.shared_workers or pool.can_fork(cases) or cold
        spares = 0 if useless else to_come
        meanwhile = functools.partial(pool.start_spares, [p.handle.case for p in loaded], spares)
        generation = journal.plan.workload_of(cases[0]).generation
        if generation and generation.served:
            take_server_turns(loaded, generation, rng, deadline)
        elif generation:
            take_token_turns(loaded, generation, method, rng, patience_s, deadline)
        elif rates_hz:
            take_paced_turns(loaded, rates_hz, method, rng, deadline)
        else:
            take_turns(
                loaded,
                method,
                rng,
                patience_s=patience_s,
                deadline=deadline,
                meanwhile=meanwhile,
                start_s=now - started,
                speed_probe=pool.speed_probe,
            )

    measured = []
    for state in states:
        handle = state.handle
        array = f"case-{handle.case}-group-{group}-process-{len(journal.timed[group])}.npy"
        try:
            if state.failure is not None:
                raise WorkerError(state.failure)
            peak_mib = handle.ask(SaveTimes(str(writer.arrays / array)))
        except WorkerError as error:
            failures[handle.case] = error.failure
            pool.dismiss(handle)
        else:
            times = ProcessTimes(handle.case, array, handle.load_ns, tuple(state.slices))
            times = replace(times, prompts=tuple(state.prompts), replies=tuple(state.replies))
            if state.import_ns is not None:
                times = replace(times, import_ns=state.import_ns, peak_mib=peak_mib)
            measured.append(times)
            pool.release(handle)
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

    interleaved = _fit_together(journal, group, cases)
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
