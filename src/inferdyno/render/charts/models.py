"""Charts of whole models: latency, its distribution, and the change between two sides."""

from collections.abc import Sequence
from itertools import pairwise

from inferdyno.render.cases import interval_ms
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Spec,
    engine_colour,
    layered,
    log_axis,
    row_axis,
    row_colour,
    rows_height,
    zero_axis,
)
from inferdyno.render.rankings import Entry, Ranking, numbered, run_name, side_labels
from inferdyno.render.wording import change, duration, duration_range, times, timing
from inferdyno.spec.results import Run

_WHISKER = {"x": {"field": "low", "type": "quantitative"}, "x2": {"field": "high"}}
_BOUNDED = [{"filter": "isValid(datum.low)"}]


def latency_chart(ranking: Ranking) -> Chart:
    """A bar for each valid result, with its interval."""
    rows = [_latency_row(entry) for entry in ranking.entries]
    slowest = ranking.entries[-1].time_ms
    # Two or three processes can give an interval that would flatten every bar.
    top = min(max(row["end"] for row in rows), 3 * slowest)
    for row in rows:
        row["end"] = min(row["end"], top)
    figures = {"x": {"field": "end", "type": "quantitative"}, "text": {"field": "text"}}
    spec = layered(
        rows,
        rows_height(len(rows)),
        {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        {
            "mark": {"type": "bar", "size": 14},
            "encoding": {
                "x": zero_axis("ms", "Time per call", top * 1.22, "time"),
                "color": row_colour(),
            },
        },
        *_whiskers(),
        {"mark": {"type": "text", "align": "left", "dx": 6}, "encoding": figures},
    )
    return Chart(f"Latency: {ranking.title}", f"Shorter is better. {_whisker_note(rows)}", spec)


def distribution_charts(ranking: Ranking) -> list[Chart]:
    """One histogram above another, on one time axis. Empty where no result kept its calls."""
    drawn = [(entry, bins) for entry in ranking.entries if (bins := _bins(entry))]
    if not drawn:
        return []
    rows = [
        {**row, "base": base, "top": base + 0.03 + 0.57 * row["tall"]}
        for base, (_, bins) in enumerate(reversed(drawn))
        for row in bins
    ]
    names = [
        {"at": at + 0.76, "label": entry.label} for at, (entry, _) in enumerate(reversed(drawn))
    ]
    x = log_axis("from", "Time per call", (row[e] for row in rows for e in ("from", "to")), "time")
    scale = {"domain": [0, len(drawn)], "nice": False}
    y = {"field": "base", "type": "quantitative", "axis": None, "scale": scale}
    bars = {"x": x, "x2": {"field": "to"}, "y": y, "y2": {"field": "top"}}
    outline = {"fill": row_colour(), "stroke": row_colour(), "tooltip": TOOLTIP}
    spec = layered(
        rows,
        rows_height(len(drawn)) + 6 * len(drawn),
        {},
        {"mark": {"type": "rect", "strokeWidth": 0.6}, "encoding": bars | outline},
        {
            "data": {"values": names},
            "mark": {"type": "text", "align": "left", "x": 4, "limit": {"expr": "width"}},
            "encoding": {"y": {**y, "field": "at"}, "text": {"field": "label"}},
        },
    )
    note = "Every timed call, slow ones included. Each row is scaled to its own peak."
    return [Chart(f"Distribution: {ranking.title}", note, spec)]


def change_charts(run: Run, *, named: bool = False) -> list[Chart]:
    """Each comparison's interval against the margin. Empty where none has a ratio.

    `named` puts the run's name in the title.
    """
    rows: list[Spec] = []
    for pair in run.comparisons:
        sides = base, candidate = run.results[pair.base], run.results[pair.candidate]
        if pair.ratio is None or {base.status, candidate.status} != {"ok"}:
            continue
        low, high = (None if end is None else end - 1 for end in (pair.low, pair.high))
        span = f"95%: {change(pair.low)} to {change(pair.high)}" if pair.low and pair.high else None
        labels = side_labels(sides)
        size = f"{change(pair.ratio)} ({span or 'no interval'})"
        rows.append(
            {"label": f"{candidate.model}: {change(pair.ratio)}, {pair.verdict}"}
            | {"change": pair.ratio - 1, "low": low, "high": high}
            | {"colour": engine_colour(candidate.engine)}
            | {"tip": f"{labels[1]}\nagainst {labels[0]}\n{size}"}
        )
    if not rows:
        return []
    for row, label in zip(rows, numbered([row["label"] for row in rows]), strict=True):
        row["label"] = label
    margin = run.comparisons[0].margin / 100
    ends = [row[end] for row in rows for end in ("low", "change", "high") if row[end] is not None]
    pad = 0.08 * (max(*ends, margin) - min(*ends, -margin)) + 1e-3
    x = {
        "field": "change",
        "type": "quantitative",
        "title": "Candidate's latency against the base's",
        "scale": {"domain": [min(*ends, -margin) - pad, max(*ends, margin) + pad], "nice": False},
        "axis": {"labelExpr": "datum.value ? format(datum.value, '+.2~%') : '0'", "tickCount": 6},
    }
    band = {"data": {"values": [{"low": -margin, "high": margin}]}, "encoding": _WHISKER}
    dots = {"mark": {"type": "point", "filled": True, "size": 110, "opacity": 1}}
    estimates = {
        "encoding": {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        "layer": [*_whiskers(), {**dots, "encoding": {"x": x, "color": row_colour()}}],
    }
    shade = {"mark": {"type": "rect", "opacity": 0.18}, **band}
    title = f"Change in latency ({run_name(run)})" if named else "Change in latency"
    note = f"Left is faster. The band is the ±{100 * margin:g}% margin. {_whisker_note(rows)}"
    return [Chart(title, note, layered(rows, rows_height(len(rows)), {}, shade, estimates))]


def _whisker_note(rows: Sequence[Spec]) -> str:
    bounded = any(row["low"] is not None for row in rows)
    return "Whiskers are 95% intervals." if bounded else "These results have no intervals."


def _whiskers() -> list[Spec]:
    cap = {"type": "tick", "size": 8, "thickness": 1.5, "clip": True}
    return [
        {"mark": mark, "encoding": encoding, "transform": _BOUNDED}
        for mark, encoding in (
            ({"type": "rule", "strokeWidth": 1.5, "clip": True}, _WHISKER),
            (cap, {"x": {"field": "low", "type": "quantitative"}}),
            (cap, {"x": {"field": "high", "type": "quantitative"}}),
        )
    ]


def _latency_row(entry: Entry) -> Spec:
    bounds, relative = interval_ms(entry.result), entry.result.relative
    low, high = bounds or (None, None)
    tip = f"{entry.label}\n{timing(entry.time_ms, bounds)}"
    if relative and relative.ratio > 1:
        tip += f"\n{times(relative.ratio)} the fastest's time: {relative.verdict or 'no verdict'}"
    return {
        "label": entry.label,
        "colour": engine_colour(entry.result.engine),
        "ms": entry.time_ms,
        "low": low,
        "high": high,
        "end": high or entry.time_ms,
        "text": duration(entry.time_ms),
        "tip": tip,
    }


def _bins(entry: Entry) -> Sequence[Spec]:
    histogram = entry.result.histogram
    if histogram is None:
        return []
    calls, peak = sum(histogram.counts), max(histogram.counts, default=0)
    return [
        {
            "from": start or end / 2,
            "to": end,
            "tall": tally / peak,
            "colour": engine_colour(entry.result.engine),
            "tip": f"{entry.label}\n{duration_range((start, end))}\n{tally:,} of {calls:,} calls",
        }
        for (start, end), tally in zip(pairwise(histogram.edges_ms), histogram.counts, strict=True)
        if tally and end
    ]
