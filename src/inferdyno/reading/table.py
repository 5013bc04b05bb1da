"""Reads a delimited table as people and spreadsheets save it, and never guesses a number."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from inferdyno.reading.text import decode, encoding_of, read_rest
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice

MOST_BYTES = 128 << 20
"""A manifest of all ImageNet's 1.3 million training images takes half of this."""
MOST_LINES = 2_000_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_BYTES = 1 << 16
_TOTALS = ("total", "totals", "grand total", "sum")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_PADDING = " \t\r\n\u00a0\u202f\u200b\ufeff\x1a"
_BLANKS = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"})
_GROUPING = " '’\u00a0\u202f\u2009"
_NUMBER = (
    r"[+-]?(?:(?:\d+|[1-9]\d?\d?(?:[{group}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
)
_WITH_POINT = re.compile(_NUMBER.format(mark=".", group="," + _GROUPING))
_WITH_COMMA = re.compile(_NUMBER.format(mark=",", group="." + _GROUPING))
_TO_FLOAT_TEXT = {
    ".": str.maketrans("", "", "," + _GROUPING),
    ",": str.maketrans(",", ".", "." + _GROUPING),
}


class BadRowError(ValueError):
    """One row cannot be read. The message says why, without the file or the line."""


class NoHeaderError(ValueError):
    """No line near the top names the wanted columns. The message follows the file's name."""


@dataclass(frozen=True, slots=True)
class Row:
    """Trimmed cells by column name, which is in lower case, as in `mean_time_ms`."""

    where: str
    """`line 4`, or `lines 4-5`."""
    cells: dict[str, str]
    fault: str | None = None
    """Why it is no row of data, such as that its cells do not line up with the header."""


@dataclass(frozen=True)
class Table:
    """The rows under a header, without the empty ones."""

    rows: tuple[Row, ...]
    decimal_mark: str | None
    """None where the file's numbers do not settle it."""
    notices: tuple[Notice, ...]

    def number(self, row: Row, column: str) -> float | None:
        """A finite number, or None for a blank. Raises BadRowError for anything else."""
        cell = row.cells.get(column, "")
        if is_blank(cell):
            return None
        readings = readings_of(cell)
        values = set(readings.values())
        if len(values) > 1 and self.decimal_mark is None:
            raise BadRowError(
                f"{column} {cell!r} could be {min(values):g} or {max(values):g}: "
                "save the file with decimal points and no thousands separators"
            )
        value = readings.get(self.decimal_mark or "", min(values, default=math.nan))
        if not math.isfinite(value):
            raise BadRowError(f"{column} {cell[:40]!r} is not a number")
        return value


def is_blank(cell: str) -> bool:
    """Whether a cell is one of the ways in which people and programs write "no value"."""
    return cell.lower() in _BLANKS


def read_table(
    path: Path,
    *,
    required: Collection[str],
    numeric: Callable[[str], bool] = lambda _: False,
    most_lines: int = MOST_LINES,
) -> Table:
    """Reads the table whose header has the `required` columns, or raises NoHeaderError.

    The `numeric` columns decide together whether the decimal mark is a point or a comma.
    """
    try:
        with path.open("rb") as file:
            # Only the top is read at first: a pattern such as `*` also matches large models.
            top = file.read(_HEADER_WITHIN_BYTES)
            if path.suffix.lower() in _WORKBOOKS and b"\0" in top:
                raise NoHeaderError("is a spreadsheet's own file, which must be saved as CSV")
            delimiter, skipped = _find_header(top.decode(encoding_of(top), "replace"), required)
            text, guessed = decode(read_rest(file, MOST_BYTES, "a table", top))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if text.count("\n") > most_lines:
        raise UsageError(
            f"{path} has over {most_lines:,} lines, the limit for such a table. Split it."
        )
    rows = list(_rows(text, delimiter, skipped, _column_names(required)))
    if len(rows) > 1 and next(iter(rows[-1].cells.values())).lower() in _TOTALS:
        rows[-1] = replace(rows[-1], fault="it is a row of totals")
    sound = [row.cells for row in rows if not row.fault]
    columns = list(filter(numeric, set().union(*sound)))
    numbers = {cells.get(column, "") for cells in sound for column in columns}
    message = (
        f"{path} is not valid Unicode and was read as {guessed}. "
        "If a name looks wrong, save the file as UTF-8."
    )
    notices = (Notice("guessed-encoding", message),) if guessed else ()
    return Table(tuple(rows), decimal_mark_of(numbers, delimiter), notices)


def _column_names(cells: Iterable[str]) -> list[str]:
    """Such as `mean_time_ms`, for `Mean time (ms)`."""
    names = (cell.strip(_PADDING + '"#)]').lower() for cell in cells)
    return [re.sub(r"[\s_(\[-]+", "_", name) for name in names]


def _find_header(top: str, required: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    closest = list(required)
    lines = io.StringIO(top.replace("\r\r\n", "\n"), newline=None)
    for index, line in enumerate(islice(lines, _HEADER_WITHIN_LINES)):
        for delimiter in _DELIMITERS:
            names = _column_names(line.split(delimiter))
            missing = [name for name in required if name.lower() not in names]
            if not missing:
                return delimiter, index
            closest = min(closest, missing, key=len)
    raise NoHeaderError(f"has no column named {', '.join(closest)}")


def _records(
    lines: list[str], delimiter: str, skipped: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, last line and cells."""
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    while True:
        first = skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = [str(error)]
        yield first, skipped + reader.line_num, [cell.strip(_PADDING) for cell in cells]


def _rows(text: str, delimiter: str, skipped: int, required: Collection[str]) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    header: list[str] = []
    spelled: set[str] = set()
    header_fault = None
    for first, last, cells in _records(lines, delimiter, skipped):
        if not any(cells):
            continue
        # Files joined end to end repeat the header, and may change it.
        if not header or not spelled.isdisjoint(cells):
            names = _column_names(cells)
            if not header or set(names).issuperset(required):
                header, spelled = names, set(cells) - {""}
                twice = [name for name, uses in Counter(names).items() if name and uses > 1]
                header_fault = f"the header names {twice[0]} twice" if twice else None
                continue
        fault = header_fault
        if any(cells[len(header) :]):
            fault = f"it has {len(cells)} cells and the header {len(header)}: check its quotes"
        elif first < last and "".join(lines[first - 1 : last]).count('"') % 2:
            fault = "a quote in it is not closed"
        elif len(cells) < len(header) and not lines[last - 1].endswith("\n"):
            fault = "the file ends in the middle of it"
        where = f"line {first}" if first == last else f"lines {first}-{last}"
        yield Row(where, dict(zip(header, cells, strict=False)), fault)


def readings_of(cell: str) -> dict[str, float]:
    """What a cell means under each decimal mark that fits it."""
    return {
        mark: float(cell.translate(_TO_FLOAT_TEXT[mark]))
        for mark, pattern in ((".", _WITH_POINT), (",", _WITH_COMMA))
        if pattern.fullmatch(cell)
    }


def decimal_mark_of(cells: Collection[str], delimiter: str) -> str | None:
    """The mark that the file's unambiguous numbers, such as `0,5` or `1.25`, agree on."""
    if delimiter == "," and not any("," in cell for cell in cells):
        return "."
    marks = {mark for found in map(readings_of, cells) if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None
