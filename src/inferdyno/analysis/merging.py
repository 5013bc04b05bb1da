"""Several machines' runs as one. Each keeps its own groups: nothing is ranked across machines."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Result, Run, worst_status


def _shift(index: int | None, by: int) -> int | None:
    return None if index is None else index + by


def _joined(runs: Sequence[Run]) -> Run:
    results: list[Result] = []
    profiles: list[Profile] = []
    comparisons, gates, differences, errors, groups = [], [], [], [], 0
    for run in runs:
        rows, before = len(results), len(profiles)
        results += [replace(row, group=_shift(row.group, groups)) for row in run.results]
        comparisons += [
            replace(c, base=c.base + rows, candidate=c.candidate + rows) for c in run.comparisons
        ]
        gates += [replace(gate, result=gate.result + rows) for gate in run.gates]
        profiles += [replace(p, result=_shift(p.result, rows)) for p in run.profiles]
        differences += [
            replace(d, base=d.base + before, candidate=d.candidate + before)
            for d in run.differences
        ]
        errors += [replace(each, result=each.result + rows) for each in run.errors]
        groups += 1 + max((row.group for row in run.results if row.group is not None), default=-1)
    return replace(
        runs[0],
        results=tuple(results),
        comparisons=tuple(comparisons),
        gates=tuple(gates),
        profiles=tuple(profiles),
        differences=tuple(differences),
        errors=tuple(errors),
    )


def _shared_origin(runs: Sequence[Run]) -> dict[str, Any]:
    """Each row keeps its own."""
    measured = [run for run in runs if run.results] or runs
    shared: dict[str, Any] = {}
    for names in (("label",), ("commit", "branch", "dirty")):
        alike = len({tuple(getattr(run, name) for name in names) for run in measured}) == 1
        shared |= {name: getattr(measured[0], name) if alike else None for name in names}
    return shared


def merge(runs: Sequence[Run]) -> Run:
    """Indices and groups are shifted. What describes one machine is kept only if there is one."""
    warnings = [
        replace(notice, message=f"{run.machine.system}: {notice.message}")
        if run.machine
        else notice
        for run in runs
        for notice in run.warnings
    ]
    merged = replace(
        _joined(runs),
        finished=all(run.finished for run in runs),
        warnings=tuple(warnings),
        answer=(),
        more_time_s=max(run.more_time_s or 0 for run in runs) or None,
        exit_status=worst_status(run.exit_status for run in runs),
        **_shared_origin(runs),
    )
    if len(runs) == 1:
        return merged
    return replace(merged, machine=None, ceilings=(), selector=None, best=None, tuning=None)


def _sweep_and_part(run: Run) -> tuple[object, int] | None:
    if run.machine is None or "shard" not in run.arguments:
        return None
    part, parts = run.arguments["shard"].split("/")
    command = json.dumps([run.command, {**run.arguments, "shard": parts}], sort_keys=True)
    return (command, run.machine.cpu, run.machine.accelerators), int(part)


def under_one_name(run: Run) -> Run:
    """With every row from one system, such as `pi-1 + pi-2`: none of them timed every shape."""
    first, *others = dict.fromkeys(row.system for row in run.results) or [""]
    name = " + ".join((first, *others)) if len(others) < 3 else f"{first} + {len(others)} more"
    return replace(run, results=tuple(replace(row, system=name) for row in run.results))


def join_shards(runs: Sequence[Run]) -> list[Run]:
    """Parts of one command on one kind of machine become a run, which keeps the first's machine.

    Where a part was measured twice there is no telling which belong together, and none is joined.
    """
    sweeps: dict[object, list[tuple[int, Run]]] = {}
    for index, run in enumerate(runs):
        sweep, part = _sweep_and_part(run) or (index, 1)
        sweeps.setdefault(sweep, []).append((part, run))
    joined = []
    for found in sweeps.values():
        members = [run for _, run in sorted(found, key=lambda pair: pair[0])]
        if 1 < len(members) == len(dict(found)):
            members = [under_one_name(replace(merge(members), machine=members[0].machine))]
        joined += members
    return joined
