"""Charts that sum up a whole sweep: by engine, by operator and by machine."""

import math
from collections.abc import Sequence
from statistics import fmean, quantiles

from inferdyno.features.ops.render.leaders import Lead
from inferdyno.features.ops.render.points import USUAL_PRECISION, Point, shared_words
from inferdyno.features.ops.render.scaling import scaling_charts
from inferdyno.render.cases import grouped
from inferdyno.render.charts.bars import bar, labelled_bars, whisker_note, whiskers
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
from inferdyno.render.wording import duration, figure, times
from inferdyno.spec.words import count

_MOST_LEADS = 14


def lead_charts(leads: Sequence[Lead], key: Key) -> list[Chart]:
    """How far the fastest engine leads on each operator. Empty where there are too many to read."""
    if not 0 < len(leads) <= _MOST_LEADS:
        return []
    machines = len({lead.system for lead in leads})
    rows: list[Spec] = []
    for lead in sorted(leads, key=lambda lead: -lead.ratio):
        at = "" if lead.precision == USUAL_PRECISION else f" at {lead.precision}"
        where = lead.operator + at + (f" on {lead.system}" if machines > 1 else "")
        low, high = lead.bounds or (None, None)
        bounds = f" (95%: {times(low)} to {times(high)})" if low and high else ""
        tip = (
            f"{where}\n{lead.second} takes {times(lead.ratio)}{bounds} as long as {lead.first}\n"
            f"{count(lead.shapes, 'shape')}; {lead.margin}"
        )
        rows.append(
            {"label": f"{where}: {lead.first} ({lead.margin})", "text": times(lead.ratio)}
            | {"ratio": lead.ratio, "low": low, "high": high, "tip": tip}
            | {"colour": engine_colour(key.engines[lead.first]), "about": lead.precision}
        )
    ends = [1, *(row[end] for row in rows for end in ("low", "ratio", "high") if row[end])]
    room = max(max(ends) / min(ends), 1.1) ** 0.12
    x = log_axis(
        "ratio", "The next engine's time over the fastest's", [*ends, max(ends) * room], "plain"
    )
    x["axis"]["labelExpr"] += " + '×'"
    x["scale"] |= {"zero": False, "domain": [min(ends), x["scale"]["domain"][1]]}
    bars = bar(x)
    bars["encoding"]["x2"] = {"datum": 1}
    note = f"A geometric mean over the shapes that both measured. {whisker_note(rows)}"
    return [Chart("Leads by operator", note, labelled_bars(rows, "ratio", bars, *whiskers(rows)))]


def overall_charts(points: Sequence[Point], key: Key, *, with_scaling: bool = True) -> list[Chart]:
    """Scaling over all operators, the spread of throughput, and efficiency."""
    by_series = grouped((point for point in points if point.gflops), lambda point: point.series)
    if not by_series:
        return []
    return [
        *(scaling_charts("All operators", points, key) if with_scaling else ()),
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
            "about": shared_words(cells[operator, series]),
            "colour": "#ffffff" if math.log(mean / low, high / low) > 0.62 else "#000000",
            "tip": f"{operator} on {series}\n"
            f"Mean of {count(len(cells[operator, series]), 'result')}: {figure(mean)} GFLOPS",
        }
        for (operator, series), mean in means.items()
    ]
    operators, names = (sorted(set(part)) for part in zip(*cells, strict=True))
    bare = {"title": None, "domain": False, "ticks": False, "labelFontSize": 12, "labelPadding": 6}
    words = {"labelExpr": "split(datum.label, ' ')", "labelAngle": 0}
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
            | {"about": shared_words(members)}
        )
    systems = list(dict.fromkeys(r["label"] for r in sorted(rows, key=lambda r: -r["gflops"])))
    if len(systems) < 2:
        return []
    # Each series has a lane of its own, so that equal figures hide nothing.
    lanes = sorted({row["series"] for row in rows})
    for row in rows:
        row["lane"] = -2 + min(7, 16 / len(lanes)) * lanes.index(row["series"])
    colour, shape = key.channels(lanes)
    y = row_axis(systems)
    track = {
        "data": {"values": [{"label": system} for system in systems]},
        "mark": {"type": "rule", "opacity": 0.15, "yOffset": 2},
        "encoding": {"y": y},
    }

    def chart(title: str, better: str, x: Spec) -> Chart:
        note = f"{better} is better. A mean covers the shapes measured there, which may differ."
        encoding = {"x": x, "y": y, "color": colour, "shape": shape, "tooltip": TOOLTIP}
        mark = {"type": "point", "filled": True, "size": 70, "opacity": 0.9, "style": "rim"}
        mark["yOffset"] = {"expr": "datum.lane"}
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
            | {"about": shared_words(members)}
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
            | {"about": shared_words(members)}
        )
    rows.sort(key=lambda row: -row["value"])
    x = zero_axis("value", "GFLOPS per ms", rows[0]["value"] * 1.18, "plain")
    spec = labelled_bars(rows, "value", bar(x))
    note = "Mean GFLOPS over mean milliseconds. It compares only engines that ran the same shapes."
    return Chart("Efficiency", note, spec)
