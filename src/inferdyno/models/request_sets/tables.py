"""Requests that are the rows of a table: a text or a pair of texts, and perhaps a class."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from inferdyno.models.request_kinds import Given
from inferdyno.models.request_sets.lines import class_field, text_fields
from inferdyno.reading.table import Layout, NoHeaderError, Row, is_blank, read_table
from inferdyno.reading.text import TOP_BYTES, decode_top
from inferdyno.spec.errors import UsageError

TABLE_SUFFIXES = (".csv", ".tsv")
_OF_TEXT = Layout("", lambda names: text_fields(names) is not None)
_WITH_CLASSES = Layout("", lambda names: bool(text_fields(names) and class_field(names)))


def top_of(file: Path) -> str:
    """Its first lines. Raises UsageError."""
    try:
        with file.open("rb") as raw:
            return "\n".join(decode_top(raw.read(TOP_BYTES))[0].split("\n")[:50])
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error


def text_columns(file: Path) -> list[str]:
    """The names in its header, if one is a text's. Otherwise none."""
    top = top_of(file)
    header = _WITH_CLASSES.find(top) or _OF_TEXT.find(top)
    return header.names if header else []


def _fault(row: Row, text: tuple[str, ...]) -> str | None:
    if row.fault:
        return row.fault
    # Where tabs are not quoted, a text that opens a quote runs on into the rows below.
    if row.header.delimiter == "\t" and any("\t" in one and "\n" in one for one in text):
        return "a quote in it is not closed"
    return None if all(text) else "it has no text"


def table_rows(file: Path) -> Iterator[tuple[int, Given]]:
    """Each after its length. No row is skipped in silence. Raises UsageError."""
    names = text_columns(file)
    keys, column = text_fields(names) or ("text",), class_field(names)
    try:
        table = read_table(file, required=(*keys, *([column] if column else [])))
    except NoHeaderError as error:
        raise UsageError(
            f"{file} {error}. A table of texts needs the columns text and label, and one of images "
            "rel_path and label."
        ) from error
    if not table.rows:
        raise UsageError(f"{file} lists no texts. Add a row for each.")
    for row in table.rows:
        text, name = tuple(row.cells.get(key, "") for key in keys), row.cells.get(column or "", "")
        if fault := _fault(row, text):
            raise UsageError(f"{file}, {row.where}: {fault}. Mend or delete that row.")
        # `none` is a common name for a class.
        class_name = None if is_blank(name) and name.lower() != "none" else name
        yield sum(map(len, text)), Given(f"{row.where} of {file.name}", text, class_name=class_name)
