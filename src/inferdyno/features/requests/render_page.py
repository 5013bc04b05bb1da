"""The page's section on sets of requests."""

from collections.abc import Iterator, Sequence

from inferdyno.features.requests.render import Timed, by_model
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import length_range, requests_text
from inferdyno.render.charts.lines import banded_lines, point_row
from inferdyno.render.charts.style import Chart, Key, zero_axis
from inferdyno.render.rankings import run_name
from inferdyno.render.tables import origin_columns
from inferdyno.render.wording import duration, figure
from inferdyno.spec.requests import Band
from inferdyno.spec.results import Run
from inferdyno.spec.words import count


def _table(rows: Timed) -> Table:
    columns = [
        text_column("Model", (row.model for _, row, _ in rows), "name", menu=True),
        text_column("Target", (label for label, _, _ in rows), menu=True),
        number_column("Mean", (row.latency_ms.typical for _, row, _ in rows), duration),
        text_column("Set", (requests_text(own) for _, _, own in rows)),
        *if_measured(
            number_column("Real-time factor", (own.real_time_factor for _, _, own in rows), figure),
            number_column("Requests checked", (own.checked for _, _, own in rows), str),
        ),
        *origin_columns([row for _, row, _ in rows]),
    ]
    return Table("Sets of requests", columns, "A call includes handing its inputs to the engine.")


def _tip(label: str, band: Band, unit: str) -> tuple[str, ...]:
    span = length_range(band.shortest, band.longest)
    return label, f"{count(band.requests, 'request')} of {span} {unit}", duration(band.mean_ms or 0)


def _chart(rows: Timed) -> Iterator[Chart]:
    points = [
        point_row(label, band.mean_length, band.mean_ms, None, _tip(label, band, own.unit))
        for label, _, own in rows
        for band in own.by_length
        if band.mean_ms
    ]
    if points:
        _, first, own = rows[0]
        x = zero_axis("x", f"Length in {own.unit}", 1.1 * max(p["x"] for p in points), "plain")
        y = zero_axis("y", "Mean latency", 1.1 * max(p["y"] for p in points), "time")
        spec = banded_lines(points, Key({label: row.engine for label, row, _ in rows}), x, y)
        note = "Each point is about a fifth of the requests, and has no interval."
        yield Chart(f"Latency against length: {first.model}", note, spec)


def _charts(runs: Sequence[Run]) -> list[Chart]:
    return [chart for run in runs for rows in by_model(run) for chart in _chart(rows)]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has a set."""
    rows = [row for run in runs for rows in by_model(run) for row in rows]
    charts = [(run_name(run), Charts(found)) for run in runs if (found := _charts([run]))]
    return Section("Requests", [_table(rows), Choice("Run", charts)])


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "latency_length", _charts(runs)
