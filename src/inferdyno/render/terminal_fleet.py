"""What `fleet status` and `fleet run` print."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType

from inferdyno.render.cases import grouped, valid_time_ms
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import count, figure, rough_time, target_label, unit_for
from inferdyno.spec.fleet import FleetStatus, Member
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice

_SHOWN_IN_FULL = 5


def _warnings(notices: Sequence[Notice]) -> Iterator[RenderableType]:
    for notice in notices:
        yield plain("warning", "yellow") + plain(f": {notice.message}", "default")


def _member(member: Member) -> Iterator[RenderableType]:
    state = "  busy" if member.busy else ""
    yield plain(member.name, "bold") + plain(f"  {member.address}{state}", "not bold")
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
        yield grid
    yield ""


def show_status(status: FleetStatus) -> Iterator[RenderableType]:
    """Each machine with its engines, then how they differ."""
    for member in status.machines:
        yield from _member(member)
    yield from _warnings(status.warnings)
    yield plain(f"{count(len(status.machines), 'machine')} at {status.address}.", "bold")


def _fastest_table(rows: Sequence[Result]) -> RenderableType:
    """Machines are not measured in turns, so there is an order here but no verdict."""
    machines = grouped(rows, lambda row: row.system).values()
    best = [min(own, key=lambda row: valid_time_ms(row) or 0) for own in machines]
    best.sort(key=lambda row: valid_time_ms(row) or 0)
    unit, scale = unit_for(valid_time_ms(best[0]) or 1)
    grid = table("machine", "its fastest", f"typical\n{unit}", "95%\ninterval", text_columns=2)
    for row in best:
        latency = row.latency_ms
        typical, low, high = (v and v * scale for v in (latency.typical, latency.low, latency.high))
        interval = f"{figure(low)}-{figure(high)}" if low else "-"
        grid.add_row(*map(plain, (row.system, target_label(row), figure(typical), interval)))
    return grid


def _tally(run: Run) -> RenderableType:
    verdicts = grouped(run.comparisons, lambda pair: run.results[pair.base].system)
    grid = table("machine", "cases", text_columns=2)
    for system, rows in grouped(run.results, lambda row: row.system).items():
        outcomes: list[str] = [pair.verdict for pair in verdicts.get(system, ())]
        outcomes = outcomes or [row.status if run.run_dir else "planned" for row in rows]
        parts = (f"{outcomes.count(outcome)} {outcome}" for outcome in dict.fromkeys(outcomes))
        grid.add_row(plain(system), plain(", ".join(parts)))
    return grid


def show_fleet_run(run: Run, printed: Mapping[str, str]) -> Iterator[RenderableType]:
    """A few machines' own tables, given as `printed`, then all the machines side by side."""
    for name, text in printed.items() if len(printed) <= _SHOWN_IN_FULL else ():
        yield plain(f"== {name} ==", "bold")
        yield from map(plain, [*text.rstrip().splitlines(), ""])
    if run.results:
        yield from (_tally(run), "")
    timed = [row for row in run.results if valid_time_ms(row) and row.operator is None]
    subjects = {} if run.comparisons else grouped(timed, lambda row: row.scenario or row.model)
    for subject, rows in subjects.items():
        yield from (plain(subject, "bold"), _fastest_table(rows), "")
    ours = ("machine-", "version-")
    yield from _warnings([notice for notice in run.warnings if notice.code.startswith(ours)])
    if run.estimate_s is not None:
        yield plain(f"{count(len(run.results), 'case')}, in about {rough_time(run.estimate_s)}.")
