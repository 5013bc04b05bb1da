"""What all charts share: colours, axes, legends and themes."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

from inferdyno.render.cases import grouped
from inferdyno.spec.catalog import ENGINES

Spec = dict[str, Any]

VEGA_LITE = "6.1"
"""The version that the definitions are written for."""

ROW_HEIGHT = 42
"""Pixels for each row of a `row_axis`."""

_LABEL_LETTER_PX = 5.7
_PLUGIN_COLOURS = ("#aa4499", "#44aa99", "#888888", "#cc6677", "#117733")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left")
_DASHES = ((1, 0), (6, 3), (2, 2), (8, 3, 2, 3))

_TICK_LABELS = {
    "time": "datum.value < 1 ? format(datum.value * 1e3, '.3~r') + ' µs' : datum.value < 1e3 ? "
    "format(datum.value, '.3~r') + ' ms' : format(datum.value / 1e3, '.3~r') + ' s'",
    "count": "format(datum.value, '.3~s')",
    "plain": "format(datum.value, ',.4~r')",
}
Unit = Literal["time", "count", "plain"]

TOOLTIP = {"field": "tip", "type": "nominal"}
"""Every hoverable mark has a `tip`: lines of plain text, the first of which is a heading.

The page's filter keeps such a row if its texts hold the words. `about` is for words that no other
text has. Rows that share its `label` or `series` go with it.
"""


@dataclass(frozen=True)
class Chart:
    """One panel. Whoever draws it sets its width and writes its title and note."""

    title: str
    note: str
    spec: Spec
    min_width: int = 0
    """In pixels. On a narrower screen the chart scrolls."""


def engine_colour(engine: str) -> str:
    """Depends on the name alone, so it is the same in every chart of every report."""
    spare = _PLUGIN_COLOURS[zlib.crc32(engine.encode(errors="replace")) % len(_PLUGIN_COLOURS)]
    return ENGINES[engine].colour if engine in ENGINES else spare


def row_colour() -> Spec:
    """For marks whose data carry a `colour`."""
    return {"field": "colour", "type": "nominal", "scale": None}


@dataclass(frozen=True)
class Key:
    """The look of each series: its engine's colour, and a shape and a dash of its own."""

    engines: Mapping[str, str]
    """Each series' engine, for the whole report."""

    def channels(self, shown: Iterable[str]) -> tuple[Spec, Spec]:
        """Colour and shape encodings of the field `series`, which share one legend."""
        names = sorted(set(shown))
        shapes = dict(zip(sorted(self.engines), cycle(_SHAPES), strict=False))

        def channel(values: list[str]) -> Spec:
            scale = {"domain": names, "range": values}
            legend = {"title": None, "symbolOpacity": 1}
            return {"field": "series", "type": "nominal", "legend": legend, "scale": scale}

        colours = [engine_colour(self.engines[name]) for name in names]
        return channel(colours), channel([shapes[name] for name in names])

    def dashes(self) -> dict[str, tuple[int, ...]]:
        """The first series of each colour is solid."""
        by_colour = grouped(sorted(self.engines), lambda name: engine_colour(self.engines[name]))
        return {
            name: dash
            for alike in by_colour.values()
            for name, dash in zip(alike, cycle(_DASHES), strict=False)
        }


def log_axis(field: str, title: str, values: Iterable[float], unit: Unit) -> Spec:
    """A logarithmic position that just holds `values`, with round ticks."""
    ordered = sorted(values)
    decades = math.log10(ordered[-1] / ordered[0])
    margin = 10 ** max(0.04 * decades, 0.03)
    low, high = ordered[0] / margin, ordered[-1] * margin
    axis: Spec = {"labelExpr": _TICK_LABELS[unit], "tickCount": 5}
    if decades > 0.7:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        steps = (1,) if decades > 2.2 else (1, 2, 5)
        ticks = [step * 10.0**power for power in powers for step in steps]
        # Vega drops the labels of the ticks that exceed its tick count.
        axis |= {"values": [tick for tick in ticks if low <= tick <= high], "tickCount": 50}
    scale = {"type": "log" if decades > 0.7 else "linear", "domain": [low, high], "nice": False}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": axis}


