"""The pass in which each case runs flat out in one fresh process."""

from __future__ import annotations

import contextlib
import math
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.features.sustain.trends import ends_slower
from inferdyno.host.usage import available_bytes
from inferdyno.host.workers import WorkerError
from inferdyno.models.array_files import free_memory_bytes
from inferdyno.runner.dealing import calls_within
from inferdyno.runner.enduring import endure, in_turn
from inferdyno.runner.estimate import call_and_load_s
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.hooks import Outputs, PassContext
from inferdyno.spec.events import Failed
from inferdyno.spec.load import Load
from inferdyno.spec.messages import (
    Endure,
    ReadResident,
    SaveOutputs,
    ServeSlice,
    TimeRequests,
    TimeSlice,
    Turn,
)
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.sustain import Endured, Moment
from inferdyno.store.journal import Journal

_SLICE_S = 0.05
"""Short enough to fall between a neighbour's bursts."""
_LEAST_SLICES = 100
_SHAPES_S = 15.0
_SLICE_CALLS = 10_000
_CHECKS = 10
_CHECK_EVERY_S = 5.0
_TRIAL_CALLS = (4, 32)
_TRIAL_S = 0.5
_SECOND_LOOKS = 6
_ROUNDS = (4, 12)
_ROUNDS_S = 2.0
_ROUND_SHARE = 0.2
"""Of a slice, so that the fresh process does not age as it is compared."""
_MEMORY_SHARE = 0.5


class _OutputWatch:
    """Holds a process to its own first outputs. If they vary from the start, only NaN is wrong."""

    def __init__(self, work: PassContext, handle: WorkerHandle) -> None:
        self._policy, self._handle = work.policy, handle
        first, self._varied, self._latest = (
            work.writer.scratch / f"sustained-{name}.npz" for name in ("first", "varied", "latest")
        )
        self._early = (first, first)
        self._fault: str | None = None
        self._comparable = True
        self.calls = 0

    def learn(self) -> None:
        """Make the process's first calls."""
        first, (least, most) = self._early[0], _TRIAL_CALLS
        self._latest.unlink(missing_ok=True)
        self._handle.ask(SaveOutputs(str(first)), stay_awake=True)
        self.calls, until = 1, time.monotonic() + _TRIAL_S
        while self.calls < least or (self.calls < most and time.monotonic() < until):
            if self._call():
                self._early, self._fault = (first, self._latest.replace(self._varied)), None
                self._comparable = self._judge(self._early) is None
                return

    def _judge(self, outputs: Outputs) -> str | None:
        check = self._policy.check(self._handle.case, outputs, self._handle.case, self._early)
        if check.passed is not False:
            return None
        return str(check.reason).replace("the reference", "the first call")

    def _call(self) -> str | None:
        """What is wrong with one more call's outputs. Only those that changed are saved."""
        latest = self._latest
        latest.unlink(missing_ok=True)
        self._handle.ask(SaveOutputs(str(latest)), stay_awake=True)
        self.calls += 1
        if latest.exists():
            self._fault = self._judge((latest, latest))
        return self._fault

    def fault(self) -> str | None:
        """What is wrong now. It must recur, since a model that samples may seldom vary."""
        if not self._comparable or (fault := self._call()) is None:
            return None
        again = sum(self._call() is not None for _ in range(_SECOND_LOOKS))
        return fault if 2 * again >= _SECOND_LOOKS else None


def _slice_request(journal: Journal, case: int, slice_s: float, first: int = 0) -> Endure:
    """With the case's requests in flight or its shapes in turn, and never paced.

    A set of requests is served from `first` on.
    """
    budget_ns = int(1e9 * slice_s)
    rotation = [
        replace(feed, input_files=tuple(str(journal.path / name) for name in feed.input_files))
        for feed in journal.plan.workload_of(case).rotation
    ]
    calls = calls_within(slice_s, journal.inspected[case].warm_up)
    if rotation or journal.plan.cases[case].target.concurrency > 1:
        return Endure(ServeSlice(Load(), rotation, 0, budget_ns, 0, first, calls))
    if journal.plan.workload_of(case).requests:
        return Endure(TimeRequests(first, calls, warm=False))
    return Endure(TimeSlice(0, _SLICE_CALLS, budget_ns))


