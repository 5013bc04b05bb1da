"""The profiled pass. Cases take turns, one running at a time, so that all meet the same machine."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import psutil

from inferdyno.host.workers import WorkerError, conformed
from inferdyno.runner.hooks import PassContext
from inferdyno.runner.pool import WorkerHandle
from inferdyno.spec.events import is_quiet
from inferdyno.spec.layers import NODES_FILE, Burst, Profiled, SourceNode
from inferdyno.spec.messages import FinishProfile, ProfileBurst, StartProfile
from inferdyno.spec.plan import Progress
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

GRAPHS = "graphs"
_MOST_TOGETHER = 8
_MEMORY_SHARE = 0.4
"""Of what is available. A profiler may load the model a second time."""
_QUIET_BURSTS, _MOST_BURSTS, _FEWEST_BURSTS = 8, 20, 3
_CASE_S = 3.0
"""A slow case makes do with the bursts that fit in this time."""
# Few calls are needed, and some profilers lose precision as calls add up.
_WARM_UP_CALLS = range(3, 21)
_WARM_UP_NS, _REWARM_CALLS = 10**9, 3
_BURST_CALLS, _BURST_NS = 4, 30 * 10**6
_MOST_EVENTS = 100_000
"""Kernels times calls. A profiler may keep a few kilobytes for each until the end."""


@dataclass
class _CaseState:
    handle: WorkerHandle
    call_s: float
    most_calls: int
    bursts: list[Burst] = field(default_factory=list)

    def has_room(self) -> bool:
        return all(burst.start + burst.calls < self.most_calls for burst in self.bursts)

    def wants_more(self) -> bool:
        quiet = sum(is_quiet(burst.lost_share) for burst in self.bursts)
        spent_s = self.call_s * sum(burst.calls for burst in self.bursts)
        enough = quiet >= _QUIET_BURSTS or len(self.bursts) >= _MOST_BURSTS or spent_s > _CASE_S
        return len(self.bursts) < _FEWEST_BURSTS or (self.has_room() and not enough)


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
        for cases in _batches(journal, group):
            with tempfile.TemporaryDirectory(
                dir=work.writer.scratch, ignore_cleanup_errors=True
            ) as scratch:
                _profile_together(work, cases, scratch)


def _batches(journal: Journal, cases: Sequence[int]) -> Iterator[list[int]]:
    """As many as fit in memory together. A device that could not hold two gets one at a time."""
    apart = any(not timed.interleaved for group in journal.timed.values() for timed in group)
    room_mib = _MEMORY_SHARE * psutil.virtual_memory().available / 2**20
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
    plan, states = work.writer.journal.plan, dict[int, _CaseState]()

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
            states[case] = _CaseState(work.pool.load(case), seen.warm_up.call_ns / 1e9, most_calls)
            _start(work, states[case], tempfile.mkdtemp(dir=scratch))
    while any(state.wants_more() for state in states.values()):
        for case, state in list(states.items()):
            # A quick case goes on for as long as the others, unless they are much slower.
            if state.wants_more() or (state.has_room() and state.call_s * _MOST_BURSTS < _CASE_S):
                with recording_failure(case):
                    state.bursts.append(_burst(work, state))
    for case, state in list(states.items()):
        with recording_failure(case):
            work.writer.append(_finish(work, state, cases))
            work.pool.dismiss(state.handle)


def _start(work: PassContext, state: _CaseState, scratch: str) -> None:
    handle = state.handle
    handle.await_load()
    handle.ask(StartProfile(scratch))
    needed = work.writer.journal.inspected[handle.case].warm_up.calls
    calls = min(max(min(needed, state.most_calls // 4), _WARM_UP_CALLS[0]), _WARM_UP_CALLS[-1])
    # The first call may compile for longer than the whole budget.
    handle.ask(ProfileBurst(1, 1))
    handle.ask(ProfileBurst(calls - 1, _WARM_UP_NS))


def _burst(work: PassContext, state: _CaseState) -> Burst:
    probe, rewarm_s = work.pool.speed_probe, work.writer.journal.plan.method.rewarm_s
    before = probe.lost_share() if probe else 0
    warm_calls = _REWARM_CALLS if state.call_s < 0.1 else 0
    burst = state.handle.ask(ProfileBurst(warm_calls, int(rewarm_s * 1e9), _BURST_CALLS, _BURST_NS))
    shared = max(before, probe.lost_share()) if probe else 0
    return replace(burst, lost_share=max(burst.lost_share or 0, shared)) if shared else burst


def listed_nodes(writer: RunWriter, workload: int) -> tuple[SourceNode, ...]:
    """Those of a workload's source, as planning saved them."""
    nodes = writer.scratch / NODES_FILE.format(workload=workload)
    listed = nodes.read_bytes() if nodes.exists() else b"[]"
    return msgspec.json.decode(listed, type=tuple[SourceNode, ...])


def _finish(work: PassContext, state: _CaseState, together: Sequence[int]) -> Profiled:
    writer, index = work.writer, state.handle.case
    case, array = writer.journal.plan.cases[index], f"case-{index}-profile.npy"
    (writer.path / GRAPHS).mkdir(exist_ok=True)
    graph = writer.path / GRAPHS / f"case-{index}-{case.target.engine}"
    seen = state.handle.ask(FinishProfile(index, str(writer.arrays / array), str(graph)))
    source, bursts = listed_nodes(writer, case.workload), tuple(state.bursts)
    seen = replace(seen, source=source, array=array, bursts=bursts, together=tuple(together))
    return conformed(seen, Profiled)
