"""Charts of latency against the rate of arrivals."""

from collections.abc import Callable, Sequence

from inferdyno.features.load.render import by_rate, is_overloaded, series_labels, typical_name
from inferdyno.render.cases import grouped, interval_ms
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, log_axis
from inferdyno.render.wording import duration, figure, timing
from inferdyno.spec.results import Result, Run

_TAILS = ("p99", "p95", "p90")
_ALARM = "#cc3311"
_STRIP_PX = 44
_HEADROOM = 0.25
"""Of the latencies' span, which keeps their lines below the strip."""

Named = Sequence[tuple[str, Result]]
"""Valid rows, each with its series."""
Point = Callable[[Result], tuple[float | None, tuple[float, float] | None]]
"""A row's latency, and its interval."""


def _overload_layers(named: Named, key: Key) -> list[Spec]:
    """A strip along the top, off the scale of latency, with a line of marks for each series."""
    overloaded = [(series, row) for series, row in named if is_overloaded(row)]
    lines = list(dict.fromkeys(series for series, _ in overloaded))
    rows = [
        {
            "series": series,
            "x": row.rate_hz,
            "px": _STRIP_PX * (lines.index(series) + 1) / (len(lines) + 1),
            "tip": f"{series}\nOverloaded at {row.rate_hz:g} a second\n"
            f"It serves {figure(row.throughput)}",
        }
        for series, row in overloaded
    ]
    y = {"field": "px", "type": "quantitative", "scale": None, "axis": None}
    marks = {
        "data": {"values": rows},
        "mark": {"type": "point", "filled": False, "size": 70, "opacity": 1},
        "encoding": {"y": y, "shape": key.channels(key.engines)[1], "tooltip": TOOLTIP},
    }
    once: Spec = {"data": {"values": [{}]}}
    corner = {"x": {"value": 0}, "y": {"value": 0}, "color": {"value": _ALARM}}
    strip = {
        "mark": {"type": "rect", "opacity": 0.13},
        "encoding": corner | {"x2": {"value": "width"}, "y2": {"value": _STRIP_PX}},
    }
    text = {"type": "text", "text": "overloaded", "align": "left", "baseline": "top"}
    word = {"mark": text | {"dx": 4, "dy": 3}, "encoding": corner}
    return [once | strip, once | word, marks]


def _point_row(series: str, row: Result, statistic: str, point: Point) -> Spec:
    """One with no such latency breaks its line, and keeps its series in the legend."""
    ms, bounds = point(row)
    figures = ms and (timing(ms, bounds) if bounds else duration(ms))
    busy = f", {row.pacing.utilisation:.0%} busy" if row.pacing else ""
    tip = (series, f"{row.rate_hz:g} a second{busy}", f"{statistic} {figures}")
    return point_row(series, row.rate_hz, ms or 0, bounds, tip) | {"y": ms}


def _chart(named: Named, statistic: str, point: Point, note: str) -> list[Chart]:
    """Empty where no row has the statistic."""
    rows = [_point_row(series, row, statistic, point) for series, row in named]
    if not (spanned := heights(rows)):
        return []
    key, title = Key({series: row.engine for series, row in named}), f"Latency ({statistic})"
    rates = list(by_rate(row for _, row in named))
    x = log_axis("x", "Requests a second", rates, "plain")
    x["axis"] |= {"values": rates, "tickCount": 50}
    overloads = []
    if any(is_overloaded(row) for _, row in named):
        overloads = _overload_layers(named, key)
        spanned.append(max(spanned) * max(max(spanned) / min(spanned), 1.5) ** _HEADROOM)
        note += " An overloaded queue grows without end, so it has no latency."
    spec = banded_lines(rows, key, x, log_axis("y", title, spanned, "time"))
    spec["layer"] = [*spec["layer"], *overloads]
    return [Chart(f"{title} against rate: {named[0][1].model}", note, spec)]


def _common_tail(rows: Sequence[Result]) -> str:
    """The highest percentile that every row with any tail has, so that a line shows only one."""
    tailed = [row.latency_ms for row in rows if row.latency_ms.p90]
    return next(name for name in _TAILS if all(getattr(figures, name) for figures in tailed))


def _sweep_charts(rows: Sequence[Result]) -> list[Chart]:
    named, tail = list(zip(series_labels(rows), rows, strict=True)), _common_tail(rows)
    is_bounded = any(map(interval_ms, rows))
    return [
        *_chart(
            named,
            typical_name(rows[0]),
            lambda row: (row.latency_ms.typical, interval_ms(row)),
            "From when each request was due." + " Bands are 95% intervals." * is_bounded,
        ),
        *_chart(
            named,
            tail,
            lambda row: (getattr(row.latency_ms, tail), None),
            "The highest percentile that the samples support, over all timed requests.",
        ),
    ]


def rate_charts(runs: Sequence[Run]) -> list[Chart]:
    """The typical latency and the tail, for each model that was given several rates."""
    charts = []
    for run in runs:
        valid = (row for row in run.results if row.status == "ok" and row.rate_hz)
        for rows in grouped(valid, lambda row: row.model).values():
            charts += _sweep_charts(rows) if len(by_rate(rows)) > 1 else []
    return charts
