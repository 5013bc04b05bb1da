"""Points with their names beside them, and the Pareto front."""

import math
from collections.abc import Sequence
from dataclasses import replace

from inferdyno.render.cases import grouped
from inferdyno.render.charts.placing import LINE_PX, Spot, name_width, places
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, layered
from inferdyno.render.wording import clipped

LEFT_AND_UP, RIGHT_AND_UP = (-1, 1), (1, 1)
"""Where the better points lie."""

_HEIGHTS = (280, 760)
_LONGEST_NAME = 38
_MOST_NAMES = 100
_CROWDED_PX = 1100
"""Names that together take more than this need a wide chart."""
_NARROW, _WIDE, _AXIS = 300, 620, 62
_SIZE = 80
_TOUCHING = (0.012, 0.018)
"""Shares of the two axes within which one point would hide another."""


def pareto_front(rows: Sequence[Spec], x: str, y: str, better: tuple[int, int]) -> list[Spec]:
    """The rows that no other beats in both fields, from the best in `x` to the best in `y`."""
    front: list[Spec] = []
    for row in sorted(rows, key=lambda row: (-better[0] * row[x], -better[1] * row[y])):
        if not front or better[1] * row[y] > better[1] * front[-1][y]:
            front.append(row)
    return front


def scatter_chart(
    title: str,
    note: str,
    rows: Sequence[Spec],
    key: Key,
    x: Spec,
    y: Spec,
    *,
    better: tuple[int, int] | None = None,
    behind: Sequence[Spec] = (),
) -> Chart:
    """Rows have `series`, `tip`, a `name` that may be empty, and the axes' fields.

    They may have a whisker's `low` and `high`, and a `size`. The axes' scales need domains. With
    `better`, a line shows the Pareto front. `behind` are more layers.
    """
    front = pareto_front(rows, x["field"], y["field"], better) if better else []
    rows = [{**row, "on_front": any(row is best for best in front)} for row in rows]
    colour, shape = key.channels(row["series"] for row in rows)
    size = {"field": "size", "type": "quantitative", "scale": None, "legend": None}
    layers = [*behind, *([_front_line(x, y, better)] if better and len(front) > 1 else ())]
    if any(row.get("low") is not None for row in rows):
        span = {"y": {**y, "field": "low"}, "y2": {"field": "high"}, "color": colour}
        bounded = [{"filter": "isValid(datum.low)"}]
        layers += [
            {"mark": {"type": "rule", "strokeWidth": 1.3}, "encoding": span, "transform": bounded}
        ]
    dots = {
        "mark": {"type": "point", "filled": True, "opacity": 0.9, "style": ["point", "rim"]},
        "encoding": {"color": colour, "shape": shape, "size": size, "tooltip": TOOLTIP},
    }
    spec = layered(_piled(rows, x, y), 0, {"x": x, "y": y}, *layers, *_name_layers(x, y), dots)
    note += " The dashed line is the Pareto front." if len(front) > 1 else ""
    if sum(bool(row["name"]) for row in rows) > _MOST_NAMES:
        note += " There is room to name only the front."
    return with_names_placed(Chart(title, note.strip(), {**spec, "usermeta": {"named": True}}))


def with_names_placed(chart: Chart) -> Chart:
    """A scatter chart with the size that its names need, and a place for each. Others stay.

    Points that touch and have one name share it.
    """
    spec = chart.spec
    if "named" not in spec.get("usermeta", ()):
        return chart
    rows, x, y = spec["data"]["values"], spec["encoding"]["x"], spec["encoding"]["y"]
    named = [row for row in sorted(rows, key=lambda row: not row["on_front"]) if row["name"]]
    named = [row for row in named if row["on_front"] or len(named) <= _MOST_NAMES]
    firsts = [alike[0] for alike in grouped(named, lambda r: (r["pile"], r["name"])).values()]
    names = [clipped(row["name"], _LONGEST_NAME) for row in firsts]
    height = min(max(_HEIGHTS[0], 1.3 * LINE_PX * len(names)), _HEIGHTS[1])
    width = _WIDE if sum(map(name_width, names)) > _CROWDED_PX else 0
    spots = [_spot(name, row, x, y, height) for name, row in zip(names, firsts, strict=True)]
    others = [_spot("", row, x, y, height) for row in rows if not any(row is f for f in firsts)]
    found = places([*spots, *others], (width or _NARROW) - _AXIS, height)
    placed = {
        (row["pile"], row["name"]): {"shown": name, **place._asdict()}
        for row, name, place in zip(firsts, names, found, strict=False)
    }
    values = [row | placed.get((row["pile"], row["name"]), {}) for row in rows]
    sized = {**spec, "data": {"values": values}, "height": round(height)}
    return replace(chart, spec=sized, min_width=width)


