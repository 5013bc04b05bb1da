"""Reads a `manifest.csv`: an image's path and its class on each row."""

from __future__ import annotations

import re
from pathlib import Path

from inferdyno.reading.table import NoHeaderError, read_table
from inferdyno.spec.errors import UsageError

_CLASS_COLUMNS = ("wnid", "label")


def read_manifest(path: Path) -> tuple[list[str], list[str]]:
    """The files, with forward slashes, and their classes. No row is skipped in silence."""
    try:
        table = read_table(path, required=("rel_path",))
    except NoHeaderError as error:
        raise UsageError(
            f"{path} {error}. A manifest needs the columns rel_path, and wnid or label."
        ) from error
    files, classes = [], []
    for row in table.rows:
        file = row.cells.get("rel_path", "")
        name = next(filter(None, map(row.cells.get, _CLASS_COLUMNS)), "")
        if row.fault or not (file and name):
            fault = row.fault or "it needs a rel_path, and a wnid or a label"
            raise UsageError(f"{path}, {row.where}: {fault}. Mend or delete that row.")
        files.append(file.replace("\\", "/"))
        # pandas writes a column of class numbers as 3.0 if it ever held a blank.
        name = re.sub(r"^(\d+)[.,]0\Z", r"\1", name)
        classes.append(name.lower() if row.cells.get("wnid") else name)
    if not files:
        raise UsageError(f"{path} lists no images. Add a row for each.")
    return files, classes
