"""Bars with their figures beside them, and intervals as whiskers."""

from collections.abc import Sequence

from inferdyno.render.cases import interval_ms
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Spec,
    engine_colour,
    layered,
    row_axis,
    row_colour,
    rows_height,
    zero_axis,
)
from inferdyno.render.rankings import Entry, Ranking
from inferdyno.render.wording import duration, rank_text, times, timing

WHISKER = {"x": {"field": "low", "type": "quantitative"}, "x2": {"field": "high"}}
_BOUNDED = [{"filter": "isValid(datum.low)"}]


def bar(x: Spec, colour: Spec | None = None, **mark: float) -> Spec:
    """A layer of bars, by default in each row's own `colour`."""
    encoding = {"x": x, "color": colour or row_colour()}
    return {"mark": {"type": "bar", "size": 14, **mark}, "encoding": encoding}


def labelled_bars(rows: Sequence[Spec], end: str, *layers: Spec) -> Spec:
    """Each row's `label` above its marks, and its `text` after the position in the field `end`."""
    figures = {"x": {"field": end, "type": "quantitative"}, "text": {"field": "text"}}
    return layered(
        rows,
        rows_height(len(rows)),
        {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        *layers,
        {"mark": {"type": "text", "align": "left", "dx": 6}, "encoding": figures},
    )


def latency_chart(ranking: Ranking) -> Chart:
    """A bar for each valid result, with its interval."""
    rows = [_latency_row(entry) for entry in ranking.entries]
    slowest = ranking.entries[-1].time_ms
    # Two or three processes can give an interval that would flatten every bar.
    top = min(max(row["end"] for row in rows), 3 * slowest)
    for row in rows:
        row["end"] = min(row["end"], top)
    x = zero_axis("ms", "Time per call", top * 1.22, "time")
    spec = labelled_bars(rows, "end", bar(x), *whiskers())
    return Chart(f"Latency: {ranking.title}", f"Shorter is better. {whisker_note(rows)}", spec)


def whisker_note(rows: Sequence[Spec]) -> str:
    """What they are, or that there are none."""
    bounded = any(row["low"] is not None for row in rows)
    return "Whiskers are 95% intervals." if bounded else "These results have no intervals."


def whiskers() -> list[Spec]:
    """Layers that draw each row's `low` and `high`."""
    cap = {"type": "tick", "size": 8, "thickness": 1.5, "clip": True}
    return [
        {"mark": mark, "encoding": encoding, "transform": _BOUNDED}
        for mark, encoding in (
            ({"type": "rule", "strokeWidth": 1.5, "clip": True}, WHISKER),
            (cap, {"x": {"field": "low", "type": "quantitative"}}),
            (cap, {"x": {"field": "high", "type": "quantitative"}}),
        )
    ]


def _latency_row(entry: Entry) -> Spec:
    bounds, relative = interval_ms(entry.result), entry.result.relative
    low, high = bounds or (None, None)
    tip = f"{entry.label}\n{timing(entry.time_ms, bounds)}"
    if relative and relative.ratio > 1:
        tip += f"\n{times(relative.ratio)} the fastest's time: {rank_text(relative)}"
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
