"""Tables with an image and its class on each row: ours, the Hugging Face Hub's and Roboflow's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from inferdyno.reading.table import MOST_BYTES, Layout, NoHeaderError, read_table, rows_in
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError

ONE_HOT = "_classes.csv"
HUB_LISTINGS = ("metadata.csv", "metadata.jsonl")
_CLASS_COLUMNS = ("wnid", "label")
_HUB_CLASS_COLUMNS = ("label", "labels", "class", "category")
_ONE_HOT = Layout("filename", lambda names: "filename" in map(str.lower, names), name_of=str.strip)
_UNLABELLED = "Unlabeled"


class NotLabelsError(UsageError):
    """A table that gives no image a class, such as one of captions."""


class Listing(NamedTuple):
    files: list[str]
    """With forward slashes."""
    classes: list[str]
    order: tuple[str, ...] = ()
    """All the classes, where the table lists them."""


_Row = tuple[str, str, str, str | None]
"""Where it is, its file, its class, and what is wrong with it."""


def _plain_class(name: str) -> str:
    """pandas writes a column of class numbers as 3.0 if it ever held a blank."""
    return re.sub(r"^(\d+)[.,]0\Z", r"\1", name)


def _own_rows(path: Path) -> Iterator[_Row]:
    try:
        table = read_table(path, required=("rel_path",))
    except NoHeaderError as error:
        raise UsageError(
            f"{path} {error}. A manifest needs the columns rel_path, and wnid or label."
        ) from error
    for row in table.rows:
        file = row.cells.get("rel_path", "")
        name = _plain_class(next(filter(None, map(row.cells.get, _CLASS_COLUMNS)), ""))
        lacks = None if file and name else "it needs a rel_path, and a wnid or a label"
        yield row.where, file, name.lower() if row.cells.get("wnid") else name, row.fault or lacks


def _text(path: Path) -> str:
    try:
        return read_text(path, MOST_BYTES, "a table")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _hub_records(path: Path) -> Iterator[tuple[str, Mapping[str, Any], str | None]]:
    if path.suffix.lower() != ".jsonl":
        try:
            rows = read_table(path, required=("file_name",)).rows
        except NoHeaderError as error:
            raise NotLabelsError(f"{path} {error}. It needs file_name and label.") from error
        yield from ((row.where, row.cells, row.fault) for row in rows)
        return
    for number, line in enumerate(_text(path).split("\n"), start=1):
        try:
            if line.strip():
                yield f"line {number}", {k.lower(): v for k, v in json.loads(line).items()}, None
        except (ValueError, AttributeError, RecursionError):
            yield f"line {number}", {}, "it is not a JSON object"


def _hub_rows(path: Path) -> Iterator[_Row]:
    records = list(_hub_records(path))
    keys = set[str]().union(*(record for _, record, _ in records))
    if "objects" in keys:
        raise UsageError(
            f"{path} holds boxes, and does not say in which form or of which classes. Save them "
            "as a COCO file, and give that to --annotations."
        )
    column = next((name for name in _HUB_CLASS_COLUMNS if name in keys), None)
    if column is None or "file_name" not in keys:
        raise NotLabelsError(f"{path} gives no classes. It needs file_name and label.")
    for where, record, fault in records:
        file, label = record.get("file_name"), record.get(column)
        label = label[0] if isinstance(label, list) and len(label) == 1 else label
        if isinstance(label, list | dict):
            fault = "an image must have just one class"
        elif label in (None, "") or not (file and isinstance(file, str)):
            fault = fault or f"it needs a file_name and a {column}"
        yield where, str(file), _plain_class(str(label).strip()), fault


def _one_hot(path: Path) -> Listing:
    rows, columns = [], list[str]()
    for row in rows_in(_text(path), _ONE_HOT):
        key = next(name for name in row.header.names if name.lower() == "filename")
        columns = [name for name in row.header.names if name not in (key, "")]
        marks = [_plain_class(row.cells.get(name) or "0") for name in columns]
        odd = [name for name, mark in zip(columns, marks, strict=True) if mark not in ("0", "1")]
        sound = marks.count("1") == 1 and row.cells.get(key)
        fault = None if sound else "it needs a filename, and a 1 under just one class"
        fault = f"the column {odd[0][:40]!r} is a class, and holds no 0 or 1" if odd else fault
        name = columns[marks.index("1")] if sound else ""
        rows.append((row.where, row.cells.get(key, ""), name, row.fault or fault))
    if not rows:
        raise UsageError(f"{path} needs a header with filename and the classes, and then rows.")
    found = _checked(path, rows)
    used = (name for name in columns if name != _UNLABELLED or name in found.classes)
    return found._replace(order=tuple(used))


def _checked(path: Path, rows: Iterable[_Row]) -> Listing:
    found = Listing([], [])
    for where, file, name, fault in rows:
        if fault:
            raise UsageError(f"{path}, {where}: {fault}. Mend or delete that row.")
        found.files.append(file.replace("\\", "/"))
        found.classes.append(name)
    if not found.files:
        raise UsageError(f"{path} lists no images. Add a row for each.")
    return found


def read_listing(path: Path) -> Listing:
    """Its name says which kind it is. No row is skipped in silence. Raises UsageError."""
    if path.name.lower() == ONE_HOT:
        return _one_hot(path)
    return _checked(path, (_hub_rows if path.name.lower() in HUB_LISTINGS else _own_rows)(path))


def read_manifest(path: Path) -> tuple[list[str], list[str]]:
    """The files and their classes."""
    return read_listing(path)[:2]
