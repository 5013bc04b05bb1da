"""Tables with a convolution on each row: shapes alone, timings, or the fastest library."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferdyno.reading.table import NoHeaderError, Row, Table, is_blank, read_table
from inferdyno.spec.convolutions import SIZES, ConvShape, Timings
from inferdyno.spec.errors import UsageError
from inferdyno.spec.libraries import library_name

_COLUMNS = {size.lower(): size for size in SIZES}
_REQUIRED = tuple(_COLUMNS)[:4]
_TIME, _LABEL = "_ms", "fastest"
_MOST_LINES = 200_000


def _is_time(column: str) -> bool:
    return column.endswith(_TIME)


def _table(path: Path) -> Table:
    try:
        table = read_table(path, required=SIZES[:4], numeric=_is_time, most_lines=_MOST_LINES)
    except NoHeaderError as error:
        raise UsageError(f"{path} {error}. A table of shapes needs C, HW, K and RS.") from error
    if not table.rows:
        raise UsageError(f"{path} has no rows under its header. Add at least one shape.")
    return table


@contextmanager
def _reading(path: Path, row: Row) -> Iterator[None]:
    try:
        if row.fault:
            raise ValueError(row.fault)
        yield
    except ValueError as error:
        raise UsageError(f"{path}, {row.where}: {error}. Mend or delete that row.") from error


def _shape(table: Table, row: Row) -> ConvShape:
    sizes = {}
    for column, name in _COLUMNS.items():
        value = table.number(row, column)
        if value is None and column in _REQUIRED:
            raise ValueError(f"{name} is empty")
        if value is not None:
            if not value.is_integer():
                raise ValueError(f"{name} is {value:g}, and must be a whole number")
            sizes[name] = int(value)
    return ConvShape(**sizes)


def read_shapes(path: Path) -> list[ConvShape]:
    """One for each row. Other columns are ignored."""
    table, shapes = _table(path), []
    for row in table.rows:
        with _reading(path, row):
            shapes.append(_shape(table, row))
    return shapes


def _times(table: Table, row: Row) -> Iterator[tuple[str, float]]:
    for column in row.cells:
        if _is_time(column):
            ms = table.number(row, column)
            if ms is not None and not 0 <= ms < 1e12:
                raise ValueError(f"{column} is {ms:g}, which is no time")
            if ms:  # Some tools record a failed run as 0 ms.
                yield library_name(column.removesuffix(_TIME)), ms


def read_timings(path: Path) -> Timings:
    """From `LIBRARY_ms` columns, or else from `Fastest`. A repeated shape counts once."""
    table = _table(path)
    columns = {name for row in table.rows for name in row.cells}
    timed = any(map(_is_time, columns))
    if not timed and _LABEL not in columns:
        raise UsageError(
            f"{path} has shapes but nothing to learn from. Add a column of times for each "
            "library, such as cudnn_ms, or a column named Fastest."
        )
    seen: dict[ConvShape, dict[str, list[float]]] = {}
    for row in table.rows:
        with _reading(path, row):
            cells = seen.setdefault(_shape(table, row), {})
            label = row.cells.get(_LABEL, "")
            labels = [] if timed or is_blank(label) else [(library_name(label), 1.0)]
            for library, cost in _times(table, row) if timed else labels:
                cells.setdefault(library, []).append(cost)
    costs = {
        shape: {library: statistics.median(values) for library, values in cells.items()}
        for shape, cells in seen.items()
    }
    return Timings(costs, timed, notices=table.notices)
