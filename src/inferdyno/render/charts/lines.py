"""Series drawn as points on lines, with their intervals."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from inferdyno.render.cases import common_words
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, layered, log_axis
from inferdyno.render.origins import commit_text, origin_text
from inferdyno.render.rankings import numbered
from inferdyno.render.wording import clipped, timing
from inferdyno.spec.results import Result

CAUTION = "A step may be the machine's doing: only a compare run can tell."
_MOST_NAMES = 12
_LONGEST_NAME = 24


def heights(rows: Sequence[Spec]) -> list[float]:
    """Everything that the vertical axis must hold."""
    return [row[field] for row in rows for field in ("y", "low", "high") if row[field]]


def banded_lines(
    rows: Sequence[Spec],
    key: Key,
    x: Spec,
    y: Spec,
    faint: Sequence[Spec] = (),
    *,
    joined: bool = True,
) -> Spec:
    """Rows have `series`, `x`, `y`, `tip`, and `low` and `high`, which may be None.

    A series has a line for each value of `line` in its rows. The `faint` rows are drawn behind, as
    small points with no line. Points that are not `joined` have neither lines nor bands.
    """
    colour, shape = key.channels(row["series"] for row in rows)
    # With a scale, the dashes would join the legend and outline its symbols.
    dashes, dash = key.dashes(), {"field": "dash", "type": "nominal", "scale": None}
    span = {"y": {**y, "field": "low"}, "y2": {"field": "high"}}
    bounded = [{"filter": "isValid(datum.low)"}]
    # The band breaks at a point that has no interval, and the rule shows a lone point's.
    area = {"type": "area", "opacity": 0.22, "invalid": "break-paths-filter-domains"}
    apart = {"detail": {"field": "line"}} if any(row.get("line") for row in rows) else {}
    band = {"mark": area, "encoding": span | apart}
    rule = {"mark": {"type": "rule", "opacity": 0.7}, "encoding": span, "transform": bounded}
    stroke = {"y": y, "strokeDash": dash, **apart}
    line = {"mark": {"type": "line", "strokeWidth": 1.6}, "encoding": stroke}
    intervals = [band, rule] if joined else [rule]
    behind = {
        "data": {"values": faint},
        "mark": {"type": "point", "filled": True, "size": 22, "opacity": 0.4},
        "encoding": {"y": y, "shape": shape, "tooltip": TOOLTIP},
    }
    spec = layered(
        [{**row, "dash": dashes[row["series"]]} for row in rows],
        260,
        {"x": x, "color": colour},
        *([behind] if faint else ()),
        *(intervals if any(row["low"] for row in rows) else ()),
        *([line] if joined else ()),
        {
            "mark": {"type": "point", "filled": True, "size": 48, "opacity": 1},
            "encoding": {"y": y, "shape": shape, "tooltip": TOOLTIP},
        },
    )
    return {**spec, "usermeta": {"any_height": True}}


def point_row(
    series: str, x: object, y: float, bounds: tuple[float, float] | None, tip: Sequence[str]
) -> Spec:
    """One row for `banded_lines`."""
    low, high = bounds or (None, None)
    text = "\n".join(filter(None, tip))
    return {"series": series, "x": x, "y": y, "low": low, "high": high, "tip": text}


def trend_charts(
    title: str, note: str, rows: Sequence[Spec], key: Key, each: str = "call"
) -> list[Chart]:
    """One chart of the time for `each`, or none where no series was measured twice.

    Runs are evenly spaced, since those of one afternoon would otherwise hide one another.
    """
    if len({(row["series"], row["at"]) for row in rows}) == len({row["series"] for row in rows}):
        return []
    named = dict(sorted({row["at"]: row["name"] for row in rows}.items()))
    pattern = _date_pattern(list(named))
    names = (clipped(name, _LONGEST_NAME) or _dated(at, pattern) for at, name in named.items())
    steps = dict(zip(named, numbered(list(names)), strict=True))
    order = list(steps.values())
    ticks = order[::-1][:: math.ceil(len(order) / _MOST_NAMES)][::-1]
    x = {
        "field": "x",
        "type": "ordinal",
        "title": "Run, oldest first" + ("" if all(named.values()) else " (UTC)"),
        "scale": {"type": "point", "domain": order},
        "axis": {"values": ticks, "labelAngle": -40, "labelOverlap": False},
    }
    placed = [{**row, "x": steps[row["at"]]} for row in sorted(rows, key=lambda row: row["at"])]
    y = log_axis("y", f"Time per {each}", heights(rows), "time")
    bands = "Bands are 95% intervals. " if any(row["low"] for row in rows) else ""
    return [Chart(f"Trend: {title}", bands + note, banded_lines(placed, key, x, y))]


def _dated(at: float, pattern: str) -> str:
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def _date_pattern(moments: Sequence[float]) -> str:
    """The shortest that tells them apart."""
    for pattern in ("%Y-%m-%d", "%b %d %H:%M"):
        if len({_dated(at, pattern) for at in moments}) == len(moments):
            return pattern
    return "%b %d %H:%M:%S"


def trend_row(
    series: str,
    when: datetime,
    time_ms: float,
    bounds: tuple[float, float] | None,
    about: str,
    of: Result,
) -> Spec:
    """One point of a series."""
    tip = (series, origin_text(of), f"{when:%Y-%m-%d %H:%M:%S} UTC", timing(time_ms, bounds), about)
    row = point_row(series, None, time_ms, bounds, tip)
    name = of.label or commit_text(of) or ""
    return {**row, "at": when.timestamp(), "name": name, "about": common_words([of])}
