"""One case on one machine over time. Separate runs were not measured in turns: no verdict."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from inferdyno.features.ops.render.points import Point, pooled_ms
from inferdyno.render.cases import (
    grouped,
    interval_ms,
    moment,
    shape_text,
    target_labels,
    valid_time_ms,
)
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import Chart, Key, Spec, log_axis
from inferdyno.render.wording import timing
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

_CAUTION = "A step may be the machine's doing: only a compare run can tell."


def model_trends(runs: Sequence[Run]) -> list[Chart]:
    """One for each machine, model and input shape that was measured at several times."""
    dated = [
        (when, result)
        for run in runs
        for result in run.results
        if result.operator is None
        and valid_time_ms(result)
        and (when := moment(result.timestamp or run.started))
    ]
    cases = grouped(dated, lambda pair: (pair[1].system, pair[1].model, shape_text(pair[1])))
    charts = []
    for (system, model, shape), members in cases.items():
        results = [result for _, result in members]
        labels = target_labels(results)
        rows = [_model_row(label, *member) for label, member in zip(labels, members, strict=True)]
        key = Key({label: result.engine for label, result in zip(labels, results, strict=True)})
        inputs = f"Inputs: {shape}. " if 0 < len(shape) < 80 else ""
        charts += _trend(f"{model} on {system}", inputs + _CAUTION, rows, key)
    return charts


def operator_trends(points: Sequence[Point], key: Key) -> list[Chart]:
    """One for each machine and operator that was swept at several times."""
    charts = []
    by_operator = grouped(points, lambda point: (point.result.system, point.operator))
    for (system, operator), members in sorted(by_operator.items()):
        by_series = grouped(members, lambda point: point.series)
        rows = [row for series in by_series.values() for row in _sweep_rows(series)]
        note = f"The geometric mean of the shapes that all of a line's sweeps hold. {_CAUTION}"
        charts += _trend(f"{operator} on {system}", note, rows, key)
    return charts


def _trend(title: str, note: str, rows: Sequence[Spec], key: Key) -> list[Chart]:
    if len({(row["series"], row["x"]) for row in rows}) == len({row["series"] for row in rows}):
        return []
    span_ms = max(row["x"] for row in rows) - min(row["x"] for row in rows)
    day_ms = 86_400_000
    pattern = "%Y-%m-%d" if span_ms > 5 * day_ms else "%b %d %H:%M" if span_ms > 3e5 else "%H:%M:%S"
    x = {
        "field": "x",
        "type": "temporal",
        "title": "Measured (UTC)",
        "scale": {"type": "utc", "padding": 16},
        "axis": {"format": pattern, "tickCount": 5},
    }
    y = log_axis("y", "Time per call", heights(rows), "time")
    return [Chart(f"Trend: {title}", note, banded_lines(rows, key, x, y))]


def _row(
    series: str, when: datetime, time_ms: float, bounds: tuple[float, float] | None, about: str
) -> Spec:
    tip = (series, f"{when:%Y-%m-%d %H:%M} UTC", timing(time_ms, bounds), about)
    return point_row(series, round(when.timestamp() * 1000), time_ms, bounds, tip)


def _model_row(label: str, when: datetime, result: Result) -> Spec:
    about = (
        result.engine_version and f"{result.engine} {result.engine_version}",
        result.model_sha256 and f"model {result.model_sha256[:12]}",
    )
    time_ms = valid_time_ms(result) or 0
    return _row(label, when, time_ms, interval_ms(result), ", ".join(filter(None, about)))


def _sweep_rows(points: Sequence[Point]) -> list[Spec]:
    """A file that several sweeps were appended to holds each shape several times."""
    seen = Counter[tuple[int, str]]()
    sweeps: dict[tuple[int, int], dict[str, tuple[datetime, Point]]] = {}
    for point in points:
        if when := moment(point.result.timestamp):
            seen[point.run, point.shape] += 1
            sweep = sweeps.setdefault((point.run, seen[point.run, point.shape]), {})
            sweep[point.shape] = when, point
    widest = max(sweeps.values(), key=len, default={})
    sweeps = {key: sweep for key, sweep in sweeps.items() if sweep.keys() & widest.keys()}
    shared = set.intersection(*map(set, sweeps.values())) if len(sweeps) > 1 else set()
    if not shared:
        return []
    rows = []
    for sweep in sweeps.values():
        moments, members = zip(*(sweep[shape] for shape in shared), strict=True)
        about = count(len(shared), "shape")
        rows.append(_row(points[0].series, min(moments), *pooled_ms(members), about))
    return rows
