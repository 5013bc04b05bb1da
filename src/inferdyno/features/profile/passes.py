"""The profiled pass. Cases take turns, one running at a time, so that all meet the same machine."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from inferdyno.host.usage import available_bytes
from inferdyno.host.workers import WorkerError, conformed
from inferdyno.runner.bursts import ProfiledCase, take_bursts
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.layers import NODES_FILE, Profiled, SourceNode
from inferdyno.spec.messages import FinishProfile, ProfileBurst, StartProfile
from inferdyno.spec.plan import Failure, Progress
from inferdyno.store.writer import RunWriter

GRAPHS = "graphs"
_MOST_TOGETHER = 8
_MEMORY_SHARE = 0.4
"""Of what is available. A profiler may load the model a second time."""
# Few calls are needed, and some profilers lose precision as calls add up.
_WARM_UP_CALLS = range(3, 21)
_WARM_UP_NS = 10**9
_MOST_EVENTS = 100_000
"""Kernels times calls. A profiler may keep a few kilobytes for each until the end."""


def profile_cases(work: PassContext) -> None:
    """Does nothing unless the plan asks for it."""
    journal = work.writer.journal
    plan = journal.plan
    if plan.method.profile == "never":
        return
    sound, done = set(journal.sound_cases()), {event.case for event in journal.events(Profiled)}
    groups = [
        [case for case in group if case in sound - done]
        for number, group in enumerate(plan.groups)
        if plan.method.profile == "always" or work.policy.is_slower(number)
    ]
    # A comparison's sides are all that need to meet; `profile` also sets models side by side.
    if plan.goal.margin is None:
        groups = [[case for group in groups for case in group]]
    for group in groups:
        for cases in _batches(work, group):
            folder = tempfile.TemporaryDirectory(
                dir=work.writer.scratch, ignore_cleanup_errors=True
            )
            with folder as scratch, work.pool.cooling.around(cases):
                _profile_together(work, cases, scratch)


def _batches(work: PassContext, cases: Sequence[int]) -> Iterator[list[int]]:
    """As many as fit in memory together. A device that could not hold two gets one at a time."""
    journal = work.writer.journal
    apart = any(not timed.interleaved for group in journal.timed.values() for timed in group)
    apart |= not work.pool.can_share_device(cases)
    room_mib = _MEMORY_SHARE * work.pool.site.call(available_bytes) / 2**20
    batch: list[int] = []
    for case in cases:
        peaks = (journal.inspected[each].memory_mib.peak or 0 for each in (*batch, case))
        if batch and (apart or len(batch) == _MOST_TOGETHER or math.fsum(peaks) > room_mib):
            yield batch
            batch = []
        batch.append(case)
    if batch:
        yield batch


def _profile_together(work: PassContext, cases: Sequence[int], scratch: str) -> None:
    plan, states = work.writer.journal.plan, dict[int, ProfiledCase]()

    @contextlib.contextmanager
    def recording_failure(case: int) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            unsupported = error.failure.status in ("unsupported", "unavailable")
            reason = error.failure.reason
            work.writer.append(Profiled(case, "unsupported" if unsupported else "failed", reason))
            if state := states.pop(case, None):
                work.pool.dismiss(state.handle)

    for case in cases:
        model = plan.workload_of(case).model
        work.report(Progress(f"Profiling {model} on {plan.cases[case].target.engine}"))
        with recording_failure(case):
            seen = work.writer.journal.inspected[case]
            most_calls = _MOST_EVENTS // (len(seen.kernels or ()) + 1)
            call_s = seen.warm_up.call_ns / 1e9
            states[case] = ProfiledCase(work.pool.load(case), call_s, most_calls)
            _start(work, states[case], tempfile.mkdtemp(dir=scratch))
    started, probe = dict(states), work.pool.speed_probe
    outcomes = work.pool.site.call(take_bursts, list(started.values()), probe, plan.method.rewarm_s)
    for (case, state), outcome in zip(started.items(), outcomes, strict=True):
        with recording_failure(case):
            if isinstance(outcome, Failure):
                raise WorkerError(outcome)
            state.bursts = outcome
            work.writer.append(_finish(work, state, cases))
            work.pool.dismiss(state.handle)


def _start(work: PassContext, state: ProfiledCase, scratch: str) -> None:
    handle = state.handle
    handle.await_load()
    handle.ask(StartProfile(scratch))
    needed = work.writer.journal.inspected[handle.case].warm_up.calls
    calls = min(max(min(needed, state.most_calls // 4), _WARM_UP_CALLS[0]), _WARM_UP_CALLS[-1])
    # The first call may compile for longer than the whole budget.
    handle.ask(ProfileBurst(1, 1))
    handle.ask(ProfileBurst(calls - 1, _WARM_UP_NS))


def listed_nodes(writer: RunWriter, workload: int) -> tuple[SourceNode, ...]:
    """Those of a workload's source, as planning saved them."""
    nodes = writer.scratch / NODES_FILE.format(workload=workload)
    listed = nodes.read_bytes() if nodes.exists() else b"[]"
    return msgspec.json.decode(listed, type=tuple[SourceNode, ...])


def _finish(work: PassContext, state: ProfiledCase, together: Sequence[int]) -> Profiled:
    writer, index = work.writer, state.handle.case
    case, array = writer.journal.plan.cases[index], f"case-{index}-profile.npy"
    (writer.path / GRAPHS).mkdir(exist_ok=True)
    graph = writer.path / GRAPHS / f"case-{index}-{case.target.engine}"
    seen = state.handle.ask(FinishProfile(index, str(writer.arrays / array), str(graph)))
    source, bursts = listed_nodes(writer, case.workload), tuple(state.bursts)
    seen = replace(seen, source=source, array=array, bursts=bursts, together=tuple(together))
    return conformed(seen, Profiled)
