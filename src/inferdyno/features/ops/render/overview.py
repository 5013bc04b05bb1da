"""Charts that sum up a whole sweep: by engine, by operator and by machine."""

import math
from collections.abc import Sequence
from statistics import fmean, quantiles

from inferdyno.features.ops.render.points import Point
from inferdyno.features.ops.render.scaling import scaling_charts
from inferdyno.render.cases import grouped
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Key,
    Spec,
    engine_colour,
    layered,
    log_axis,
    row_axis,
    row_colour,
    rows_height,
    zero_axis,
)
from inferdyno.render.wording import duration, figure
from inferdyno.spec.words import count


def overall_charts(points: Sequence[Point], key: Key) -> list[Chart]:
    """Scaling over all operators, the spread of throughput, and efficiency."""
    by_series = grouped((point for point in points if point.gflops), lambda point: point.series)
    if not by_series:
        return []
    return [
        *scaling_charts("All operators", points, key),
        _spread(by_series),
        _efficiency(by_series),
    ]


def heatmap_charts(points: Sequence[Point]) -> list[Chart]:
    """Mean throughput of each operator on each series."""
    cells = grouped((p for p in points if p.gflops), lambda p: (p.operator, p.series))
    if not cells:
        return []
    means = {cell: fmean(_rates(members)) for cell, members in cells.items()}
    low, high = min(means.values()), max(means.values()) * 1.001
    rows = [
        {
            "operator": operator,
            "series": series,
            "gflops": mean,
            "text": figure(mean),
            "colour": "#ffffff" if math.log(mean / low, high / low) > 0.62 else "#000000",
            "tip": f"{operator} on {series}\n"
            f"Mean of {count(len(cells[operator, series]), 'result')}: {figure(mean)} GFLOPS",
        }
        for (operator, series), mean in means.items()
    ]
    operators, names = (sorted(set(part)) for part in zip(*cells, strict=True))
    bare = {"title": None, "domain": False, "ticks": False, "labelFontSize": 12, "labelPadding": 6}
    words = {"labelExpr": "split(datum.label, ' ')", "labelAngle": 0, "orient": "top"}
    words["labelPadding"] = 14 * max(name.count(" ") for name in names) + 6
    scale = {"type": "log", "scheme": "yelloworangered", "domain": [low, high]}
    fill = {"field": "gflops", "type": "quantitative", "scale": scale, "legend": None}
    spec = layered(
        rows,
        26 * len(operators),
        {
            "x": {
                "field": "series",
                "type": "nominal",
                "axis": bare | words,
                "scale": {"paddingInner": 0.02},
            },
            "y": {
                "field": "operator",
                "type": "nominal",
                "axis": bare,
                "scale": {"paddingInner": 0.08},
            },
            "tooltip": TOOLTIP,
        },
        {"mark": "rect", "encoding": {"fill": fill}},
        {"mark": "text", "encoding": {"text": {"field": "text"}, "color": row_colour()}},
    )
    note = "Mean GFLOPS over the shapes that each engine measured. Redder is faster."
    if len(cells) < len(operators) * len(names):
        note += " A blank has no valid result."
    return [Chart("Throughput by operator and engine", note, spec, 90 + 76 * len(names))]


