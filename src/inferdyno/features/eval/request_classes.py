"""From the labels of texts and other requests to places among a model's outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from inferdyno.features.eval.tasks import configuration_of
from inferdyno.models.request_kinds import Given
from inferdyno.models.sources import Model
from inferdyno.reading.documents import MOST_BYTES
from inferdyno.reading.folders import find_child
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError

_CLASS_LIST = "classes.txt"
_TRUTH = {"false": 0, "true": 1}
_WITHHELD = "-1"
"""What the Hub's test sets have in place of a label."""
_NAMED = 8


def _plain(name: str) -> str:
    """pandas writes a column of class numbers as 3.0 if it ever held a blank."""
    return re.sub(r"[\s_]+", " ", re.sub(r"^(-?\d+)[.,]0\Z", r"\1", name.strip())).casefold()


def has_class(given: Given) -> bool:
    """Whether the user gave its right answer."""
    return given.class_name is not None and _plain(given.class_name) != _WITHHELD


def _own_classes(model: Model) -> dict[str, int]:
    names = configuration_of(model).get("id2label")
    pairs = names.items() if isinstance(names, dict) else ()
    return {_plain(str(name)): int(number) for number, name in pairs if str(number).isdecimal()}


def _listed_classes(folder: Path) -> dict[str, int]:
    if (path := find_child(folder, _CLASS_LIST)) is None:
        return {}
    try:
        lines = read_text(path, MOST_BYTES, "a list of classes").split("\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    return {name: number for number, name in enumerate(filter(None, map(_plain, lines)))}


def _numbering(names: set[str], known: Sequence[Mapping[str, int]]) -> Mapping[str, int]:
    """One way serves all the names, or else the one that serves the most is given."""
    digits = {name: int(name) for name in names if name.isdecimal() and len(name) < 10}
    ways = (*known, digits, _TRUTH)
    return max(ways, key=lambda way: len(names & way.keys()))


def request_classes(
    requests: Sequence[Given], model: Model, classes: int | None, folder: Path
) -> list[int]:
    """By the model's `id2label`, else a list in `folder`, else as numbers. Raises UsageError."""
    if lacking := next((given for given in requests if not has_class(given)), None):
        raise UsageError(f"There is no label in {lacking.label}, as in others. Mend or delete it.")
    names = [_plain(given.class_name or "") for given in requests]
    own = _own_classes(model)
    numbers = _numbering(set(names), (own, _listed_classes(folder)))
    for given, name in zip(requests, names, strict=True):
        if name not in numbers or (classes is not None and numbers[name] >= classes):
            shown = ", ".join(list(own)[:_NAMED]) + (", ..." if len(own) > _NAMED else "")
            span = f"0 to {classes - 1}" if classes else "from 0"
            raise UsageError(
                f"The label {(given.class_name or '')[:60]!r} in {given.label} is no class of "
                f"{model.name}. Give each row one of its numbers ({span})"
                f"{f' or names ({shown})' if own else ''}, or list your names in its order in "
                f"{folder / _CLASS_LIST}, one a line."
            )
    return [numbers[name] for name in names]
