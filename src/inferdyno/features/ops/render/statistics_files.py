"""A sweep's three statistics files. Their figures come from mean times, as their names say."""

import heapq
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from inferdyno.features.ops.render.points import Point
from inferdyno.render.cases import grouped
from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.catalog import ENGINE_SPELLINGS

_FORMAT = 1
_BEST_ROWS = 10
_COLUMNS = tuple(
    f"{quantity}_{statistic}"
    for quantity in ("gflops", "mean_time_ms")
    for statistic in ("mean", "std", "min", "max")
)

_Figures = dict[str, float | None]


def write_statistics(points: Sequence[Point], folder: Path) -> list[Path]:
    """Writes the summary as JSON, and the figures by engine and by operator as CSV."""
    engines = _figures_by(points, _engine_device)
    operators = _figures_by(points, lambda point: point.operator)
    summary = {
        "overall": _overall(points),
        "per_engine": engines,
        "per_operator": operators,
        "best_throughput": [
            _best(point, gflops=_gflops(point))
            for point in heapq.nlargest(_BEST_ROWS, filter(_gflops, points), key=_gflops)
        ],
        "fastest_execution": [
            _best(point, mean_time_ms=_mean_ms(point))
            for point in heapq.nsmallest(_BEST_ROWS, points, key=_mean_ms)
        ],
        "format": _FORMAT,
    }
    written = [folder / "summary_statistics.json"]
    write_whole(written[0], json.dumps(summary, indent=2) + "\n")
    for name, key, table in (
        ("engine", "engine_device", engines),
        ("operator", "operator", operators),
    ):
        written.append(folder / f"{name}_statistics.csv")
        rows = ((label, *figures.values()) for label, figures in table.items())
        write_csv(written[-1], (key, *_COLUMNS), rows)
    return written


def _mean_ms(point: Point) -> float:
    return point.result.latency_ms.mean or point.time_ms


def _gflops(point: Point) -> float:
    """Zero where the operator has no FLOP count."""
    return (point.result.flops or 0) / _mean_ms(point) / 1e6


def _engine(point: Point) -> str:
    return ENGINE_SPELLINGS.get(point.result.engine, point.result.engine)


def _engine_device(point: Point) -> str:
    return " ".join((f"{_engine(point)}-{point.result.requested.device.upper()}", *point.variant))


def _figures_by(points: Sequence[Point], key: Callable[[Point], str]) -> dict[str, _Figures]:
    table = {}
    for label, members in sorted(grouped(points, key).items()):
        rates, times = list(filter(None, map(_gflops, members))), list(map(_mean_ms, members))
        table[label] = dict(zip(_COLUMNS, _describe(rates) + _describe(times), strict=True))
    return table


def _describe(values: Sequence[float]) -> list[float | None]:
    """Mean, sample deviation, least and most, to six digits: times go down to microseconds."""
    if not values:
        return [None] * 4
    mean = fmean(values)
    squares = math.fsum((value - mean) ** 2 for value in values)
    std = math.sqrt(squares / (len(values) - 1)) if len(values) > 1 else None
    return [v if v is None else float(f"{v:.6g}") for v in (mean, std, min(values), max(values))]


def _overall(points: Sequence[Point]) -> _Figures:
    mean, _, least, most = _describe(list(filter(None, map(_gflops, points))))
    return {
        "total_tests": len(points),
        "unique_operators": len({point.operator for point in points}),
        "unique_engines": len({point.result.engine for point in points}),
        "unique_systems": len({point.result.system for point in points}),
        "avg_throughput_gflops": mean,
        "max_throughput_gflops": most,
        "min_throughput_gflops": least,
    }


def _best(point: Point, **figure: float) -> dict[str, object]:
    result = point.result
    return {
        "engine": _engine(point),
        "device": result.requested.device.upper(),
        "operator": point.operator,
        **figure,
        "flops": result.flops,
        "system": result.system,
        "precision": result.requested.precision,
        "config": result.config,
    }
