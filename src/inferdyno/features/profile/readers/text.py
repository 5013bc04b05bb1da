"""What the readers share: a file's text, its CSV and aligned tables, and their numbers."""

import csv
import gzip
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec

from inferdyno.reading.table import decimal_mark_of, is_blank, readings_of
from inferdyno.reading.text import UTF_8, WINDOWS, encoding_of

MOST_BYTES = 256 << 20
"""Unpacked, for every file but a JSON trace, which is streamed."""
LARGEST = 1e30
"""No time or counter is as large, and sums of numbers below it stay finite."""
MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
PRECISIONS = {
    "float": "fp32", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "double": "fp64",
    "float64": "fp64", "int8": "int8", "uint8": "int8",
}  # fmt: skip
"""By a tensor's type."""

_TOP = 1 << 16
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CELL = re.compile(r"\S+(?: \S+)*")
_NOT_A_NUMBER = re.compile(r'(?<=") ?: ?-?(?:nan(?:\(ind\))?|inf)(?=\s*[,}])', re.IGNORECASE)
_CONTROLS = dict.fromkeys(range(32), " ")


class DamagedError(ValueError):
    """A file of a known kind cannot be read. The message says why, without the file's name."""


class CutOffError(DamagedError):
    """The file ends too soon."""


def open_text(path: Path) -> TextIO:
    """In any Unicode encoding or Windows-1252, with any line ending, gzipped or not."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        top = file.read(_TOP)
    encoding = encoding_of(top)
    try:
        top.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding == UTF_8 and error.end < len(top) - 3:
            encoding = WINDOWS
    return io.TextIOWrapper(opener(path, "rb"), encoding, errors="replace")


def read_top(path: Path) -> str:
    """Enough to tell JSON's kinds apart, and text from binary."""
    with open_text(path) as file:
        return file.read(_TOP)


def read_text(path: Path) -> str:
    """All of it, without a terminal's colours or a web page's non-breaking spaces."""
    size, pieces = path.stat().st_size, []
    with open_text(path) as file:
        while size <= MOST_BYTES and (piece := file.read(1 << 20)):
            pieces.append(piece)
            size = file.buffer.tell()
    if size > MOST_BYTES:
        raise DamagedError(f"it is over {MOST_BYTES >> 20} MiB, the limit for all but JSON traces")
    return _COLOURS.sub("", "".join(pieces)).replace("\0", "").replace("\u00a0", " ")


def lines_of(text: str) -> Iterator[str]:
    """Those that are not blank, one at a time."""
    return (line for match in re.finditer(r"[^\n]+", text) if (line := match[0].rstrip()))


def decode_json(text: str, kind: Any) -> Any:
    """As the type `kind`. These tools write JSON by hand: with `nan`, and with raw tabs."""
    try:
        mended = _NOT_A_NUMBER.sub(":null", text).translate(_CONTROLS)
        return msgspec.json.decode(mended, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error):
            raise CutOffError("its JSON is not closed") from error
        raise DamagedError(str(error)) from error


def delimiter_of(header: str) -> str:
    """The one that a header uses most."""
    return max(",;\t", key=header.count)


def split_csv(line: str, delimiter: str) -> list[str]:
    """One line's cells, trimmed. Empty for a line whose last quote is not closed."""
    if line.count('"') % 2:
        return []
    if len(line) > csv.field_size_limit():
        csv.field_size_limit(len(line))
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def row_cells(line: str, delimiter: str, columns: int) -> list[str]:
    """As `split_csv`, with the empty last cells that went with a line's trailing tabs."""
    cells = split_csv(line, delimiter)
    return cells + [""] * (columns - len(cells)) if cells and delimiter == "\t" else cells


def spans_of(line: str) -> list[re.Match[str]]:
    """The cells of a line of an aligned table, which lie two or more spaces apart."""
    return list(_CELL.finditer(line.replace("\t", "  ")))


def aligned_cells(line: str, header: Sequence[re.Match[str]]) -> dict[str, str]:
    """A row by column name. Where some cells are blank, each goes under the nearest heading."""
    cells = spans_of(line)
    if len(cells) == len(header):
        return {title[0]: cell[0] for title, cell in zip(header, cells, strict=True)}

    def title_of(cell: re.Match[str]) -> str:
        gaps = [min(abs(t.start() - cell.start()), abs(t.end() - cell.end())) for t in header]
        return header[gaps.index(min(gaps))][0]

    return {title_of(cell): cell[0] for cell in cells}


def mark_of(cells: Iterable[str], delimiter: str = " ") -> str:
    """The decimal mark of the machine that wrote these. A point, unless they show otherwise.

    Between semicolons or tabs, as spreadsheets save, a comma is as likely the mark as not.
    """
    cells = set(cells)
    mark = decimal_mark_of(cells, delimiter)
    if mark is None and delimiter in ";\t":
        for cell in sorted(cell for cell in cells if "," in cell):
            if len(values := set(readings_of(cell).values())) > 1:
                raise DamagedError(f"{cell!r} could be {min(values):g} or {max(values):g}")
    return mark or "."


def number(cell: str, mark: str = ".") -> float | None:
    """None for anything that is not one."""
    try:
        value = float(cell) if mark == "." and "_" not in cell else math.nan
    except ValueError:
        value = math.nan
    if math.isnan(value):
        found = readings_of(cell)
        value = found.get(mark, min(found.values(), default=math.nan))
    return value if abs(value) < LARGEST else None


def amount(cell: str | float | None, what: str, mark: str = ".") -> float:
    """A time or a count that must be there."""
    value = number(cell, mark) if isinstance(cell, str) else cell
    if value is None or not 0 <= value < LARGEST:
        shown = "missing" if cell is None or cell == "" else repr(cell)[:40]
        raise DamagedError(f"{what[:80]} is {shown}, where a number of zero or more belongs")
    return float(value)


def counter(cell: str, mark: str = ".") -> float | str | None:
    """A number, the text where it is none, or None for a blank."""
    value = number(cell, mark)
    return value if value is not None else None if is_blank(cell) else cell


def unit_ms(unit: str) -> float:
    """How many milliseconds the unit is."""
    if unit not in MS_PER_UNIT:
        raise DamagedError(f"{unit[:20]!r} is not a unit of time")
    return MS_PER_UNIT[unit]
