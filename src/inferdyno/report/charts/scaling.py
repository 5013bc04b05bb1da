"""How time and throughput grow with an operator's work."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from inferdyno.report.cases import grouped
from inferdyno.report.charts.lines import banded_lines, heights, point_row
from inferdyno.report.charts.style import Chart, Key, Spec, log_axis
from inferdyno.report.quantities import flop_count, timing
from inferdyno.report.sweeps import Point, pooled_ms
from inferdyno.report.wording import count, figure

_MOST_SIZES = 40


def scaling_charts(name: str, points: Sequence[Point], key: Key) -> list[Chart]:
    """Time and throughput against FLOPs. Empty where no point has a FLOP count."""
    sized = [(point.result.flops, point) for point in points if point.result.flops]
    if not sized:
        return []
    sizes = {flops for flops, _ in sized}
    exact = len(sizes) <= _MOST_SIZES and len({point.operator for point in points}) == 1
    bins = grouped(
        sized, lambda pair: (pair[1].series, pair[0] if exact else round(2 * math.log10(pair[0])))
    )
    time_rows, rate_rows = zip(*(_rows(members) for members in bins.values()), strict=True)
    x = log_axis("x", "FLOPs a call", (row["x"] for row in time_rows), "count")
    time = log_axis("y", "Time a call", heights(time_rows), "time")
    rate = log_axis("y", "GFLOPS", heights(rate_rows), "plain")
    note = _note(points, pooled=len(bins) < len(sized))
    return [
        Chart(f"{name}: time", f"Lower is better. {note}", banded_lines(time_rows, key, x, time)),
        Chart(
            f"{name}: throughput",
            f"Higher is better. {note}",
            banded_lines(rate_rows, key, x, rate),
        ),
    ]


def _rows(members: Sequence[tuple[int, Point]]) -> tuple[Spec, Spec]:
    points = [point for _, point in members]
    flops = geometric_mean(flops for flops, _ in members)
    time_ms, bounds = pooled_ms(points)
    work = flops / 1e6
    shapes = {(point.operator, point.shape) for point in points}
    tip = (
        points[0].series,
        " ".join(min(shapes)) if len(shapes) == 1 else count(len(shapes), "shape"),
        timing(time_ms, bounds),
        f"{flop_count(round(flops))} FLOPs at {figure(work / time_ms)} GFLOPS",
        f"Geometric mean of {len(points):,} results" if len(points) > 1 else "",
    )
    rate_bounds = bounds and (work / bounds[1], work / bounds[0])
    return (
        point_row(points[0].series, flops, time_ms, bounds, tip),
        point_row(points[0].series, flops, work / time_ms, rate_bounds, tip),
    )


def _note(points: Sequence[Point], *, pooled: bool) -> str:
    machines = len({point.result.system for point in points})
    bounded = any(point.interval_ms for point in points)
    note = "Bands are 95% intervals." if bounded else "These results have no intervals."
    if pooled:
        across = f", across {machines} machines" if machines > 1 else ""
        note += f" Results of like size share a point, their geometric mean{across}."
    return note
