"""A target's tensors on one request: their file, and the layouts in which they may be stored."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence, Tuple

import numpy as np

from inferdyno.engines.taps import Keep

_Shape = Tuple[int, ...]
_MOST_AXES, _MOST_ORDERS = 5, 6
_WIDEST_BLOCK = 16
_MASK = 1e30
"""An attention mask's values are beyond this, and would drown the others."""


class Tap(NamedTuple):
    """One tensor of the target."""

    names: Sequence[str]
    values: Any


class Layout(NamedTuple):
    """How a tap's values become a source tensor's. By default they are in the same order."""

    axes: tuple[int, ...] | None = None
    """An order for the axes that are longer than 1."""
    padded: bool = False
    """The tap has spare channels."""

    def view(self, values: Any, shape: _Shape) -> Any:
        """Without a copy."""
        if self.padded:
            return values[:, : shape[1]]
        return (values if self.axes is None else values.squeeze().transpose(self.axes)).reshape(
            shape
        )


@functools.lru_cache(maxsize=None)
def layouts(stored: _Shape, shape: _Shape) -> tuple[Layout, ...]:
    """The ways in which a tap of the shape `stored` could hold a tensor of this `shape`."""
    if math.prod(stored) != math.prod(shape):
        alike = len(stored) == len(shape) == 4 and (stored[0], *stored[2:]) == (
            shape[0],
            *shape[2:],
        )
        return (Layout(padded=True),) if alike and 0 < stored[1] - shape[1] < _WIDEST_BLOCK else ()
    ours, theirs = ([size for size in each if size > 1] for each in (stored, shape))
    orders = list(itertools.permutations(range(len(ours))))[1:] if len(ours) <= _MOST_AXES else []
    fitting = [Layout(axes) for axes in orders if [ours[axis] for axis in axes] == theirs]
    return (Layout(), *fitting[:_MOST_ORDERS])


def squares(ours: Any, theirs: Any) -> tuple[float, float]:
    """The sums of squares of the difference and of `theirs`, over its ordinary values."""
    ordinary = np.abs(theirs) < min(_MASK, float(np.finfo(theirs.dtype).max))
    right = theirs[ordinary].astype(np.float64)
    gap = ours[ordinary] - right
    return float(np.einsum("i,i", gap, gap)), float(np.einsum("i,i", right, right))


def relative(gap: float, whole: float) -> float:
    """Relative L2, from `squares`. Beside a tensor of zeros it is the absolute error."""
    return math.sqrt(gap / (whole or 1))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Keep]:
    """Each tensor goes straight to the disk."""
    index = []

    def keep(names: Sequence[str], values: Any) -> None:
        index.append((list(names), np.shape(values)))
        file.write(np.asarray(values, np.float32, order="C").tobytes())

    with path.open("wb") as file:
        yield keep
        file.write(bytes(4))  # An empty file cannot be mapped.
    path.with_suffix(".json").write_text(json.dumps(index), encoding="utf-8")


def read_taps(path: Path) -> list[Tap]:
    """Their values stay on the disk."""
    stored, taps, start = np.asarray(np.memmap(path, np.float32, "r")), [], 0
    for names, shape in json.loads(path.with_suffix(".json").read_text(encoding="utf-8")):
        taps.append(Tap(names, stored[start : start + math.prod(shape)].reshape(shape)))
        start += math.prod(shape)
    return taps