class _LongUse:
    """One case's readings, which outlast a failure of its process."""

    def __init__(self, work: PassContext, case: int, seconds: float, later_s: float) -> None:
        self._work, self._journal, self._case = work, work.writer.journal, case
        self._seconds, self._later_s = seconds, later_s
        self._slice_s = min(_SLICE_S, seconds / _LEAST_SLICES)
        self._readings = array("d")
        self._calls = 0
        self._event = Endured(case, f"case-{case}-sustained.npy")

    def _moments(self) -> NDArray[np.float64]:
        return np.array(self._readings).reshape(-1, len(Moment._fields))

    def _report(self, elapsed_s: float) -> None:
        plan = self._journal.plan
        model, engine = plan.workload_of(self._case).model, plan.cases[self._case].target.engine
        left_s = max(0, self._seconds - elapsed_s) + self._later_s
        self._work.report(Progress(f"Sustaining {model} on {engine}", left_s))

    def _warm(self, handle: WorkerHandle) -> int:
        """Returns the calls that it made."""
        wanted = max(1, self._journal.inspected[self._case].warm_up.calls)
        return handle.turn(0, wanted, self._journal.plan.method.probe_s, stay_awake=True).calls

    def _meet_shapes(self, handle: WorkerHandle) -> int:
        """What an engine keeps for each shape of a set is no leak. Returns the calls made."""
        requests, made = self._journal.plan.workload_of(self._case).requests, 0
        until = time.monotonic() + max(self._seconds, _SHAPES_S)
        while requests and requests.varies and made < requests.count and time.monotonic() < until:
            request = _slice_request(self._journal, self._case, _SLICE_S, made)
            made += handle.ask(request, stay_awake=True).calls
        return made

    def _call_ns(self, turn: Turn) -> tuple[float, float]:
        """A call's nanoseconds, and the share lost to others or NaN."""
        requests = self._journal.plan.cases[self._case].target.concurrency
        if turn.served and requests > 1:  # They wait on one another, which hides a neighbour.
            return 1e9 * requests / turn.served.per_second, math.nan
        return max(turn.median_ns, 1), math.nan if turn.lost_share is None else turn.lost_share

    def _flat_out(self, handle: WorkerHandle) -> Failure | None:
        outputs = _OutputWatch(self._work, handle)
        outputs.learn()
        self._calls = right_at = outputs.calls
        self._calls += self._warm(handle) + self._meet_shapes(handle)
        site = handle.worker.site
        free_bytes = site.call(available_bytes) if site.address else free_memory_bytes()
        room_mib = _MEMORY_SHARE * free_bytes / 2**20
        most_mib = (handle.ask(ReadResident(), stay_awake=True) or math.inf) + room_mib
        between_checks_s, elapsed_s = min(_CHECK_EVERY_S, self._seconds / _CHECKS), 0.0
        while elapsed_s < self._seconds and not self._event.out_of_room:
            request = _slice_request(self._journal, self._case, self._slice_s, self._calls)
            stretch_s, began_s = min(between_checks_s, self._seconds - elapsed_s), elapsed_s
            slices, failure = site.call(endure, handle, request, stretch_s, most_mib)
            for gone_s, turn, mib in slices:
                self._calls, elapsed_s = self._calls + turn.calls, began_s + gone_s
                self._readings.extend(Moment(elapsed_s, self._calls, *self._call_ns(turn), mib))
                self._event = replace(self._event, out_of_room=mib > most_mib)
            if failure:
                raise WorkerError(failure)
            if fault := outputs.fault():
                when = f"after {right_at:,} to {self._calls:,} calls"
                return Failure("mismatch", f"The outputs went wrong {when}. {fault}")
            self._calls += 1
            right_at = self._calls
            self._report(elapsed_s)
        return None

    def _beside_fresh(self, handle: WorkerHandle) -> tuple[tuple[float, float], ...]:
        """A machine that has slowed slows both. Empty if there is no room for a second process."""
        request = _slice_request(self._journal, self._case, _ROUND_SHARE * self._slice_s)
        pairs: list[tuple[float, float]] = []
        handle.worker.suspend()
        with contextlib.ExitStack() as stack:
            try:
                fresh = stack.enter_context(self._work.alone(self._case))
                self._warm(fresh)
                fresh.ask(request)
            except WorkerError:
                return ()
            (least, most), until = _ROUNDS, time.monotonic() + _ROUNDS_S
            while len(pairs) < least or (len(pairs) < most and time.monotonic() < until):
                old, new = handle.worker.site.call(in_turn, [handle, fresh], request)
                pairs.append((self._call_ns(old)[0], self._call_ns(new)[0]))
        return tuple(pairs)

    def record(self) -> None:
        """Run it, and append what it showed."""
        writer = self._work.writer
        self._report(0)
        try:
            with self._work.alone(self._case) as handle:
                failure = self._flat_out(handle)
                if not (failure or self._event.out_of_room) and ends_slower(self._moments()):
                    self._event = replace(self._event, beside_fresh=self._beside_fresh(handle))
        except WorkerError as error:
            reason = f"It failed in long use, after at least {self._calls:,} calls. {error}"
            failure = replace(error.failure, reason=reason)
        np.save(writer.arrays / self._event.array, self._moments())
        # The failure goes first: a run cut off between the two must not resume with the case sound.
        if failure:
            writer.append(Failed(self._case, failure))
        writer.append(self._event)


def sustaining_s(journal: Journal) -> float:
    """About how long this pass takes, for a plan of which nothing has run."""
    plan = journal.plan
    if (seconds := plan.method.sustain) is None:
        return 0
    cases = dict.fromkeys(c for group in range(len(plan.groups)) for c in journal.remaining(group))
    costs = [call_and_load_s(journal, c) for c in cases if plan.cases[c].role == "result"]
    each_s = [seconds + load_s + _TRIAL_CALLS[0] * call_s for call_s, load_s in costs]
    return sum(each_s[:2] if plan.goal.search else each_s)


def sustain_cases(work: PassContext, wanted: Callable[[Journal], Sequence[int]]) -> None:
    """Does nothing unless the plan asks for it. Who is `wanted` may change as cases fail."""
    journal = work.writer.journal
    if (seconds := journal.plan.method.sustain) is None:
        return
    while True:
        done = {event.case for event in journal.events(Endured)}
        left = [case for case in wanted(journal) if case not in done]
        if not left:
            return
        _LongUse(work, left[0], seconds, seconds * (len(left) - 1)).record()
