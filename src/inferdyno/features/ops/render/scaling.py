"""Charts of every shape: how each operator scales, and where it lies under the roofline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from inferdyno.features.ops.render.families import family_of, window_of
from inferdyno.features.ops.render.points import (
    USUAL_PRECISION,
    Point,
    geometric_mean,
    pooled_ms,
    shared_words,
)
from inferdyno.render.cases import ceiling_of, date_text, grouped, subject_text
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, Unit, layered, log_axis
from inferdyno.render.wording import figure, flop_count, listed, share, timing
from inferdyno.spec.results import Ceiling, Run
from inferdyno.spec.words import count

# A line through more sizes than this hides the trend.
_MOST_SIZES = 12
_MOST_FAINT_POINTS = 500
_MOST_POINTS = 500
_CELLS_A_DECADE = 10
_SIDES: Sequence[tuple[str, str, str, Unit]] = (
    ("time", "Lower", "Time per call", "time"),
    ("throughput", "Higher", "GFLOPS", "plain"),
)


class _Panel(NamedTuple):
    """Each pair is a point's row on the chart of time, and its row on that of throughput."""

    title: str
    note: str
    pooled: list[tuple[Spec, Spec]]
    singles: list[tuple[Spec, Spec]]


def scaling_charts(name: str, points: Sequence[Point], key: Key) -> list[Chart]:
    """Time and throughput against FLOPs, for each family of shapes, all on the same axes.

    Several operators get one pair of charts, with no lines. Empty where no point has FLOPs.
    """
    sized = [point for point in points if point.result.flops]
    joined = len({point.operator for point in sized}) == 1
    families = grouped(sized, lambda point: family_of(point.result) if joined else "")
    panels = [
        _panel(f"{name}, {family}" if len(families) > 1 else name, members, joined=joined)
        for family, members in families.items()
    ]
    if not panels:
        return []
    pooled = [pair for panel in panels for pair in panel.pooled]
    singles = [pair for panel in panels for pair in panel.singles]
    x = log_axis("x", "FLOPs per call", (time["x"] for time, _ in pooled + singles), "count")

    def chart(panel: _Panel, side: int) -> Chart:
        what, better, title, unit = _SIDES[side]
        spanned = heights([pair[side] for pair in pooled]) + [pair[side]["y"] for pair in singles]
        rows, faint = ([pair[side] for pair in pairs] for pairs in (panel.pooled, panel.singles))
        spec = banded_lines(rows, key, x, log_axis("y", title, spanned, unit), faint, joined=joined)
        return Chart(f"{panel.title}: {what}", f"{better} is better. {panel.note}", spec)

    return [chart(panel, side) for panel in panels for side in range(len(_SIDES))]


def _panel(title: str, points: Sequence[Point], *, joined: bool) -> _Panel:
    sizes = {point.result.flops or 0 for point in points}
    exact = len(sizes) <= _MOST_SIZES
    bin_of = {size: size if exact else round(2 * math.log10(size)) for size in sizes}
    examples = {point.shape: point.result for point in points}
    lines = {shape: window_of(result) if joined else "" for shape, result in examples.items()}
    bins = grouped(points, lambda p: (p.series, lines[p.shape], bin_of[p.result.flops or 0]))
    pooled = [_rows(bins[place], line=place[1]) for place in sorted(bins)]
    singles = [_rows([p]) for p in points] if len(bins) < len(points) <= _MOST_FAINT_POINTS else []
    note = _note(points, pooled=len(bins) < len(points), faint=bool(singles), joined=joined)
    if len(set(lines.values())) > 1:
        note += " A line joins shapes of one kernel size and stride."
    return _Panel(title, note, pooled, singles)


def _rows(points: Sequence[Point], line: str = "") -> tuple[Spec, Spec]:
    flops = geometric_mean([point.result.flops or 0 for point in points])
    time_ms, bounds = pooled_ms(points)
    work = flops / 1e6
    shapes = {(point.operator, point.shape) for point in points}
    tip = (
        points[0].series,
        subject_text(points[0].result) if len(shapes) == 1 else count(len(shapes), "shape"),
        timing(time_ms, bounds),
        f"{flop_count(round(flops))} FLOPs at {figure(work / time_ms)} GFLOPS",
        f"Geometric mean of {len(points):,} results" if len(points) > 1 else "",
    )
    rate_bounds = bounds and (work / bounds[1], work / bounds[0])
    about = {"about": shared_words(points), "line": line}
    return (
        point_row(points[0].series, flops, time_ms, bounds, tip) | about,
        point_row(points[0].series, flops, work / time_ms, rate_bounds, tip) | about,
    )


def _note(points: Sequence[Point], *, pooled: bool, faint: bool, joined: bool) -> str:
    machines = len({point.result.system for point in points})
    bounded = [point.interval_ms is not None for point in points]
    where = "" if all(bounded) else ", where every result has one"
    bands = f"{'Bands' if joined else 'Whiskers'} are 95% intervals{where}."
    note = bands if any(bounded) else "These results have no intervals."
    if pooled:
        across = f", across {machines} machines" if machines > 1 else ""
        note += f" Solid points are the geometric means of similar sizes{across}."
    return note + (" Faint points are single results." if faint else "")


