"""The page's section on long use."""

from collections.abc import Iterator, Sequence

from inferdyno.features.sustain.render import finding, growth, sustained_rows
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Section,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.charts.style import TOOLTIP, Chart, Spec, Unit, layered, zero_axis
from inferdyno.render.rankings import numbered, run_name
from inferdyno.render.wording import change, duration, figure
from inferdyno.spec.results import Run

_NOTE = (
    "Each case ran flat out in one fresh process. Where it ended slower, it then took turns with "
    "another fresh one, which tells its own slowing from the machine's."
)


def _table(runs: Sequence[Run]) -> Table:
    rows = [(run, *found) for run in runs for found in sustained_rows(run)]
    each = [sustained for *_, sustained in rows]
    columns = (
        *if_varied(text_column("Run", (run_name(run) for run, *_ in rows), menu=True)),
        text_column("Case", (label for _, label, *_ in rows), "name"),
        text_column("Finding", (finding(row, sustained) for _, _, row, sustained in rows)),
        number_column("Seconds", (one.seconds for one in each), figure),
        number_column("Calls", (one.calls for one in each), "{:,}".format),
        number_column("Last against first", (one.last_over_first for one in each), change),
        *if_measured(
            number_column("Against a fresh process", (one.last_over_fresh for one in each), change)
        ),
        number_column("Growth MiB", (one.memory_growth_mib for one in each), growth),
    )
    return Table("Long use", columns, _NOTE)


def _lines(rows: Sequence[Spec], field: str, title: str, unit: Unit) -> Spec:
    encoding = {
        "x": zero_axis("s", "Seconds", max(row["s"] for row in rows), "plain"),
        "y": zero_axis(field, title, 1.1 * max(row[field] for row in rows), unit),
        "color": {
            "field": "label",
            "type": "nominal",
            "legend": {"title": None, "columns": 1, "labelLimit": 320},
        },
    }
    points = {"mark": {"type": "circle", "size": 16}, "encoding": {"tooltip": TOOLTIP}}
    return layered(list(rows), 220, encoding, {"mark": {"type": "line"}}, points)


def _charts(run: Run, where: str) -> list[Chart]:
    found = sustained_rows(run)
    times: list[Spec] = []
    memory: list[Spec] = []
    for label, (*_, sustained) in zip(numbered([name for name, *_ in found]), found, strict=True):
        for seconds, ms, mib in sustained.trace:
            point = {"label": label, "s": seconds}
            times.append({**point, "ms": ms, "tip": f"{label}\n{duration(ms)}"})
            memory += [{**point, "mib": mib, "tip": f"{label}\n{mib:,.1f} MiB"}] if mib else []
    charts = []
    if times:
        spec = _lines(times, "ms", "Time per call", "time")
        charts.append(Chart(f"Speed in long use{where}", "Disturbed calls are included.", spec))
    if memory:
        spec = _lines(memory, "mib", "Resident MiB", "plain")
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
