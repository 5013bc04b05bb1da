"""Writes files whole or not at all."""

import csv
import io
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from inferdyno.spec.errors import UsageError
from inferdyno.spec.operator_csv import guard_text


def replace_file(path: Path, data: bytes | memoryview) -> None:
    """In one step, making its folder. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: str | bytes) -> None:
    """Replaces `path` in one step, making its folder. Text is written as UTF-8."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
            path.write_bytes(data)
        else:
            replace_file(path.resolve(), data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def check_writable(path: Path) -> None:
    """Raises UsageError now for a file that could not be written after minutes of measuring."""
    nearest = next(
        place for place in (path.absolute(), *path.absolute().parents) if os.path.exists(place)
    )
    if path.is_dir() or (nearest != path.absolute() and not nearest.is_dir()):
        raise UsageError(f"Cannot write {path}: it is a folder, or lies in a file. Name a file.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}: permission is denied. Choose another path.")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None and NaN become empty cells, and no text becomes a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)
    write_whole(path, text.getvalue())


def _cell(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return guard_text(value) if isinstance(value, str) else value
