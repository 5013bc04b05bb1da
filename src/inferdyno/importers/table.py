"""Reads a delimited table as people and spreadsheets save it, and never guesses a number."""

import codecs
import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice

MAX_BYTES = 128 << 20
"""A manifest of all ImageNet's 1.3 million training images takes half of this."""
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_BYTES = 1 << 16
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
    """No line near the top of the file names the wanted columns."""

    def __init__(self, missing: list[str]) -> None:
        super().__init__(f"no column named {', '.join(missing)}")
        self.missing = missing
        """What the line that came closest lacks."""


@dataclass(frozen=True)
class Row:
    """Trimmed cells by column name, which is in lower case with underscores for spaces."""

    where: str
    """`line 4`, or `lines 4-5`."""
    cells: dict[str, str]
    fault: str | None = None
    """Why the cells do not line up with the header."""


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


def read_table(path: Path, *, required: Collection[str], numeric: Collection[str]) -> Table:
    """Reads the table whose header has the `required` columns, or raises NoHeaderError.

    The `numeric` columns decide together whether the decimal mark is a point or a comma.
    """
    try:
        with path.open("rb") as file:
            # Only the top is read at first: a pattern such as `*` also matches large models.
            top = file.read(_HEADER_WITHIN_BYTES)
            delimiter, skipped = _find_header(top.decode(encoding_of(top), "replace"), required)
            content = top + file.read(MAX_BYTES + 1 - len(top))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a table. Split it.")
    text, notices = _decode(content, path)
    rows = tuple(_rows(text, delimiter, skipped, required))
    cells = {row.cells.get(column, "") for row in rows if not row.fault for column in numeric}
    return Table(rows, decimal_mark_of(cells, delimiter), notices)


def encoding_of(data: bytes) -> str:
    """The encoding that a file's first bytes suggest."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    top = data[:256]
    if top.count(0) > len(top) // 4:
        return "utf-16-le" if top[1::2].count(0) > top[::2].count(0) else "utf-16-be"
    return "utf-8-sig"


def _decode(data: bytes, path: Path) -> tuple[str, tuple[Notice, ...]]:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding), ()
    except UnicodeDecodeError:
        fallback = "windows-1252" if encoding == "utf-8-sig" else encoding
    message = (
        f"{path} is not valid Unicode and was read as {fallback}. "
        "If a name looks wrong, save the file as UTF-8."
    )
    return data.decode(fallback, "replace"), (Notice("guessed-encoding", message),)


def _column_names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip(_PADDING + '"#').lower()) for cell in cells]


def _find_header(top: str, required: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    closest = list(required)
    for index, line in enumerate(islice(io.StringIO(top, newline=None), _HEADER_WITHIN_LINES)):
        for delimiter in _DELIMITERS:
            names = _column_names(line.split(delimiter))
            missing = [name for name in required if name not in names]
            if not missing:
                return delimiter, index
            closest = min(closest, missing, key=len)
    raise NoHeaderError(closest)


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
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()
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
                twice = sorted({name for name in names if name and names.count(name) > 1})
                header_fault = f"the header names {twice[0]} twice" if twice else None
                continue
        fault = header_fault
        if any(cells[len(header) :]):
            fault = f"it has {len(cells)} cells and the header {len(header)}: check its quotes"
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