def system_charts(points: Sequence[Point], key: Key) -> list[Chart]:
    """Mean throughput and mean time on each machine. Empty with fewer than two machines."""
    cells = grouped((p for p in points if p.gflops), lambda p: (p.result.system, p.series))
    rows: list[Spec] = []
    for (system, series), members in cells.items():
        gflops, time_ms = fmean(_rates(members)), fmean(point.time_ms for point in members)
        tip = (
            f"{series} on {system}\nMean of {count(len(members), 'result')}: "
            f"{figure(gflops)} GFLOPS, {duration(time_ms)}"
        )
        rows.append(
            {"label": system, "series": series, "gflops": gflops, "ms": time_ms, "tip": tip}
        )
    systems = list(dict.fromkeys(r["label"] for r in sorted(rows, key=lambda r: -r["gflops"])))
    if len(systems) < 2:
        return []
    colour, shape = key.channels(row["series"] for row in rows)
    y = row_axis(systems)
    track = {
        "data": {"values": [{"label": system} for system in systems]},
        "mark": {"type": "rule", "opacity": 0.15},
        "encoding": {"y": y},
    }

    def chart(title: str, better: str, x: Spec) -> Chart:
        note = f"{better} is better. A mean covers the shapes measured there, which may differ."
        encoding = {"x": x, "y": y, "color": colour, "shape": shape, "tooltip": TOOLTIP}
        mark = {"type": "point", "filled": True, "size": 90, "opacity": 0.9}
        dots = {"mark": mark, "encoding": encoding}
        return Chart(title, note, layered(rows, rows_height(len(systems)), {}, track, dots))

    rate = log_axis("gflops", "Mean GFLOPS", (row["gflops"] for row in rows), "plain")
    time = log_axis("ms", "Mean time per call", (row["ms"] for row in rows), "time")
    return [chart("Throughput by machine", "Higher", rate), chart("Time by machine", "Lower", time)]


def _rates(points: Sequence[Point]) -> list[float]:
    return [point.gflops for point in points if point.gflops]


def _spread(by_series: dict[str, list[Point]]) -> Chart:
    rows: list[Spec] = []
    for series, members in by_series.items():
        rates = _rates(members)
        q1, median, q3 = quantiles(rates, method="inclusive") if len(rates) > 1 else rates * 3
        tip = (
            f"{series}\nMedian {figure(median)} GFLOPS over {count(len(rates), 'result')}\n"
            f"Middle half {figure(q1)} to {figure(q3)}\n"
            f"All {figure(min(rates))} to {figure(max(rates))}"
        )
        rows.append(
            {"label": series, "colour": engine_colour(members[0].result.engine), "tip": tip}
            | {"min": min(rates), "q1": q1, "median": median, "q3": q3, "max": max(rates)}
        )
    rows.sort(key=lambda row: -row["median"])
    x = log_axis("min", "GFLOPS", (row[end] for row in rows for end in ("min", "max")), "plain")
    box = {"x": {**x, "field": "q1"}, "x2": {"field": "q3"}, "color": row_colour()}
    spec = layered(
        rows,
        rows_height(len(rows)),
        {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        {"mark": "rule", "encoding": {"x": x, "x2": {"field": "max"}}},
        {"mark": {"type": "bar", "size": 14}, "encoding": box},
        {
            "mark": {"type": "tick", "size": 14, "thickness": 2},
            "encoding": {"x": {**x, "field": "median"}},
        },
    )
    return Chart(
        "Spread of throughput", "Minimum, quartiles, median and maximum, over all shapes.", spec
    )


def _efficiency(by_series: dict[str, list[Point]]) -> Chart:
    rows: list[Spec] = []
    for series, members in by_series.items():
        value = fmean(_rates(members)) / fmean(point.time_ms for point in members)
        rows.append(
            {"label": series, "colour": engine_colour(members[0].result.engine), "value": value}
            | {"text": figure(value), "tip": f"{series}\n{figure(value)} GFLOPS per ms"}
        )
    rows.sort(key=lambda row: -row["value"])
    spec = layered(
        rows,
        rows_height(len(rows)),
        {
            "x": zero_axis("value", "GFLOPS per ms", rows[0]["value"] * 1.18, "plain"),
            "y": row_axis(row["label"] for row in rows),
            "tooltip": TOOLTIP,
        },
        {"mark": {"type": "bar", "size": 14}, "encoding": {"color": row_colour()}},
        {
            "mark": {"type": "text", "align": "left", "dx": 5},
            "encoding": {"text": {"field": "text"}},
        },
    )
    note = "Mean GFLOPS over mean milliseconds. It compares only engines that ran the same shapes."
    return Chart("Efficiency", note, spec)
