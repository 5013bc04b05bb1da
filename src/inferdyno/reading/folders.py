"""What a folder holds, without what operating systems and archivers leave in it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

_CLUTTER = ("__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")


def is_clutter(name: str) -> bool:
    """Hidden names, such as `.DS_Store` and AppleDouble's `._a.jpg`, and the likes of Thumbs.db."""
    return name.startswith(".") or name.lower() in _CLUTTER


def children(folder: Path) -> list[Path]:
    """Its files and folders, sorted. None of a folder that cannot be listed."""
    try:
        return sorted(child for child in folder.iterdir() if not is_clutter(child.name))
    except OSError:
        return []


def files_below(folder: Path) -> Iterator[Path]:
    """At any depth, each folder's own first, sorted. Links to folders are not followed."""
    for parent, inner, names in os.walk(folder):
        inner[:] = sorted(name for name in inner if not is_clutter(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_clutter(name))


def find_child(folder: Path, name: str) -> Path | None:
    """The one of that name, which is in lower case, or else of that name in another case."""
    if os.path.exists(folder / name):
        return folder / name
    return next((child for child in children(folder) if child.name.lower() == name), None)
