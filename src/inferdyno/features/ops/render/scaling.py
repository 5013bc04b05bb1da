"""How time and throughput grow with an operator's work."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from inferdyno.features.ops.render.points import Point, pooled_ms
from inferdyno.render.cases import grouped, subject_text
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import Chart, Key, Spec, Unit, log_axis
from inferdyno.render.wording import figure, flop_count, timing
from inferdyno.spec.words import count

# A line through more sizes than this zigzags between unlike shapes, and hides the trend.
_MOST_SIZES = 12
_MOST_FAINT_POINTS = 500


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
