"""The one reader of delimited tables, as people, spreadsheets and profilers save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inferdyno.reading.text import NOT_UNICODE, TOP_BYTES, decode, decode_top, read_rest
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice

MOST_BYTES = 128 << 20
"""A manifest of all ImageNet's 1.3 million training images takes half of this."""
MOST_LINES = 2_000_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_TIME_UNIT = re.compile(r"[\W_][nuµm]s\W*$")
TOTALS = ("total", "totals", "grand total", "sum")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_PADDING = " \t\r\n\u00a0\u202f\u200b\ufeff\x1a"
_BLANKS = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"})
_LINE = re.compile(r".*\n|.+")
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


def column_name(cell: str) -> str:
    """Such as `mean_time_ms`, for `Mean time (ms)`."""
    return re.sub(r"[\s_(\[-]+", "_", cell.strip(_PADDING + '"#)]').lower())


class Header(NamedTuple):
    names: list[str]
    delimiter: str


@dataclass(frozen=True)
class Layout:
    """How one kind of table is known."""

    sign: str
    """A pattern that its header holds in lower case. Other lines are not split in search of it."""
    is_header: Callable[[set[str]], bool]
    name_of: Callable[[str], str] = column_name
    in_log: bool = False
    """Other output may lie among its rows, so a quote never joins two lines."""

    def header_in(self, line: str) -> Header | None:
        """None unless the line is one, with any delimiter."""
        for delimiter in _DELIMITERS if re.search(self.sign, line.lower()) else "":
            names = list(map(self.name_of, cells_of([line], delimiter)))
            if self.is_header(set(names)):
                return Header(names, delimiter)
        return None

    def find(self, text: str) -> Header | None:
        """The first header in the text."""
        return next(filter(None, (self.header_in(line[0]) for line in _LINE.finditer(text))), None)


class Row(NamedTuple):
    """Trimmed cells by column name. A short row lacks the last names."""

    where: str
    """`line 4`, or `lines 4-5`."""
    cells: dict[str, str]
    fault: str | None
    """Why it is no row of data, such as that its cells do not line up with the header."""
    text: str
    header: Header
    first: bool
    """Whether it is the first under its header."""
    short: bool
    """Whether a column with a name has no cell in it."""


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
            top = file.read(TOP_BYTES)
            if path.suffix.lower() in _WORKBOOKS and b"\0" in top:
                raise NoHeaderError("is a spreadsheet's own file, which must be saved as CSV")
            _require_columns(top, required)
            text, encoding = decode(read_rest(file, MOST_BYTES, "a table", top))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if text.count("\n") > most_lines:
        raise UsageError(
            f"{path} has over {most_lines:,} lines, the limit for such a table. Split it."
        )
    names = list(map(column_name, required))
    sign = max(names, key=len).replace("_", r"[\W_]+")
    rows = list(rows_in(text, Layout(sign, lambda found: found.issuperset(names))))
    if len(rows) > 1 and next(iter(rows[-1].cells.values()), "").lower() in TOTALS:
        rows[-1] = rows[-1]._replace(fault="it is a row of totals")
    sound = [row.cells for row in rows if not row.fault]
    columns = list(filter(numeric, set().union(*sound)))
    numbers = {cells.get(column, "") for cells in sound for column in columns}
    message = (
        f"{path} is not valid Unicode and was read as windows-1252. "
        "If a name looks wrong, save the file as UTF-8."
    )
    notices = [Notice(Code.GUESSED_ENCODING, message)] if encoding in NOT_UNICODE else []
    for name in (name for name in sound[0] if _TIME_UNIT.search(name)) if columns else ():
        if not numeric(name):
            message = (
                f"{path}: the times in '{name[:60]}' were left out. Restore that column's name."
            )
            notices.append(Notice(Code.UNREAD_COLUMN, message))
    delimiter = rows[0].header.delimiter if rows else ","
    return Table(tuple(rows), decimal_mark_of(numbers, delimiter), tuple(notices))


def _require_columns(top: bytes, required: Collection[str]) -> None:
    lines = decode_top(top)[0].split("\n")[:_HEADER_WITHIN_LINES]
    headers = ({*map(column_name, cells_of([line], d))} for line in lines for d in _DELIMITERS)
    lacking = ([name for name in required if column_name(name) not in found] for found in headers)
    if missing := min(lacking, key=len):
        raise NoHeaderError(f"has no column named {', '.join(missing)}")


def cells_of(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first record's, trimmed. It takes no more lines than its quotes hold together."""
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        return [str(error)]
    return [cell.strip(_PADDING) for cell in cells]


def rows_in(text: str, layout: Layout) -> Iterator[Row]:
    """One at a time, without the empty ones and whatever lies above the first header."""
    lines = (line[0] for line in _LINE.finditer(text))
    header, header_fault, first, end = None, None, True, 0

    def record(taken: list[str]) -> Iterator[str]:
        yield taken[0]
        for line in () if layout.in_log else lines:
            taken.append(line)
            yield line

    for line in lines:
        # A C++ kernel's name can be longer than the csv module expects of a cell.
        if layout.in_log and len(line) > csv.field_size_limit():
            csv.field_size_limit(len(line))
        # Files joined end to end repeat the header, and may change it.
        taken, found = [line], layout.header_in(line)
        header = found or header
        cells = cells_of(record(taken), header.delimiter) if header else []
        start, end = end + 1, end + len(taken)
        if found:
            header, first = Header(list(map(layout.name_of, cells)), found.delimiter), True
            twice = [name for name, uses in Counter(header.names).items() if name and uses > 1]
            header_fault = f"the header names {twice[0]} twice" if twice else None
        elif header and any(cells):
            whole, width, fault = "".join(taken), len(header.names), header_fault
            if any(cells[width:]):
                fault = f"it has {len(cells)} cells and the header {width}: check its quotes"
            elif (start < end or layout.in_log) and whole.count('"') % 2:
                fault, cells = "a quote in it is not closed", cells[:-1]
            elif len(cells) < width and not whole.endswith("\n"):
                fault = "the file ends in the middle of it"
            elif header.delimiter == "\t":  # Editors trim the tabs of empty last cells.
                cells += [""] * (width - len(cells))
            where = f"line {start}" if start == end else f"lines {start}-{end}"
            named = dict(zip(header.names, cells, strict=False))
            yield Row(where, named, fault, whole, header, first, any(header.names[len(cells) :]))
            first = False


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
