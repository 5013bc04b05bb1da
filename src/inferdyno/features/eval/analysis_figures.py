"""Each task's figures with their intervals: against labels, or against the reference's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.intervals import log_half_width
from inferdyno.spec.accuracy import Accuracy, SampleTable
from inferdyno.stages.scores import are_probabilities, divergence, log_probabilities

_Array = NDArray[Any]
Columns = dict[str, _Array]
"""A value for each sample, by name."""
_Z = 1.959964
_BLOCK_VALUES = 1 << 21
_MOST_QUERIES = 2000
_FEWEST_WITH_NEIGHBOURS = 3
_TIE = 1e-6


def wilson(right: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which holds near 0 and 1 and for few samples."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_difference(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval, which adds one flip each way."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


def mean_gap(gaps: _Array) -> tuple[float, float, float]:
    """The mean of values from 0 to 2, and Student's interval on its logarithm: they are skewed."""
    mean = float(gaps.mean())
    if len(gaps) < 2:
        return mean, 0.0, 2.0
    half = log_half_width(float(gaps.std(ddof=1)) / mean, len(gaps), 0.05) if mean else 0.0
    return mean, mean * math.exp(-half), min(2.0, mean * math.exp(half))


def is_right(table: SampleTable) -> Any:
    """For each sample."""
    return table.top[:, 0] == table.labels


def _same_top(table: SampleTable, reference: SampleTable) -> Any:
    return (table.top[:, 0] == reference.top[:, 0]) & (table.top[:, 0] >= 0)


def against_labels(table: SampleTable, reference: SampleTable | None) -> Accuracy:
    """Top-1 and top-5, and with a reference the paired change."""
    total, right = len(table.files), is_right(table)
    first, five = int(right.sum()), int((table.top == table.labels[:, None]).any(axis=1).sum())
    (low1, high1), (low5, high5) = wilson(first, total), wilson(five, total)
    accuracy = Accuracy(
        total, first / total, five / total,
        top1_low=low1, top1_high=high1, top5_low=low5, top5_high=high5,
    )  # fmt: skip
    if reference is None:
        return accuracy
    theirs = is_right(reference)
    lost, gained = table.files[theirs & ~right], table.files[right & ~theirs]
    low, high = paired_difference(len(gained), len(lost), total)
    return replace(
        accuracy,
        change=(len(gained) - len(lost)) / total,
        change_low=low,
        change_high=high,
        lost=tuple(lost.tolist()),
        gained=tuple(gained.tolist()),
        same_top=float(_same_top(table, reference).mean()),
    )


def _in_blocks(compare: Callable[[_Array, _Array], _Array], ours: _Array, theirs: _Array) -> _Array:
    """A value for each row, with few rows in double precision at a time."""
    step = max(1, _BLOCK_VALUES // ours.shape[1])
    blocks = (slice(start, start + step) for start in range(0, len(ours), step))
    with np.errstate(all="ignore"):
        parts = [compare(ours[b].astype(float), theirs[b].astype(float)) for b in blocks]
    return np.concatenate(parts)


def divergences(ours: _Array, theirs: _Array) -> _Array:
    """Of each row from the reference's, in nats. Both are logits, or both probabilities."""
    kind = are_probabilities(theirs)

    def compare(own: _Array, right: _Array) -> Any:
        return divergence(log_probabilities(own, kind), log_probabilities(right, kind))

    return _in_blocks(compare, ours, theirs)


def class_agreement(
    table: SampleTable, reference: SampleTable, ours: _Array, theirs: _Array
) -> tuple[Accuracy, Columns]:
    """How often the top class is the reference's, and how far the probabilities moved."""
    same, kl = _same_top(table, reference), divergences(ours, theirs)
    share, (low, high) = float(same.mean()), wilson(int(same.sum()), len(same))
    accuracy = Accuracy(
        len(same), figure="same_top", same_top=share,
        kl=float(kl.mean()) if np.isfinite(kl).all() else None,
        change=share - 1, change_low=low - 1, change_high=high - 1,
    )  # fmt: skip
    return accuracy, {"reference_top1": reference.top[:, 0], "same_top": same, "kl": kl}


def _cosines(ours: _Array, theirs: _Array) -> Any:
    """A row of zeros or NaN points nowhere, so it agrees only with its equal."""
    dots, own, other = (
        np.einsum("ij,ij->i", a, b) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))
    )
    cosines = np.nan_to_num(dots / np.sqrt(own * other)).clip(-1, 1)
    return np.where((ours == theirs).all(axis=1), 1.0, cosines)


def _unit(vectors: _Array) -> Any:
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float)).astype(np.float32)
        return np.nan_to_num(vectors / lengths[:, None], copy=False)


def same_neighbours(ours: _Array, theirs: _Array) -> _Array:
    """1 where a row's nearest other row is one of the reference's nearest, and else 0.

    Every row is searched, for up to `_MOST_QUERIES` of them at even steps. The rest get NaN.
    """
    same = np.full(len(ours), np.nan)
    if len(ours) < _FEWEST_WITH_NEIGHBOURS:
        return same
    ours, theirs = _unit(ours), _unit(theirs)
    queries = np.linspace(0, len(ours) - 1, min(len(ours), _MOST_QUERIES)).round().astype(int)
    for rows in np.array_split(queries, 1 + len(queries) * len(ours) // _BLOCK_VALUES):
        own, right, each = ours[rows] @ ours.T, theirs[rows] @ theirs.T, np.arange(len(rows))
        own[each, rows] = right[each, rows] = -np.inf
        same[rows] = right[each, own.argmax(axis=1)] >= right.max(axis=1) - _TIE
    return same


def embedding_agreement(ours: _Array, theirs: _Array) -> tuple[Accuracy, Columns]:
    """How near each embedding is to the reference's, and whether a search would find the same."""
    cosines, same = _in_blocks(_cosines, ours, theirs), same_neighbours(ours, theirs)
    gap, low, high = mean_gap(1 - cosines)
    accuracy = Accuracy(
        len(ours), figure="cosine", cosine=1 - gap,
        same_neighbour=None if np.isnan(same).all() else float(np.nanmean(same)),
        change=0 - gap, change_low=0 - high, change_high=0 - low,
    )  # fmt: skip
    return accuracy, {"cosine": cosines, "same_neighbour": same}


def own_agreement(total: int, is_embedding: bool) -> Accuracy:
    """The reference's, with itself."""
    if is_embedding:
        same = 1.0 if total >= _FEWEST_WITH_NEIGHBOURS else None
        return Accuracy(total, figure="cosine", cosine=1.0, same_neighbour=same)
    return Accuracy(total, figure="same_top", same_top=1.0, kl=0.0)
