"""The page's section on long use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.features.sustain.render import finding, growth, sustained_rows
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
    unshown,
)
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, Unit, layered, zero_axis
from inferdyno.render.rankings import numbered, run_name
from inferdyno.render.tables import run_column
from inferdyno.render.wording import change, duration, figure, target_label
from inferdyno.spec.results import Run

_NOTE = (
    "Each case ran flat out in one fresh process. Where it ended slower, it then took turns with "
    "another fresh one, which tells its own slowing from the machine's."
)


def _table(runs: Sequence[Run]) -> Table:
    rows = [(run, *found) for run in runs for found in sustained_rows(run)]
    each = [sustained for *_, sustained in rows]
    columns = (
        text_column("Case", (label for _, label, *_ in rows), "name"),
        text_column("Finding", (finding(row, sustained) for _, _, row, sustained in rows)),
        number_column("Last against first", (one.last_over_first for one in each), change),
        *if_measured(
            number_column("Against a fresh process", (one.last_over_fresh for one in each), change)
        ),
        number_column("Growth MiB", (one.memory_growth_mib for one in each), growth),
        number_column("Seconds", (one.seconds for one in each), figure),
        number_column("Calls", (one.calls for one in each), "{:,}".format),
        replace(run_column((run for run, *_ in rows), hidden=False), identifies=True),
        unshown(text_column("Target", (target_label(row) for _, _, row, _ in rows))),
    )
    return Table("Long use", columns, _NOTE)


def _lines(rows: Sequence[Spec], key: Key, field: str, title: str, unit: Unit) -> Spec:
    colour, shape = key.channels(row["series"] for row in rows)
    encoding = {
        "x": zero_axis("s", "Seconds", max(row["s"] for row in rows), "plain"),
        "y": zero_axis(field, title, 1.1 * max(row[field] for row in rows), unit),
        "color": colour,
    }
    dots = {"type": "point", "filled": True, "size": 24, "opacity": 1}
    points = {"mark": dots, "encoding": {"shape": shape, "tooltip": TOOLTIP}}
    return layered(list(rows), 220, encoding, {"mark": {"type": "line"}}, points)


def _charts(run: Run, where: str) -> list[Chart]:
    found = sustained_rows(run)
    times: list[Spec] = []
    memory: list[Spec] = []
    named = list(zip(numbered([name for name, *_ in found]), found, strict=True))
    key = Key({label: row.engine for label, (_, row, _) in named})
    for label, (_, row, sustained) in named:
        for seconds, ms, mib in sustained.trace:
            point = {"series": label, "s": seconds, "about": f"{row.model} {target_label(row)}"}
            start = f"{label}\nAt {figure(seconds)} s:"
            times.append({**point, "ms": ms, "tip": f"{start} {duration(ms)}"})
            memory += [{**point, "mib": mib, "tip": f"{start} {mib:,.1f} MiB"}] if mib else []
    charts = []
    if times:
        spec = _lines(times, key, "ms", "Time per call", "time")
        charts.append(Chart(f"Speed in long use{where}", "Disturbed calls are included.", spec))
    if memory:
        spec = _lines(memory, key, "mib", "Resident MiB", "plain")
        charts.append(Chart(f"Memory in long use{where}", "A leak never levels off.", spec))
    return charts


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    options = [(run_name(run), Charts(charts)) for run in runs if (charts := _charts(run, ""))]
    return Section("Long use", (_table(runs), Choice("Run", options)))


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    names = [f": {run_name(run)}" if len(runs) > 1 else "" for run in runs]
    yield "long_use", [chart for pair in zip(runs, names, strict=True) for chart in _charts(*pair)]
