"""Operator results, from any number of runs, as points on named series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from inferdyno.analysis.merging import join_shards
from inferdyno.render.cases import (
    interval_ms,
    operator_results,
    precision_of,
    qualifiers,
    shape_text,
    valid_time_ms,
)
from inferdyno.spec.results import Result, Run

USUAL_PRECISION = "fp32"
"""Left out of a series' name, so that files with no precision column share its series."""


@dataclass(frozen=True, slots=True)
class Point:
    """One valid timing of one operator shape."""

    result: Result
    run: int
    """An index into the report's runs."""
    operator: str
    shape: str
    variant: tuple[str, ...]
    """What tells this series from others of its engine and device, such as `bf16`."""
    series: str
    time_ms: float
    interval_ms: tuple[float, float] | None

    @property
    def precision(self) -> str:
        """The usual one, for a file that does not say."""
        return precision_of(self.result) or USUAL_PRECISION

    @property
    def gflops(self) -> float | None:
        """None for an operator that does no arithmetic."""
        return self.result.flops / self.time_ms / 1e6 if self.result.flops else None


def sweep_points(rows: Sequence[tuple[int, Result]]) -> list[Point]:
    """The `ok` ones of `operator_results`."""
    valid = [(run, result, ms) for run, result in rows if (ms := valid_time_ms(result))]
    points = []
    for (run, result, time_ms), words in zip(
        valid, qualifiers([result for _, result, _ in valid]), strict=True
    ):
        precision = precision_of(result) or USUAL_PRECISION
        variant = words if precision == USUAL_PRECISION else (precision, *words)
        series = " ".join((result.engine, result.requested.device, *variant))
        operator, shape, bounds = result.operator or "", shape_text(result), interval_ms(result)
        points.append(Point(result, run, operator, shape, variant, series, time_ms, bounds))
    return points


def geometric_mean(values: Sequence[float]) -> float:
    """Of positive values. The standard library's is several times slower on short lists."""
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def shared_words(points: Sequence[Point]) -> str:
    """What all of them have in common beside their series, for the filter."""
    first, *others = points
    words = [first.result.system, first.operator, *first.shape.split()]
    for system, operator, shape in {(p.result.system, p.operator, p.shape) for p in others}:
        theirs = {system, operator, *shape.split()}
        words = [word for word in words if word in theirs]
    return " ".join((*words, first.precision))


def pooled_ms(points: Sequence[Point]) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean of the times, and of their bounds where every point has them.

    Averaged bounds are at least as wide as the mean's own interval, however the points' errors
    are correlated.
    """
    time_ms = geometric_mean([point.time_ms for point in points])
    bounds = [point.interval_ms for point in points if point.interval_ms]
    if len(bounds) < len(points):
        return time_ms, None
    lows, highs = zip(*bounds, strict=True)
    return time_ms, (geometric_mean(lows), geometric_mean(highs))


def whole_sweeps(runs: Sequence[Run], points: Sequence[Point]) -> Sequence[Point]:
    """The runs' points, for all that goes by machine. A sweep's shards count as one machine."""
    joined = join_shards(runs)
    return points if len(joined) == len(runs) else sweep_points(operator_results(joined))
