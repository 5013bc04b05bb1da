"""Images with a class each, and how those classes are numbered."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferdyno.spec.errors import UsageError
from inferdyno.stages.upright import IMAGE_SUFFIXES

MANIFEST = "manifest.csv"
_CLASS_INDEX = "imagenet_class_index.json"
_CLASS_LIST = "classes.txt"
_WNID = re.compile(r"n\d{8}")
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Labelled:
    """`files` are paths from `folder`, and `classes` has the name of each one's class."""

    folder: Path
    files: Sequence[str]
    classes: Sequence[str]


def _children(folder: Path) -> list[Path]:
    return sorted(c for c in folder.iterdir() if c.name[0] != "." and c.name not in _CLUTTER)


def data_root(folder: Path) -> Path:
    """Down through the lone folders in which archives wrap their content."""
    while not (folder / MANIFEST).exists():
        inside = [child for child in _children(folder) if child.is_dir()]
        if len(inside) != 1:
            break
        if not any(c.is_dir() or c.name == MANIFEST for c in _children(inside[0])):
            break
        folder = inside[0]
    return folder


def _images(folder: Path) -> Iterator[str]:
    for parent, inner, names in os.walk(folder):
        inner[:] = sorted(name for name in inner if name[0] != "." and name not in _CLUTTER)
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith(IMAGE_SUFFIXES):
                yield Path(parent, name).relative_to(folder.parent).as_posix()


def read_class_folders(folder: Path) -> Labelled:
    """Each folder in `folder` is a class."""
    files = [file for child in _children(folder) if child.is_dir() for file in _images(child)]
    if not files:
        raise UsageError(
            f"{folder} has no {MANIFEST}, and no folders of images. Put each class's images in a "
            f"folder of its own, or list them in a {MANIFEST} with the columns rel_path and wnid."
        )
    return Labelled(folder, files, [file.partition("/")[0] for file in files])


def _listed_classes(folder: Path) -> list[str] | None:
    try:
        if (path := folder / _CLASS_LIST).exists():
            return [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
        if (path := folder / _CLASS_INDEX).exists():
            index = json.loads(path.read_bytes())
            return [str(index[str(number)][0]) for number in range(len(index))]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read the classes in {path} ({error}). Mend it.") from error
    return None


def class_numbers(data: Labelled, outputs: int | None, model: str) -> dict[str, int]:
    """Each class's place among a model's outputs, which leave out any background class."""
    names = sorted(set(data.classes))
    order = _listed_classes(data.folder)
    if order is not None and not set(names) <= set(order):
        order = None if all(name.isdecimal() for name in names) else order
    elif order is not None and outputs == len(names) < len(order):
        order = None  # A model trained on these classes alone.
    if order is None and all(name.isdecimal() for name in names):
        numbers = {name: int(name) for name in names}
    else:
        if order is None and outputs == len(names):
            order = names
        elif order is None and all(map(_WNID.fullmatch, names)):
            order = Path(__file__).with_name("imagenet_wnids.txt").read_text().split()
        elif order is None and outputs is not None:
            raise UsageError(
                f"{model} has {outputs:,} classes and the data {len(names):,}, so their names "
                f"cannot be numbered. List the model's classes in {data.folder / _CLASS_LIST}, one "
                "a line, or name each class by its number or WordNet ID."
            )
        numbers = {name: number for number, name in enumerate(order or names)}
    for name in names:
        if name not in numbers or (outputs is not None and numbers[name] >= outputs):
            raise UsageError(
                f"The data has a class {name!r}, which is not among those of {model}. Check the "
                f"model, or list its classes in {data.folder / _CLASS_LIST}, one a line."
            )
    return {name: numbers[name] for name in names}
