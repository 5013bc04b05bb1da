"""Rough durations, for a progress bar and a dry run. No result depends on them."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable, Iterator

from inferdyno.runner.hooks import Pass
from inferdyno.runner.paced_turns import paced_process_s
from inferdyno.runner.turns import round_s, rounds_wanted
from inferdyno.spec.events import WarmUp
from inferdyno.spec.plan import USUAL_S, Failure
from inferdyno.spec.search import FINALS
from inferdyno.store.journal import Journal

SEARCH_SHARE = 0.45
"""The most of a time cap that a search spends on trying its candidates alone."""
OUT_OF_TIME = Failure("skipped", "Not tried within --time.")
_START_S = 0.4
_GFLOPS_PER_THREAD = 60.0
_BYTES_PER_S = 8e9
_LOAD_BYTES_PER_S = 2e8
_UNKNOWN_CALL_S = 0.01
_REPLICATES = 6
_PACED_FINALISTS = 3
_FORK_S = 0.05
_PROMPT_TOKENS_A_STEP = 3
"""Over all of a replicate's prompts."""
_SERVED_S = 10.0
_OVERDUE = 1.5
_WORTH_SAYING_S = 15.0


def call_and_load_s(journal: Journal, index: int) -> tuple[float, float]:
    """For one call of a case, and for starting its process."""
    start_s = 0.01 if journal.plan.method.shared_workers else _START_S
    if inspected := journal.inspected.get(index):
        return inspected.warm_up.call_ns / 1e9, start_s + inspected.load_ns / 1e9
    case = journal.plan.cases[index]
    workload = journal.plan.workloads[case.workload]
    computing_s = (workload.flops or 0) / (_GFLOPS_PER_THREAD * 1e9 * case.target.threads)
    call_s = max(computing_s, (workload.bytes_moved or 0) / _BYTES_PER_S) or _UNKNOWN_CALL_S
    return call_s, start_s + workload.size_bytes / _LOAD_BYTES_PER_S


def inspection_s(journal: Journal, index: int) -> float:
    """For one case's pass alone."""
    method = journal.plan.method
    call_s, load_s = call_and_load_s(journal, index)
    calls = 400 if journal.plan.workload_of(index).generation else 4
    return 2 * load_s + calls * call_s + min(method.probe_s, method.probe_calls * call_s)


def more_search_s(journal: Journal) -> float:
    """About how much longer a time cap must be for a search to reach what it had to skip."""
    skipped = sum(failure == OUT_OF_TIME for failure in journal.failures.values())
    each_s = [inspection_s(journal, index) for index in journal.inspected]
    return skipped and skipped * sum(each_s) / len(each_s) / SEARCH_SHARE


def _is_paced_final(journal: Journal, group: int) -> bool:
    search = journal.plan.goal.search
    return search is not None and search.objective == "rate" and group == FINALS


def replicate_s(journal: Journal, group: int) -> float:
    """For one replicate of a group."""
    if earlier := journal.timed[group][-_REPLICATES:]:
        return sum(timed.elapsed_s for timed in earlier) / len(earlier)
    method, cases = journal.plan.method_of(group), journal.remaining(group)
    if not cases:
        return 0
    calls_s, loads_s = zip(*(call_and_load_s(journal, index) for index in cases), strict=True)
    if generation := journal.plan.workload_of(cases[0]).generation:
        steps = generation.new_tokens + generation.prompt_tokens / _PROMPT_TOKENS_A_STEP
        return sum(loads_s) + (
            _SERVED_S * len(cases) if generation.served else steps * sum(calls_s)
        )
    if _is_paced_final(journal, group):  # At about half of what each can serve.
        each_s = [paced_process_s(0.5 / max(call_s, 1e-9)) for call_s in calls_s]
        return (sum(loads_s) + sum(each_s)) * min(1, _PACED_FINALISTS / len(cases))
    start_s = sum(loads_s) - (len(cases) * (_START_S - _FORK_S) if method.forks else 0)
    rounds = rounds_wanted([WarmUp(0, int(s * 1e9), True) for s in calls_s], method, start_s)
    return start_s + sum(calls_s) + rounds * round_s(calls_s, method)


def likely_replicates(journal: Journal, group: int) -> int:
    """In all, before a group's own spread is known."""
    goal = journal.plan.goal
    if _is_paced_final(journal, group):
        return 2 * _REPLICATES
    if goal.search:  # It drops most of its candidates after a replicate or two.
        return _REPLICATES if goal.search.exhaustive else 1
    allowed_s = min(USUAL_S, goal.give_up_s) * len(journal.remaining(group))
    fitting = math.ceil(allowed_s / max(replicate_s(journal, group), 1e-3))
    usual = goal.usual_processes or _REPLICATES * (3 if journal.plan.method.shared_workers else 1)
    return max(goal.min_processes, min(usual, fitting))


def _timing_s(journal: Journal) -> float:
    plan = journal.plan
    cases = [index for index in range(len(plan.cases)) if index not in journal.failures]
    total_s = sum(inspection_s(journal, index) for index in cases)
    for group in range(len(plan.groups)):
        total_s += likely_replicates(journal, group) * replicate_s(journal, group)
    return min(total_s, plan.method.time_s or total_s)


def plan_s(journal: Journal, passes: Iterable[Pass]) -> float:
    """For a whole plan of which nothing has run."""
    return _timing_s(journal) + sum(one.estimate_s(journal) for one in passes)


class Pace:
    """Corrects the estimates of steps to come by how long the steps so far really took."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._promised_s = journal, _timing_s(journal)
        self._taken_s = self._estimated_s = 1.0

    @contextlib.contextmanager
    def step(self, estimate_s: float) -> Iterator[None]:
        """Around a step. One with no estimate teaches nothing."""
        started = time.monotonic()
        yield
        self._taken_s += estimate_s and time.monotonic() - started
        self._estimated_s += estimate_s

    def inspection_s(self, index: int) -> float:
        """For one case's pass alone."""
        return inspection_s(self._journal, index) * self._taken_s / self._estimated_s

    def replicate_s(self, group: int) -> float:
        """A group's own replicates, once it has any, need no correction."""
        slowness = 1 if self._journal.timed[group] else self._taken_s / self._estimated_s
        return replicate_s(self._journal, group) * slowness

    def is_overdue(self, total_s: float) -> bool:
        """Whether this total is far past the last that the user was told. If so, it replaces it."""
        overdue = total_s > max(_OVERDUE * self._promised_s, self._promised_s + _WORTH_SAYING_S)
        self._promised_s = total_s if overdue else self._promised_s
        return overdue
