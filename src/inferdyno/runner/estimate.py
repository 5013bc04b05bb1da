"""Rough durations, for a progress bar and a dry run. No result depends on them."""

from __future__ import annotations

from collections.abc import Iterable

from inferdyno.runner.hooks import Pass
from inferdyno.store.journal import Journal

_START_S = 0.4
_GFLOPS_PER_THREAD = 60.0
_BYTES_PER_S = 8e9
_LOAD_BYTES_PER_S = 2e8
_UNKNOWN_CALL_S = 0.01
_REPLICATES = 6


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
    return 2 * load_s + 4 * call_s + min(method.probe_s, method.probe_calls * call_s)


def replicate_s(journal: Journal, group: int) -> float:
    """For one replicate of a group."""
    if earlier := journal.timed[group]:
        return sum(timed.elapsed_s for timed in earlier) / len(earlier)
    method, total_s = journal.plan.method, 0.0
    for index in journal.remaining(group):
        call_s, load_s = call_and_load_s(journal, index)
        turn_s = max(call_s, method.slice_s) + max(call_s, method.rewarm_s)
        total_s += load_s + call_s + max(call_s, min(method.turns_s, method.rounds * turn_s))
    return total_s


def plan_s(journal: Journal, passes: Iterable[Pass]) -> float:
    """For a whole plan of which nothing has run."""
    plan = journal.plan
    cases = [index for index in range(len(plan.cases)) if index not in journal.failures]
    total_s = sum(inspection_s(journal, index) for index in cases)
    # A search drops most of its candidates after a replicate or two.
    replicates = 1 if plan.goal.search and not plan.goal.search.exhaustive else _REPLICATES
    total_s += replicates * sum(replicate_s(journal, group) for group in range(len(plan.groups)))
    uncapped_s = sum(one.estimate_s(journal) for one in passes)
    return min(total_s, plan.method.time_s or total_s) + uncapped_s