def roofline_charts(runs: Sequence[Run], points: Sequence[Point], key: Key) -> list[Chart]:
    """One for each measured ceiling, from the newest sweep of each machine that has it.

    A sweep with under half the points of another is passed over, so that it hides no full one.
    """
    placed = (point for point in points if point.gflops and point.result.bytes_moved)
    roofs = grouped(placed, lambda point: (point.run, ceiling_of(runs[point.run], point.result)))
    sweeps: dict[str, list[tuple[Ceiling, list[Point]]]] = {}
    for run, ceiling in sorted(roofs, key=lambda roof: date_text(runs[roof[0]].started) or ""):
        if ceiling and (ceiling.gflops or ceiling.bandwidth_gb_s):
            members = roofs[run, ceiling]
            threads = f", {count(ceiling.threads, 'thread')}" if ceiling.threads else ""
            name = f"{members[0].result.system}, {ceiling.device} {ceiling.precision}{threads}"
            sweeps.setdefault(name, []).append((ceiling, members))
    newest = {}
    for name, found in sweeps.items():
        most = max(len(members) for _, members in found)
        newest[name] = next(sweep for sweep in reversed(found) if 2 * len(sweep[1]) >= most)
    names = sorted(newest, key=lambda name: (newest[name][0].precision != USUAL_PRECISION, name))
    return [_roofline(name, *newest[name], key) for name in names]


def _roofline(name: str, ceiling: Ceiling, points: Sequence[Point], key: Key) -> Chart:
    drawn = {_cell(p): p for p in points}.values() if len(points) > _MOST_POINTS else points
    # The filter finds a point by its sizes, unless it stands for several shapes.
    is_whole = len(drawn) == len(points)
    rows: list[Spec] = [{**_row(p), "about": p.shape} if is_whole else _row(p) for p in drawn]
    roof = _roof(ceiling, [row["x"] for row in rows])
    x = log_axis("x", "FLOPs per byte", _a_decade(rows + roof, "x"), "plain")
    y = log_axis("y", "GFLOPS", _a_decade(rows + roof, "y"), "plain")
    colour, shape = key.channels(row["series"] for row in rows)
    solid = {"condition": {"test": "datum.cached", "value": 0}, "value": 0.85}
    spec = layered(
        rows,
        300,
        {"x": x, "y": y},
        {"data": {"values": roof}, "mark": {"type": "line", "strokeWidth": 1.5}},
        {
            "mark": {"type": "point", "size": 40, "strokeWidth": 1.2, "opacity": 0.9},
            "encoding": {
                "stroke": colour, "fill": colour, "shape": shape, "fillOpacity": solid,
                "tooltip": TOOLTIP,
            },
        },
    )  # fmt: skip
    limits = ((ceiling.bandwidth_gb_s, "GB/s"), (ceiling.gflops, "GFLOPS"))
    note = (
        f"The roof is {listed([f'{figure(value)} {unit}' for value, unit in limits if value])}, "
        "the best measured. Hollow points fit in the cache, so they can lie above the slope."
    )
    if len(rows) < len(points):
        note += " Points that overlap are drawn once."
    return Chart(f"Roofline: {name}", note, spec)


def _a_decade(rows: Sequence[Spec], field: str) -> list[float]:
    """A shorter span would get a linear axis, on which the roof is no straight line."""
    values = [row[field] for row in rows]
    return [*values, max(values) / 10]


def _row(point: Point) -> Spec:
    result, gflops = point.result, point.gflops or 0
    tip = f"{point.series}\n{subject_text(result)}\n{figure(gflops)} GFLOPS"
    if result.roofline_share is not None:
        tip += f", {share(result.roofline_share)} of the roofline"
    if result.cache_resident:
        tip += "\nFits in the cache"
    return {
        "series": point.series,
        "x": _intensity(point),
        "y": gflops,
        "cached": bool(result.cache_resident),
        "tip": tip,
    }


def _intensity(point: Point) -> float:
    return (point.result.flops or 0) / (point.result.bytes_moved or 1)


def _cell(point: Point) -> tuple[object, ...]:
    position = (
        round(_CELLS_A_DECADE * math.log10(v)) for v in (_intensity(point), point.gflops or 1)
    )
    return (point.series, bool(point.result.cache_resident), *position)


def _roof(ceiling: Ceiling, intensities: Sequence[float]) -> list[Spec]:
    peak, bandwidth = ceiling.gflops or math.inf, ceiling.bandwidth_gb_s or math.inf
    ridge = [peak / bandwidth] if math.isfinite(peak + bandwidth) else []
    ends = [min(*intensities, *ridge, math.inf) / 1.5, max(*intensities, *ridge, 0) * 1.5]
    return [{"x": x, "y": min(peak, bandwidth * x)} for x in sorted(ends + ridge)]
