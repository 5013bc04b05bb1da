"""What `fleet status` and `fleet run` print."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rich.console import RenderableType

from inferdyno.analysis.merging import under_one_name
from inferdyno.features.fleet.render_page import entrants, fastest_of_each
from inferdyno.features.fleet.render_picks import show_picks
from inferdyno.features.ops.render.terminal import show_sweep
from inferdyno.features.video.render.terminal import show_machines
from inferdyno.render.cases import grouped
from inferdyno.render.metrics import INTERVAL, TYPICAL, metric_table
from inferdyno.render.terminal import answer_lines, plain, show_plan, table, warning_lines
from inferdyno.render.wording import target_label
from inferdyno.spec.fleet import FleetStatus, Member
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

_SHOWN_IN_FULL = 5


def _member(member: Member) -> Iterator[RenderableType]:
    yield plain(member.name, "bold") + plain(f"  {member.address}", "not bold")
    if member.problem:
        yield plain(member.problem, "red")
    if machine := member.machine:
        cores, memory = count(machine.usable_cores, "usable core"), machine.memory_mib / 1024
        yield plain(f"{machine.cpu}, {cores}, {memory:.0f} GiB, {machine.os}")
        yield plain(f"Accelerators: {', '.join(machine.accelerators) or 'none found'}")
        grid = table("engine", "env", "version", "devices", text_columns=4)
        for status in member.engines:
            devices = status.reason or ", ".join(device.name for device in status.devices)
            grid.add_row(*map(plain, (status.engine, status.env, status.version or "-", devices)))
        yield plain("Busy measuring, so its engines are left alone.") if member.busy else grid
    yield ""


def show_status(status: FleetStatus) -> Iterator[RenderableType]:
    """Each machine with its engines, then how they differ."""
    for member in status.machines:
        yield from _member(member)
    yield from warning_lines(status.warnings)
    yield plain(f"{count(len(status.machines), 'machine')} at {status.address}.", "bold")


def _fastest_table(rows: Sequence[Result], heading: str) -> RenderableType:
    """Machines are not measured in turns, so there is an order here but no verdict."""
    names = {"machine": lambda r: plain(r.system), heading: lambda r: plain(target_label(r))}
    return metric_table(fastest_of_each(rows), names, (TYPICAL, INTERVAL))


def _tally(run: Run) -> RenderableType:
    verdicts = grouped(run.comparisons, lambda pair: run.results[pair.base].system)
    grid = table("machine", "cases", text_columns=2)
    for system, rows in grouped(run.results, lambda row: row.system).items():
        outcomes: list[str] = [pair.verdict for pair in verdicts.get(system, ())]
        outcomes = outcomes or [row.status for row in rows]
        parts = (f"{outcomes.count(outcome)} {outcome}" for outcome in dict.fromkeys(outcomes))
        grid.add_row(plain(system), plain(", ".join(parts)))
    return grid


def _whole_sweep(run: Run) -> Iterator[RenderableType]:
    """Shards as one sweep, since a shard's own totals are of only some shapes."""
    if any(row.library for row in run.results):
        from inferdyno.features.conv.render.terminal import show_convolutions  # It needs NumPy.

        return show_convolutions(run)
    return show_sweep(run)


def _planned(run: Run) -> Run:
    """A dry run's table has no column for the machine."""
    rows = (replace(r, scenario=f"{r.system}: {r.scenario or r.model}") for r in run.results)
    return replace(run, results=tuple(rows))


def show_fleet_run(
    run: Run, printed: Mapping[str, str], searches: Sequence[Run], sharded: bool = False
) -> Iterator[RenderableType]:
    """A few machines' own tables, given as `printed`, then all the machines side by side.

    `searches` are the machines' own runs of `tune`, whose picks the merged run does not hold.
    """
    if run.estimate_s is not None:
        yield from show_plan(_planned(run))
        return
    if sharded and any(row.operator for row in run.results):
        yield from (_tally(run), "", *_whole_sweep(under_one_name(run)), *answer_lines(run.answer))
        return
    for name, text in printed.items() if len(printed) <= _SHOWN_IN_FULL else ():
        if text.strip():
            yield plain(f"== {name} ==", "bold")
            yield from map(plain, [*text.rstrip().splitlines(), ""])
    if run.results:
        yield from (_tally(run), "")
    yield from show_machines(run)
    timed = [row for own in searches or [run] for row in entrants(own) if not row.video]
    for subject, rows in grouped(timed, lambda row: row.scenario or row.model).items():
        grid = _fastest_table(rows, "its pick" if searches else "its lowest time")
        yield from (plain(subject, "bold"), grid, "")
    yield from show_picks(run)
    # Each machine has printed its own.
    yield from warning_lines(n for n in run.warnings if n.code.startswith(("machine-", "version-")))
    yield from answer_lines(run.answer)
