"""Charts of libraries: their totals, their times by shape, and a selector's tree."""

from collections.abc import Iterable, Sequence
from itertools import count, cycle

from inferdyno.features.conv.analysis.contests import Contest
from inferdyno.features.conv.analysis.selector import leaves
from inferdyno.features.conv.render.wording import over, question
from inferdyno.render.charts.bars import bar, labelled_bars
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Spec,
    engine_colour,
    layered,
    log_axis,
    row_colour,
    zero_axis,
)
from inferdyno.render.wording import duration
from inferdyno.spec.convolutions import Score, Split
from inferdyno.spec.libraries import LIBRARIES, SELECTOR

_NO_LIBRARY = "#888888"
_SPARE_COLOURS = ("#d55e00", "#56b4e9", "#117733", "#d55e00", "#56b4e9", "#aa4499")
_COLOURS = {
    SELECTOR: _NO_LIBRARY,
    **dict(zip((n for n, one in LIBRARIES.items() if one.engine != n), cycle(_SPARE_COLOURS))),
}
_MOST_LEAVES = 200
_MOST_POINTS = 5000
_LEVEL_PIXELS = 125


def _colour(library: str) -> str:
    """The same in every chart. Libraries that share an engine differ on any one device."""
    return _COLOURS.get(library) or engine_colour(library)


def totals_chart(title: str, ways: Sequence[tuple[str, Score]], libraries: Iterable[str]) -> Chart:
    """A bar for each way of choosing. Labels alone give the share of shapes missed."""
    rows, known = [], set(libraries)
    for label, score in ways:
        text = f"{score.missed:.0%}"
        if score.total_ms is not None and score.over_best is not None:
            text = f"{duration(score.total_ms)}, {over(score.over_best)} over"
        colour = _colour(score.name) if score.name in known else _NO_LIBRARY
        value = 100 * score.missed if score.total_ms is None else score.total_ms
        rows.append({"label": label, "value": value, "text": text, "colour": colour})
        rows[-1]["tip"] = f"{label}\n{text}"
    top = 1.45 * max(row["value"] for row in rows) or 1  # type: ignore[type-var, operator]
    first = ways[0][1]
    x = zero_axis("value", "Shapes missed, in percent", min(top, 112), "plain")
    note, rule = "Shorter is better. Labels give no times.", []
    if first.total_ms and first.over_best:
        x = zero_axis("value", "One call of every shape", top, "time")
        note = (
            "Shorter is better. The line is the best possible: the fastest library on each shape."
        )
        best = {"x": {"datum": first.total_ms / first.over_best, "type": "quantitative"}}
        rule = [{"mark": {"type": "tick", "size": 20, "orient": "vertical"}, "encoding": best}]
    return Chart(title, note, labelled_bars(rows, "value", bar(x), *rule))


def shape_charts(title: str, contest: Contest) -> list[Chart]:
    """Each library's time over the fastest's, by the size of the shape."""
    step = 1 + len(contest.results) // _MOST_POINTS
    rows: list[Spec] = [
        {
            "flops": shape.flops,
            "ratio": ms / times[fastest],
            "series": library,
            "tip": f"{shape.name}\n{library}\n{duration(ms)}",
        }
        for shape, times in list(contest.costs.items())[::step]
        if (fastest := contest.fastest(shape))
        for library, ms in times.items()
    ]
    if not rows:
        return []
    names = sorted({row["series"] for row in rows})
    series = {"field": "series", "type": "nominal", "legend": {"title": None, "symbolOpacity": 1}}
    encoding = {
        "x": log_axis("flops", "FLOPs", (row["flops"] for row in rows), "count"),
        "y": log_axis("ratio", "Time over the fastest's", (row["ratio"] for row in rows), "plain"),
        "color": {**series, "scale": {"domain": names, "range": list(map(_colour, names))}},
        "shape": {**series, "scale": {"domain": names}},
        "tooltip": TOOLTIP,
    }
    mark = {"mark": {"type": "point", "filled": True, "size": 36, "opacity": 0.75}}
    note = "Lower is better." + (f" One shape in {step} is shown." if step > 1 else "")
    return [Chart(title, note, layered(rows, 300, encoding, mark))]


def tree_charts(title: str, tree: Split | str) -> list[Chart]:
    """From left to right, with a row for each leaf. Empty for a tree too large to read."""
    if len(leaves(tree)) > _MOST_LEAVES:
        return []
    rows: list[Spec] = []
    places = count()

    def draw(node: Split | str, level: int) -> float:
        if isinstance(node, str):
            y: float = next(places)
            rows.append({"x": level + 0.2, "y": y, "leaf": node, "colour": _colour(node)})
            rows.append({"x": level, "y": y, "x2": level + 0.2, "y2": y})
            return y
        upper, lower = draw(node.le, level + 1), draw(node.gt, level + 1)
        y = (upper + lower) / 2
        rows.append({"x": level, "y": y, "x2": level + 1, "y2": y, "question": question(node)})
        rows.append({"x": level + 1, "y": upper, "x2": level + 1, "y2": lower})
        return y

    draw(tree, 0)
    levels, count_y = max(row["x"] for row in rows) + 0.8, len(leaves(tree))

    def position(field: str, *domain: float) -> Spec:
        scale = {"domain": domain, "nice": False}
        return {"field": field, "type": "quantitative", "axis": None, "scale": scale}

    def layer(having: str, mark: Spec, **channels: Spec) -> Spec:
        only = [{"filter": f"isValid(datum.{having})"}]
        return {"transform": only, "mark": mark, "encoding": channels}

    words = {"type": "text", "align": "left"}
    spec = layered(
        rows,
        30 * count_y + 10,
        {"x": position("x", 0, levels), "y": position("y", count_y - 0.5, -0.5)},
        layer("x2", {"type": "rule", "opacity": 0.5}, x2={"field": "x2"}, y2={"field": "y2"}),
        layer("question", {**words, "dx": 5, "dy": -9}, text={"field": "question"}),
        layer("leaf", {"type": "circle", "size": 110, "opacity": 1}, color=row_colour()),
        layer("leaf", {**words, "dx": 10, "fontWeight": "bold"}, text={"field": "leaf"}),
    )
    note = (
        "The upper branch is yes. Pixels are those of the output, times the batch; depth is the "
        "values in one filter; macs is pixels times depth times K."
    )
    note = "It asks nothing: one library for every shape." if isinstance(tree, str) else note
    return [Chart(title, note, spec, int(_LEVEL_PIXELS * levels))]