def _piled(rows: Sequence[Spec], x: Spec, y: Spec) -> list[Spec]:
    """Points that touch get one `pile`, in which each is smaller than the one beneath it."""
    piles: dict[tuple[float, float], list[Spec]] = {}
    for row in rows:
        at = (_share(x, row[x["field"]]), _share(y, row[y["field"]]))
        near = (p for p in piles if all(abs(p[n] - at[n]) < _TOUCHING[n] for n in (0, 1)))
        piles.setdefault(next(near, at), []).append(row)
    piled = []
    for number, pile in enumerate(piles.values()):
        pile.sort(key=lambda row: -row.get("size", _SIZE))
        for depth, row in enumerate(pile):
            step = 1 if len(pile) == 1 or "size" in row else max(2 * 0.35**depth, 0.25)
            piled.append({**row, "pile": number, "size": row.get("size", _SIZE) * step})
    return piled


def _share(axis: Spec, value: float) -> float:
    scale = math.log if axis["scale"].get("type") == "log" else float
    low, high = map(scale, axis["scale"]["domain"])
    return (scale(value) - low) / (high - low)


def _spot(name: str, row: Spec, x: Spec, y: Spec, height: float) -> Spot:
    def pixels(field: str) -> float:
        return height * (1 - _share(y, row[field]))

    whisker = None if row.get("low") is None else (pixels("high"), pixels("low"))
    return Spot(name, _share(x, row[x["field"]]), pixels(y["field"]), whisker)


def _front_line(x: Spec, y: Spec, better: tuple[int, int]) -> Spec:
    """`pareto_front` of the rows that the page's filter leaves.

    It goes in steps, since nothing was measured between its points.
    """
    in_turn = {"sort": [{"field": "cost"}, {"field": "loss"}], "ignorePeers": True}
    front = [
        {"calculate": f"{-better[0]} * datum.{x['field']}", "as": "cost"},
        {"calculate": f"{-better[1]} * datum.{y['field']}", "as": "loss"},
        {"window": [{"op": "min", "field": "loss", "as": "least"}], **in_turn},
        {"window": [{"op": "row_number", "as": "turn"}], "groupby": ["least"], **in_turn},
        {"filter": "datum.turn == 1"},
    ]
    mark = {"type": "line", "interpolate": "step-after", "strokeDash": [5, 4], "strokeWidth": 1.2}
    order = {"order": {"field": "cost", "type": "quantitative"}}
    return {"transform": front, "mark": {**mark, "opacity": 0.6}, "encoding": order}


def _name_layers(x: Spec, y: Spec) -> list[Spec]:
    """A thin line leads from a point to a name that had to move away."""
    offsets = {name: {"expr": f"datum.{name}"} for name in ("dx", "dy", "align")}
    text = {"type": "text", "fontSize": 11, **offsets}
    leader = {
        "type": "rule", "strokeWidth": 0.6, "opacity": 0.55,
        "x2Offset": {"expr": "datum.align == 'center' ? 0 : datum.dx * 0.85"},
        "y2Offset": {"expr": "datum.dy - (datum.align == 'center' ? (datum.dy < 0 ? -6 : 6) : 0)"},
    }  # fmt: skip
    ends = {"x2": {"field": x["field"]}, "y2": {"field": y["field"]}}
    # After the page's filter, the first that is left of those which share a name has it.
    once = [
        {"filter": "isValid(datum.shown)"},
        {"window": [{"op": "row_number", "as": "turn"}], "groupby": ["pile", "name"]},
        {"filter": "datum.turn == 1"},
    ]
    words = {"encoding": {"text": {"field": "shown"}}, "transform": once}
    return [
        {"mark": leader, "encoding": ends, "transform": [*once, {"filter": "abs(datum.dy) > 4"}]},
        {"mark": {**text, "style": "halo"}, **words},
        {"mark": text, **words},
    ]
