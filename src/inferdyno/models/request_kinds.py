"""One request, as the user gave it and as a model takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from inferdyno.models.graph import Array


@dataclass(frozen=True)
class Given:
    """It holds one of text, an image, a sound, or arrays."""

    label: str
    """Where the user finds it, as in `line 3 of reviews.txt`."""
    text: tuple[str, ...] = ()
    """One text, or a pair such as a question and its context."""
    image: Path | None = None
    sound: Path | None = None
    arrays: Callable[[], Mapping[str, Array] | Sequence[Array]] | None = None
    """Reads them, by input name or in the inputs' order."""
    class_name: str | None = None
    """Its right answer as the user wrote it, which may be a number."""


@dataclass(frozen=True)
class Prepared:
    """A batch of one, by input name. Arrays that the model has no input for are ignored."""

    arrays: Mapping[str, Array]
    seconds: float | None = None
    """Of the sound that the model's inputs hold."""
    cut: bool = False
    """It was longer than the model takes, and lost its end."""


Processor: TypeAlias = Callable[[Sequence[Given], Path], Iterator[Prepared]]
"""Gives one for each request of text, image or sound, in order, holding few at a time.

It may write in the folder. Raises UsageError, with the request's label, for one that it cannot use.
"""
