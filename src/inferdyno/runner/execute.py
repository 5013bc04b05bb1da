"""Carries out what is left of a plan: each case alone, the replicates, then the other passes."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from inferdyno.runner.estimate import (
    OUT_OF_TIME,
    SEARCH_SHARE,
    Pace,
    inspection_s,
    likely_replicates,
    replicate_s,
)
from inferdyno.runner.hooks import Pass, PassContext, Policy
from inferdyno.runner.inspection import discard_outputs, inspect_case
from inferdyno.runner.paced_turns import SetsRates
from inferdyno.runner.pool import WorkerPool
from inferdyno.runner.replicate import measure_replicate
from inferdyno.spec.events import Failed, Finished
from inferdyno.spec.plan import Progress
from inferdyno.spec.words import rough_time
from inferdyno.store.writer import RunWriter

_PROBE_SHARE = 0.2
"""The most of a time cap that watching warm-up may take."""
_CAP_REPLICATES = 5
"""A time cap shortens replicates so that about this many fit."""


class _Execution:
    def __init__(
        self, writer: RunWriter, policy: Policy, report: Callable[[Progress], None], after_s: float
    ) -> None:
        """`after_s` is about how long the passes after the timing will take."""
        self._after_s, self._aside_s = after_s, 0.0
        self._writer, self._policy, self._report = writer, policy, report
        self._journal, self._plan = writer.journal, writer.journal.plan
        self._groups = range(len(self._plan.groups))
        self.started = time.monotonic()
        spent_s = sum(timed.elapsed_s for group in self._journal.timed.values() for timed in group)
        self._deadline = self.started - spent_s + (self._plan.method.time_s or math.inf)
        self._pace = Pace(self._journal)
        self._count_wanted()
        self._uninspected = [index for index in self._inspection_order() if self._is_new(index)]

    def _is_new(self, index: int) -> bool:
        return index not in self._journal.inspected and index not in self._journal.failures

    def _inspection_order(self) -> list[int]:
        """Each case after those that its outputs are checked against."""
        order: list[int | None] = []
        for group in self._plan.groups:
            order += [self._plan.cases[index].reference for index in group]
            order += group
        return [index for index in dict.fromkeys(order) if index is not None]

    def _processes_wanted(self, group: int) -> int:
        return self._policy.processes_wanted(group) if self._journal.remaining(group) else 0

    def _model(self, case: int) -> str:
        return self._plan.workload_of(case).model

    def _left_s(self, group: int, replicates: int) -> float:
        one_s = self._pace.replicate_s(group)
        if self._plan.method.time_s is not None:
            return replicates * one_s
        spent_s = sum(timed.elapsed_s for timed in self._journal.timed[group])
        allowed_s = self._plan.goal.give_up_s * len(self._journal.remaining(group)) - spent_s
        at_least = max(1, self._plan.goal.min_processes - len(self._journal.timed[group]))
        return min(replicates * one_s, max(at_least * one_s, allowed_s))

    def _announce(self, message: str) -> None:
        now = time.monotonic()
        left_s = sum(map(self._pace.inspection_s, self._uninspected))
        for group, count in self._wanted.items():
            if count and (done := len(self._journal.timed[group])) < self._plan.goal.min_processes:
                count = max(count, likely_replicates(self._journal, group) - done)
            left_s += count and self._left_s(group, count)
        left_s = min(left_s, max(0, self._deadline - now))
        overdue = self._pace.is_overdue(now - self.started - self._aside_s + left_s)
        left_s += self._after_s
        if overdue:
            news = f"This is taking longer than estimated: about {rough_time(left_s)} are left."
            self._report(Progress(news, left_s, lasting=True))
        self._report(Progress(message, left_s))

    def _search_has_a_candidate(self) -> bool:
        search, sound = self._plan.goal.search, set(self._journal.sound_cases())
        if search and search.defaults_left_out:
            sound.discard(self._plan.groups[0][0])
        return bool(search and sound)

    def _start_ahead(self, pool: WorkerPool) -> None:
        """Two workers start as quickly as one. A search may never try the second case."""
        if not self._plan.method.shared_workers and not self._plan.goal.search:
            pool.start_spares(self._uninspected[:2], 1)

    def inspect(self, pool: WorkerPool) -> None:
        method, cases = self._plan.method, self._plan.cases
        share_s = (method.time_s or math.inf) * _PROBE_SHARE / max(1, len(self._uninspected))
        searching_until = time.monotonic() + (method.time_s or math.inf) * SEARCH_SHARE
        checked_against: set[int] = set()
        while self._uninspected:
            index = self._uninspected[0]
            self._announce(f"Checking {self._model(index)} on {cases[index].target.engine}")
            late = time.monotonic() - pool.cooling.waited_s > searching_until
            # Making a recipe's file took far longer than trying it once will.
            paid_for = cases[index].target.recipe and cases[index].scored_as is None
            if (
                late
                and not paid_for
                and cases[index].role == "result"
                and self._search_has_a_candidate()
            ):
                self._writer.append(Failed(index, OUT_OF_TIME))
            elif needless := self._policy.skip(index):
                self._writer.append(Failed(index, needless))
            else:
                with self._pace.step(inspection_s(self._journal, index)):
                    self._start_ahead(pool)
                    probe_s = min(method.probe_s, share_s)
                    inspect_case(index, pool, self._writer, self._policy, probe_s)
            self._uninspected.pop(0)
            checked_against.add(index)
            needed = {n for i in self._uninspected for n in (cases[i].reference, cases[i].peer)}
            for done in checked_against - needed:
                discard_outputs(self._writer, done)
                checked_against.remove(done)
        pool.end_pass()
        self._deadline += pool.cooling.waited_s

    def before_timing(self, work: PassContext, passes: Sequence[Pass]) -> None:
        """The policy may need what they find, as a search does each candidate's accuracy."""
        started = time.monotonic()
        for one in passes:
            one.run(work)
        self._aside_s = time.monotonic() - started
        self._deadline += self._aside_s
        self._count_wanted()

    def _count_wanted(self) -> None:
        self._wanted = {group: self._processes_wanted(group) for group in self._groups}

    def _has_time_for(self, group: int) -> bool:
        """Every group gets one replicate, however small the cap."""
        earlier = self._journal.timed[group]
        return not earlier or time.monotonic() + min(t.elapsed_s for t in earlier) < self._deadline

    def _open_groups(self) -> list[int]:
        return [g for g in self._groups if self._wanted[g] and self._has_time_for(g)]

    def measure(self, pool: WorkerPool) -> None:
        # Passes spread each group's replicates over the whole run.
        while groups := self._open_groups():
            for group in filter(self._has_time_for, groups):
                cases, waited_s = self._policy.contenders(group), pool.cooling.waited_s
                with pool.cooling.around(cases):
                    self._deadline += pool.cooling.waited_s - waited_s
                    self._replicate(group, cases, pool, len(groups))
            pool.end_pass()

    def _replicate(self, group: int, cases: list[int], pool: WorkerPool, open_groups: int) -> None:
        done, now = len(self._journal.timed[group]), time.monotonic()
        self._announce(f"Timing {self._model(self._plan.groups[group][0])}, process {done + 1}")
        share_s = (self._deadline - now) / (open_groups * max(1, _CAP_REPLICATES - done))
        fitting = (self._deadline - now) / (open_groups * self._pace.replicate_s(group))
        to_come = int(min(self._wanted[group], fitting)) - 1
        rates_hz = self._policy.rates_hz(group) if isinstance(self._policy, SetsRates) else {}
        with self._pace.step(0 if done else replicate_s(self._journal, group)):
            measure_replicate(group, cases, pool, self._writer, now + share_s, to_come, rates_hz)
        self._wanted[group] = self._processes_wanted(group)
        if self._plan.goal.search:  # Its finals open when its screening ends.
            self._count_wanted()


class _DeadlineError(Exception):
    pass


def execute(
    writer: RunWriter,
    policy: Policy,
    report: Callable[[Progress], None],
    *,
    before: Sequence[Pass],
    after: Sequence[Pass],
    deadline: float = math.inf,
) -> None:
    """Measure until the policy or the time cap says to stop. No worker outlives this call.

    Once the monotonic clock passes `deadline`, the run stops before its next step, unfinished.
    """

    def announce(progress: Progress) -> None:
        is_step = progress.remaining_s is not None and not progress.lasting
        if is_step and time.monotonic() > deadline:
            raise _DeadlineError
        report(progress)

    with contextlib.suppress(_DeadlineError):
        if not writer.journal.finished:
            after_s = sum(one.estimate_s(writer.journal) for one in after)
            execution = _Execution(writer, policy, announce, after_s)
            with WorkerPool(writer, announce) as pool:
                work = PassContext(writer, pool, policy, announce)
                execution.inspect(pool)
                execution.before_timing(work, before)
                execution.measure(pool)
                for one in after:
                    one.run(work)
            writer.append(Finished(round(time.monotonic() - execution.started, 3)))
        writer.discard_scratch()
