"""One case on one machine over time. Separate runs were not measured in turns: no verdict."""

from collections.abc import Sequence
from datetime import datetime

from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import Chart, Key, Spec, log_axis
from inferdyno.render.wording import timing

CAUTION = "A step may be the machine's doing: only a compare run can tell."


def trend_charts(title: str, note: str, rows: Sequence[Spec], key: Key) -> list[Chart]:
    """One chart, or none where no series was measured twice."""
    if len({(row["series"], row["x"]) for row in rows}) == len({row["series"] for row in rows}):
        return []
    span_ms = max(row["x"] for row in rows) - min(row["x"] for row in rows)
    day_ms = 86_400_000
    pattern = "%Y-%m-%d" if span_ms > 5 * day_ms else "%b %d %H:%M" if span_ms > 3e5 else "%H:%M:%S"
    x = {
        "field": "x",
        "type": "temporal",
        "title": "Measured (UTC)",
        "scale": {"type": "utc", "padding": 16},
        "axis": {"format": pattern, "tickCount": 5},
    }
    y = log_axis("y", "Time per call", heights(rows), "time")
    return [Chart(f"Trend: {title}", note, banded_lines(rows, key, x, y))]


def trend_row(
    series: str, when: datetime, time_ms: float, bounds: tuple[float, float] | None, about: str
) -> Spec:
    """One point of a series."""
    tip = (series, f"{when:%Y-%m-%d %H:%M} UTC", timing(time_ms, bounds), about)
    return point_row(series, round(when.timestamp() * 1000), time_ms, bounds, tip)
