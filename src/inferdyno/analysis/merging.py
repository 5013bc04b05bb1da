"""Several machines' runs as one. Each keeps its own groups: nothing is ranked across machines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.spec.results import ExitStatus, Run

_WORST_FIRST = (ExitStatus.NO_RESULT, ExitStatus.SLOWER, ExitStatus.UNDECIDED)


def _shift(index: int | None, by: int) -> int | None:
    return None if index is None else index + by


def _joined(first: Run, second: Run) -> Run:
    rows = len(first.results)
    groups = 1 + max((row.group for row in first.results if row.group is not None), default=-1)
    results = (replace(row, group=_shift(row.group, groups)) for row in second.results)
    comparisons = (
        replace(c, base=c.base + rows, candidate=c.candidate + rows) for c in second.comparisons
    )
    gates = (replace(gate, result=gate.result + rows) for gate in second.gates)
    profiles = (replace(p, result=_shift(p.result, rows)) for p in second.profiles)
    before = len(first.profiles)
    differences = (
        replace(d, base=d.base + before, candidate=d.candidate + before) for d in second.differences
    )
    return replace(
        first,
        results=(*first.results, *results),
        comparisons=(*first.comparisons, *comparisons),
        gates=(*first.gates, *gates),
        profiles=(*first.profiles, *profiles),
        differences=(*first.differences, *differences),
    )


def _all_joined(runs: Sequence[Run]) -> Run:
    """By halves, so that a row is copied a few times and not once for every later machine."""
    if len(runs) == 1:
        return runs[0]
    return _joined(_all_joined(runs[: len(runs) // 2]), _all_joined(runs[len(runs) // 2 :]))


def merge(runs: Sequence[Run]) -> Run:
    """Indices and groups are shifted. What describes one machine is kept only if there is one."""
    warnings = [
        replace(notice, message=f"{run.machine.system}: {notice.message}")
        if run.machine
        else notice
        for run in runs
        for notice in run.warnings
    ]
    statuses = {run.exit_status for run in runs}
    merged = replace(
        _all_joined(runs),
        finished=all(run.finished for run in runs),
        warnings=tuple(warnings),
        exit_status=next((s for s in _WORST_FIRST if s in statuses), ExitStatus.FINE),
    )
    if len(runs) == 1:
        return merged
    return replace(merged, machine=None, ceilings=(), selector=None, best=None, tuning=None)
