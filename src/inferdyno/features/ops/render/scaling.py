"""Charts of every shape: how each operator scales, and where it lies under the roofline."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from inferdyno.features.ops.render.points import USUAL_PRECISION, Point, pooled_ms
from inferdyno.render.cases import ceiling_of, date_text, grouped, subject_text
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, Unit, layered, log_axis
from inferdyno.render.wording import figure, flop_count, listed, share, timing
from inferdyno.spec.results import Ceiling, Run
from inferdyno.spec.words import count

# A line through more sizes than this zigzags between unlike shapes, and hides the trend.
_MOST_SIZES = 12
_MOST_FAINT_POINTS = 500
_MOST_POINTS = 500
_CELLS_A_DECADE = 10


def scaling_charts(name: str, points: Sequence[Point], key: Key) -> list[Chart]:
    """Time and throughput against FLOPs. Empty where no point has a FLOP count."""
    sized = [(point.result.flops, point) for point in points if point.result.flops]
    if not sized:
        return []
    exact = len({flops for flops, _ in sized}) <= _MOST_SIZES
    bins = grouped(
        sized, lambda pair: (pair[1].series, pair[0] if exact else round(2 * math.log10(pair[0])))
    )
    pooled = [_rows(members) for members in bins.values()]
    singles = (
        [_rows([pair]) for pair in sized] if len(bins) < len(sized) <= _MOST_FAINT_POINTS else []
    )
    x = log_axis("x", "FLOPs per call", (time["x"] for time, _ in pooled + singles), "count")
    note = _note(points, pooled=len(bins) < len(sized), faint=bool(singles))

    def lines(side: int, title: str, unit: Unit) -> Spec:
        rows, faint = [pair[side] for pair in pooled], [pair[side] for pair in singles]
        y = log_axis("y", title, heights(rows) + [row["y"] for row in faint], unit)
        return banded_lines(rows, key, x, y, faint)

    return [
        Chart(f"{name}: time", f"Lower is better. {note}", lines(0, "Time per call", "time")),
        Chart(f"{name}: throughput", f"Higher is better. {note}", lines(1, "GFLOPS", "plain")),
    ]


def _rows(members: Sequence[tuple[int, Point]]) -> tuple[Spec, Spec]:
    points = [point for _, point in members]
    flops = geometric_mean(flops for flops, _ in members)
    time_ms, bounds = pooled_ms(points)
    work = flops / 1e6
    shapes = {subject_text(point.result) for point in points}
    tip = (
        points[0].series,
        min(shapes) if len(shapes) == 1 else count(len(shapes), "shape"),
        timing(time_ms, bounds),
        f"{flop_count(round(flops))} FLOPs at {figure(work / time_ms)} GFLOPS",
        f"Geometric mean of {len(points):,} results" if len(points) > 1 else "",
    )
    rate_bounds = bounds and (work / bounds[1], work / bounds[0])
    return (
        point_row(points[0].series, flops, time_ms, bounds, tip),
        point_row(points[0].series, flops, work / time_ms, rate_bounds, tip),
    )


def _note(points: Sequence[Point], *, pooled: bool, faint: bool) -> str:
    machines = len({point.result.system for point in points})
    bounded = [point.interval_ms is not None for point in points]
    where = "" if all(bounded) else ", where every result has one"
    bands = f"Bands are 95% intervals{where}."
    note = bands if any(bounded) else "These results have no intervals."
    if pooled:
        across = f", across {machines} machines" if machines > 1 else ""
        note += f" Lines join the geometric means of similar sizes{across}."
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
    rows = [_row(point) for point in points]
    if len(rows) > _MOST_POINTS:
        rows = list({_cell(row): row for row in rows}.values())
    roof = _roof(ceiling, [row["x"] for row in rows])
    x = log_axis("x", "FLOPs per byte", (row["x"] for row in rows + roof), "plain")
    y = log_axis("y", "GFLOPS", (row["y"] for row in rows + roof), "plain")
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


def _row(point: Point) -> Spec:
    result, gflops = point.result, point.gflops or 0
    tip = f"{point.series}\n{subject_text(result)}\n{figure(gflops)} GFLOPS"
    if result.roofline_share is not None:
        tip += f", {share(result.roofline_share)} of the roofline"
    if result.cache_resident:
        tip += "\nFits in the cache"
    return {
        "series": point.series,
        "x": (result.flops or 0) / (result.bytes_moved or 1),
        "y": gflops,
        "cached": bool(result.cache_resident),
        "tip": tip,
    }


def _cell(row: Spec) -> tuple[object, ...]:
    position = (round(_CELLS_A_DECADE * math.log10(row[axis])) for axis in "xy")
    return (row["series"], row["cached"], *position)


def _roof(ceiling: Ceiling, intensities: Sequence[float]) -> list[Spec]:
    peak, bandwidth = ceiling.gflops or math.inf, ceiling.bandwidth_gb_s or math.inf
    ridge = [peak / bandwidth] if math.isfinite(peak + bandwidth) else []
    ends = [min(*intensities, *ridge, math.inf) / 1.5, max(*intensities, *ridge, 0) * 1.5]
    return [{"x": x, "y": min(peak, bandwidth * x)} for x in sorted(ends + ridge)]
