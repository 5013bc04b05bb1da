"""Bars with their figures beside them, and intervals as whiskers."""

import math
from collections.abc import Sequence

from inferdyno.render.cases import common_words, interval_ms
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
_LETTER_PX, _ROOM_PX = 7, 42
_HEADROOM = 1.22


def bar(x: Spec, colour: Spec | None = None, **mark: float) -> Spec:
    """A layer of bars, by default in each row's own `colour`."""
    encoding = {"x": x, "color": colour or row_colour()}
    return {"mark": {"type": "bar", "size": 14, **mark}, "encoding": encoding}


def labelled_bars(rows: Sequence[Spec], end: str, *layers: Spec) -> Spec:
    """Each row's `label` above its marks, and its `text` after both its `end` and its `high`.

    A `high` beyond the first layer's axis is `cut`, and a whisker that is cut ends in an arrow.
    """
    top = layers[0].get("encoding", {}).get("x", {}).get("scale", {}).get("domain", [math.inf])[-1]
    rows = [
        {**row, "high": max(row[end], top / _HEADROOM), "cut": True}
        if (row.get("high") or -math.inf) > top
        else row
        for row in rows
    ]
    # An axis has room for a short figure past its longest bar. A long one shortens the axis.
    spare = max(0, _LETTER_PX * max((len(row["text"]) for row in rows), default=0) - _ROOM_PX)
    scale = {"rangeMax": {"expr": f"width - {spare}"}}
    figures = {
        "x": {"field": "after", "type": "quantitative", "scale": scale},
        "text": {"field": "text"},
    }
    arrow = {
        "mark": {"type": "text", "text": "›", "fontSize": 20, "dx": -1},
        "encoding": {"x": {"field": "high", "type": "quantitative"}},
        "transform": [{"filter": "datum.cut"}],
    }
    return layered(
        [{**row, "after": max(row[end], row.get("high") or row[end])} for row in rows],
        rows_height(len(rows)),
        {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        *layers,
        *([arrow] if any(row.get("cut") for row in rows) else ()),
        {"mark": {"type": "text", "align": "left", "dx": 8}, "encoding": figures},
    )


def latency_chart(ranking: Ranking, beside: Sequence[Entry] = ()) -> Chart:
    """A bar for each valid result, with its interval, on an axis that also holds `beside`."""
    every = [_latency_row(entry) for entry in (*ranking.entries, *beside)]
    rows = every[: len(ranking.entries)]
    # Two or three processes can give an interval that would flatten every bar.
    top = min(max(row["high"] or row["ms"] for row in every), 3 * max(row["ms"] for row in every))
    for row in rows:
        if row["high"] and row["high"] > top:
            row |= {"high": top, "cut": True}
    x = zero_axis("ms", "Time per call", top * _HEADROOM, "time")
    spec = labelled_bars(rows, "ms", bar(x), *whiskers(rows))
    return Chart(f"Latency: {ranking.title}", f"Shorter is better. {whisker_note(rows)}", spec)


def whisker_note(rows: Sequence[Spec]) -> str:
    """What they are, or that there are none."""
    if all(row["low"] is None for row in rows):
        return "These results have no intervals."
    cut = " An arrow runs off the scale." if any(row.get("cut") for row in rows) else ""
    return f"Whiskers are 95% intervals.{cut}"


def whiskers(rows: Sequence[Spec] | None = None) -> list[Spec]:
    """Layers that draw each row's `low` and `high`. None for rows that have no intervals."""
    if rows is not None and all(row["low"] is None for row in rows):
        return []
    cap = {"type": "tick", "size": 8, "thickness": 1.5, "clip": True}
    low, high = ({"x": {"field": end, "type": "quantitative"}} for end in ("low", "high"))
    parts = [
        ({"type": "rule", "strokeWidth": 1.5, "clip": True}, WHISKER, "isValid(datum.low)"),
        (cap, low, "isValid(datum.low)"),
        (cap, high, "isValid(datum.low) && !datum.cut"),
    ]
    return [{"mark": m, "encoding": e, "transform": [{"filter": test}]} for m, e, test in parts]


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
        "about": common_words([entry.result]),
        "text": duration(entry.time_ms),
        "tip": tip,
    }
