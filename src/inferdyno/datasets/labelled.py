"""Images with a class each, and how those classes are numbered."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inferdyno.datasets.names import places_in, some_of
from inferdyno.reading.documents import MOST_BYTES, read_document
from inferdyno.reading.folders import find_child
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError
from inferdyno.stages.classifying import WITH_BACKGROUND

MANIFEST = "manifest.csv"
_CLASS_INDEX = "imagenet_class_index.json"
_CLASS_LIST = "classes.txt"
CLASS_FILES = (_CLASS_LIST, _CLASS_INDEX)
_WNID = re.compile(r"n\d{8}")


@dataclass(frozen=True)
class Labelled:
    """`files` are paths from `folder`, and `classes` has the name of each one's class."""

    folder: Path
    files: Sequence[str]
    classes: Sequence[str]
    order: Sequence[str] = ()
    """The whole data set's classes, of which one split may lack some, in their usual order."""
    root: Path | None = None
    """The folder of all the splits, if this is one of them."""


def _class_list(path: Path, names: Sequence[str], outputs: int | None) -> list[str]:
    """A line too many would shift every number after it, so none is skipped on a guess."""
    text = read_text(path, MOST_BYTES, "a list of classes")
    order = [line.strip() for line in text.strip().split("\n")]
    if "" in order and len(order) != outputs:
        order = [name for name in order if name]
        if len(order) != outputs:
            raise ValueError("it has an empty line, which may or may not stand for a class")
    if len(order) == WITH_BACKGROUND and outputs == WITH_BACKGROUND - 1:
        order = order[1:]
    if outputs is not None and len(order) > outputs and not set(names).isdisjoint(order):
        raise ValueError(f"it has {len(order):,} lines, and the model {outputs:,} classes")
    uses = Counter(order)
    if twice := [name for name in names if uses[name] > 1]:
        raise ValueError(f"it lists {twice[0]!r} twice")
    return order


def _listed_classes(folder: Path, names: Sequence[str], outputs: int | None) -> list[str] | None:
    """The model's classes in order, where a file beside the data gives them."""
    try:
        if path := find_child(folder, _CLASS_LIST):
            return _class_list(path, names, outputs)
        if path := find_child(folder, _CLASS_INDEX):
            index = read_document(path)
            order = [str(index[str(number)][0]) for number in range(len(index))]
            trained_on_these_alone = outputs == len(names) < len(order) and {*names} <= {*order}
            return None if trained_on_these_alone else order
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read the classes in {path}: {error}. Mend it.") from error
    return None


def _numbers(
    data: Labelled, names: list[str], outputs: int | None, model: str, own: Sequence[str]
) -> dict[str, int]:
    by_metadata = places_in(own, names)
    if len(by_metadata) == len(names):
        return by_metadata
    order = _listed_classes(data.folder, names, outputs)
    if order is None and data.root:
        order = _listed_classes(data.root, names, outputs)
    listed = places_in(order or (), names)
    if all(map(str.isdecimal, names)) and len(listed) < len(names) and not by_metadata:
        return {name: int(name) for name in names}
    if order is not None:
        return listed
    fix = f"List the model's classes in {data.folder / _CLASS_LIST}, one a line"
    usual = data.order if outputs in (None, len(data.order)) and data.order else names
    if all(map(_WNID.fullmatch, names)) and not by_metadata:
        if outputs != len(usual):
            usual = Path(__file__).with_name("imagenet_wnids.txt").read_text().split()
    elif own:
        lacking = [name for name in names if name not in by_metadata]
        raise UsageError(
            f"The data has {some_of(lacking)}, and the classes of {model} are {some_of(own)}. "
            f"{fix}, as the data spells them."
        )
    elif outputs not in (None, len(usual)):
        raise UsageError(
            f"{model} has {outputs:,} classes and the data {len(names):,}, so their names cannot "
            f"be numbered. {fix}, or name each class by its number or WordNet ID."
        )
    return {name: number for number, name in enumerate(usual)}


def class_numbers(
    data: Labelled, outputs: int | None, model: str, own: Sequence[str] = ()
) -> dict[str, int]:
    """Each class's place among a model's outputs, which leave out any background class.

    `own` are the names in the model's metadata. They count only if it has as many outputs.
    """
    names = sorted(set(data.classes))
    own = own[1:] if len(own) == WITH_BACKGROUND else own
    numbers = _numbers(data, names, outputs, model, own if outputs in (None, len(own)) else ())
    for name in names:
        if name not in numbers or (outputs is not None and numbers[name] >= outputs):
            raise UsageError(
                f"The data has a class {name!r}, which is not among those of {model}. Check the "
                f"model, or list its classes in {data.folder / _CLASS_LIST}, one a line."
            )
    return {name: numbers[name] for name in names}
