"""Puts the parts of a sweep that `--shard` divided back together."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis.merging import merge
from inferdyno.spec.results import Run


def _sweep_and_part(run: Run) -> tuple[object, int] | None:
    if run.machine is None or "--shard" not in run.repeat:
        return None
    at = run.repeat.index("--shard")
    if not (match := re.fullmatch(r"(\d+)/(\d+)", "".join(run.repeat[at + 1 : at + 2]))):
        return None
    command = run.repeat[:at] + run.repeat[at + 2 :]
    return (command, match[2], run.machine.cpu, run.machine.accelerators), int(match[1])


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
