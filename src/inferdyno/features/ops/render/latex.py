"""A sweep as tables for a paper."""

from collections.abc import Iterator, Sequence

from inferdyno.features.ops.render.points import Point, sweep_points
from inferdyno.render.cases import grouped, operator_results, subject_text
from inferdyno.render.latex import Cell, Tabular, conditions, latency_cells
from inferdyno.spec.results import Run

_ROWS_A_PAGE = 40


def _row(points: Sequence[Point], series: Sequence[str]) -> list[Cell]:
    """Of a shape that was timed several times, the last."""
    last = {point.series: point.result for point in points}
    cells = dict(zip(last, latency_cells(list(last.values())), strict=True))
    shape = subject_text(points[0].result).removeprefix(f"{points[0].operator} ")
    return [Cell(shape), *(cells.get(name, Cell("-")) for name in series)]


def sweep_tables(run: Run) -> Iterator[tuple[str, Tabular]]:
    """By operator: a table for each machine and precision, with a column for each series."""
    contests = grouped(
        sweep_points(operator_results([run])) if run.finished else (),
        lambda p: (p.operator, p.result.system, p.precision),
    )
    for (operator, _, precision), points in contests.items():
        series = sorted({point.series for point in points})
        by_size = sorted(points, key=lambda point: point.result.flops or 0)
        rows = [_row(alike, series) for alike in grouped(by_size, lambda p: p.shape).values()]
        about = conditions(run, [point.result for point in points])
        note = f"Milliseconds a call, in {precision}. A dash has no valid result. {about}"
        for start in range(0, len(rows), _ROWS_A_PAGE):
            yield operator, Tabular((operator, *series), [rows[start:][:_ROWS_A_PAGE]], 1, note)
