"""Compares top-k and detection lists regardless of their order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]
_MAX_PAIRS = 4_000_000
_KEPT = 0.9
"""A near tie at a list's cut-off swaps its last entries, so the worst tenth is let off."""


def _columns(array: _Array, others: Sequence[_Array]) -> int:
    """The values in one entry: the last axis, unless this output is a column beside another."""
    beside = any(other.ndim > 1 and other.shape[:-1] == array.shape for other in others)
    return 1 if beside or array.ndim < 2 or array.size == array.shape[-1] else array.shape[-1]


def _table_error(ours: _Array, theirs: _Array) -> float:
    """Each entry against the nearest on the other side, both ways round."""
    squared = np.zeros((len(ours), len(theirs)))
    for column in range(ours.shape[1]):
        squared += np.subtract.outer(ours[:, column], theirs[:, column]) ** 2
    nearest = (np.sort(squared.min(axis=axis)) for axis in (0, 1))
    return max(math.sqrt(side[: math.ceil(_KEPT * len(side))].mean()) for side in nearest)


def unordered_error(
    ours: Sequence[_Array], theirs: Sequence[_Array], *, against_spread: bool = False
) -> float | None:
    """The relative L2 error once entries are matched; None if the outputs cannot be read as lists.

    Outputs of one length, such as labels, boxes and scores, are matched together as one table.
    `against_spread` divides by the reference's deviation from its mean, not by its size.
    """
    tables: defaultdict[tuple[int, int], list[tuple[_Array, _Array]]] = defaultdict(list)
    errors = []
    for mine, right in zip(ours, theirs, strict=True):
        if mine.dtype.kind not in "biuf" or not mine.size or not right.size:
            return None
        columns = max(_columns(mine, ours), _columns(right, theirs))
        if mine.size % columns or right.size % columns or not np.isfinite(mine).all():
            return None
        rows = (mine.size // columns, right.size // columns)
        if right.dtype.kind in "biu" and mine.shape == right.shape and right.size > 10_000:
            errors.append(float(np.mean(mine != right)))  # A map of labels, whose order matters.
            continue
        if math.prod(rows) > _MAX_PAIRS:
            return None
        centre = right.mean(dtype=np.float64) if against_spread and np.ptp(right + 0.0) else 0
        scale = math.sqrt(np.square(right - centre, dtype=np.float64).sum() / rows[1]) or 1.0
        tables[rows].append((mine.reshape(-1, columns) / scale, right.reshape(-1, columns) / scale))
    for parts in tables.values():
        errors.append(_table_error(*(np.hstack(side) for side in zip(*parts, strict=True))))
    return max(errors)