def zero_axis(field: str, title: str, top: float, unit: Unit) -> Spec:
    """A linear position from zero, for bars."""
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"domain": [0, top], "nice": False},
        "axis": {"labelExpr": f"datum.value == 0 ? '0' : {_TICK_LABELS[unit]}", "tickCount": 5},
    }


def row_axis(labels: Iterable[str]) -> Spec:
    """One row for each `label`, named above its marks, where a phone has room for a long name."""
    axis = {
        "title": None, "domain": False, "ticks": False, "labelAlign": "left", "labelPadding": -4,
        "labelOffset": -15, "labelFontSize": 12, "zindex": 1,
        "labelLimit": {"expr": "width"},
    }  # fmt: skip
    scale = {"domain": list(labels), "paddingInner": 0, "paddingOuter": 0.1, "align": 1}
    return {"field": "label", "type": "nominal", "axis": axis, "scale": {"type": "band", **scale}}


def rows_height(count: int) -> int:
    """Pixels for that many rows of a `row_axis`."""
    return ROW_HEIGHT * count + 10


def layered(rows: Sequence[Spec], height: int, encoding: Spec, *layers: Spec) -> Spec:
    """A definition whose layers share `rows` and `encoding`."""
    return {"data": {"values": rows}, "height": height, "encoding": encoding, "layer": layers}


def at_width(spec: Spec, width: int) -> Spec:
    """For a panel beside others, whose text may reach past its plot.

    There `width` in an expression is not the panel's own, so none may be left.
    """

    def fixed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(fixed, value))
        if value == {"expr": "width"}:
            return width
        if isinstance(value, dict):
            return {key: fixed(item) for key, item in value.items() if key != "rangeMax"}
        return value

    return {**fixed(spec), "width": width}


def labels_width(spec: Spec) -> int:
    """About how many pixels the longest name on its `row_axis` takes in an image."""
    rows = spec.get("data", {}).get("values", ())
    return round(_LABEL_LETTER_PX * max((len(row.get("label", "")) for row in rows), default=0))


def legend_width(spec: Spec, letter_px: float = 6.7) -> int:
    """About how many pixels a column of its legend takes, by default in a browser's widest font."""
    rows = spec.get("data", {}).get("values", ())
    longest = max((len(row.get("series") or row.get("kind") or "") for row in rows), default=0)
    return round(letter_px * min(longest or 45, 80)) + 32


def theme(*, dark: bool) -> Spec:
    """A Vega-Lite configuration. A mark with no colour of its own is drawn in the page's ink."""
    ink, soft, line, grid, card = (
        ("#e6e9ed", "#a2abb6", "#59626d", "#2a3038", "#191d23")
        if dark
        else ("#1c2128", "#57606a", "#b6bec7", "#e9ecef", "#ffffff")
    )
    return {
        "background": "transparent" if dark else "#ffffff",
        "font": "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif",
        "aria": False,
        "view": {"stroke": None},
        "axis": {
            "labelColor": soft, "titleColor": soft, "domainColor": line, "tickColor": line,
            "gridColor": grid, "labelFontSize": 11, "titleFontSize": 12, "titlePadding": 8,
            "titleFontWeight": "normal", "labelOverlap": "greedy", "labelSeparation": 6,
        },
        "axisBand": {"labelColor": ink, "labelOverlap": False},
        "legend": {
            "orient": "bottom", "labelColor": ink, "titleColor": soft, "labelFontSize": 12,
            "titleFontWeight": "normal", "symbolLimit": 60,
            "symbolSize": 70, "columnPadding": 14, "offset": 10,
        },
        "title": {
            "anchor": "start", "color": ink, "subtitleColor": soft, "fontSize": 15, "offset": 10,
            "subtitleFontSize": 11.5, "subtitlePadding": 5,
        },
        "text": {"color": ink, "fontSize": 12},
        "rule": {"color": ink},
        "tick": {"color": ink, "opacity": 1},
        "line": {"color": ink},
        "rect": {"color": soft},
        # Around text and points, so that lines behind them do not run through them.
        "style": {
            "halo": {"stroke": card, "strokeWidth": 4, "strokeJoin": "round"},
            "rim": {"stroke": card, "strokeWidth": 0.8},
        },
    }  # fmt: skip
