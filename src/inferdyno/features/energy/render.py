"""Energy in words, and the table of it that a measuring command prints."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table

from inferdyno.render.cases import grouped
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import distinct_label, figure
from inferdyno.spec.energy import Energy
from inferdyno.spec.results import Result, Run

Rows = Sequence[tuple[Result, Energy]]


def joules(value: float | None) -> str:
    """In the unit that suits it."""
    if value is None:
        return "-"
    unit, scale = ("J", 1) if value >= 1 else ("mJ", 1e3) if value >= 1e-3 else ("µJ", 1e6)
    return f"{figure(value * scale)} {unit}"


def watts(value: float | None) -> str:
    """Such as `12.5 W`."""
    return "-" if value is None else f"{figure(value)} W"


def metered(results: Iterable[Result]) -> list[tuple[Result, Energy]]:
    """The valid results that some sensor covered."""
    return [(row, row.energy) for row in results if row.energy and row.status == "ok"]


def sensors_text(energy: Energy) -> str:
    """Those in the total, then the others with their own figures."""
    others = (
        f"{name} {joules(j)}" for name, j in energy.sensors_j.items() if name not in energy.counted
    )
    return "; ".join(filter(None, (" + ".join(energy.counted), ", ".join(others))))


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _cases(rows: Rows) -> Table:
    grid = table("energy of", "a call", "above\nidle", "a GFLOP", "power", "idle\npower")
    results = [row for row, _ in rows]
    for row, energy in rows:
        cells = (
            row.scenario or distinct_label(row, results) or row.engine,
            *map(joules, (row.energy_j, energy.above_idle_j, energy.per_gflop_j)),
            *map(watts, (energy.power_w, energy.idle_power_w)),
        )
        grid.add_row(*map(plain, cells))
    return grid


def _sweep(rows: Rows) -> Table:
    headers = ("energy of", "target", "least\na GFLOP", "median\npower", "idle\npower")
    grid = table(*headers, text_columns=2)
    series = grouped(
        rows, lambda pair: (pair[0].operator, pair[0].env, pair[0].engine, pair[0].requested)
    )
    targets = {key[1:]: Result("", "", key[2], key[3], env=key[1]) for key in series}
    for key, members in series.items():
        energies = [energy for _, energy in members]
        cells = (
            key[0] or "",
            distinct_label(targets[key[1:]], list(targets.values())) or key[2],
            joules(min((e.per_gflop_j for e in energies if e.per_gflop_j), default=None)),
            watts(_median(energy.power_w for energy in energies)),
            watts(_median(energy.idle_power_w for energy in energies)),
        )
        grid.add_row(*map(plain, cells))
    return grid


def show_energy(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    rows = metered(run.results)
    if not rows:
        return
    sweep = any(row.operator for row, _ in rows)
    if totalled := [(row, energy) for row, energy in rows if row.energy_j is not None]:
        yield _sweep(totalled) if sweep else _cases(totalled)
        sums = dict.fromkeys(" + ".join(energy.counted) for _, energy in totalled)
        yield plain(f"Sensors: {'; '.join(sums)}", "dim")
    for row, energy in () if sweep else rows:
        if row.energy_j is None:
            label = distinct_label(row, run.results) or row.engine
            yield plain(f"Energy a call by sensor, {label}: {sensors_text(energy)}")
    yield ""
