"""COCO's average precision, from detections that are matched with the true boxes only once.

The evaluation libraries do not give out their matches, which resampling the images needs, and a
converter's environment has none of them. The tests hold this to faster-coco-eval's figures.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

SCORING_THRESHOLDS = (0.001, 0.7)
"""The confidence, and the overlap that suppresses a box."""
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_WANTED = [("image", "<i4"), ("category", "<i4")]
_FOUND = [*_WANTED, ("hits", "<u2"), ("ignored", "<u2")]


class Matches(NamedTuple):
    """Record arrays, in order of category."""

    found: Any
    """Each detection, best first. `hits` has a bit for each overlap from 0.5 to 0.95 at which it
    found a box, and `ignored` for each at which it lay in a crowd instead."""
    wanted: Any
    """Each true box that is not a crowd."""


def overlaps(boxes: Any, others: Any, crowds: Any = False) -> Any:
    """Of each pair of corners, intersection over union, or with a crowd over the box's own area."""
    own, other = boxes[:, None, :4].astype(np.float64), others[None, :, :4].astype(np.float64)
    sides = np.minimum(own[..., 2:], other[..., 2:]) - np.maximum(own[..., :2], other[..., :2])
    shared = sides.clip(min=0).prod(axis=2)
    areas = [(each[..., 2:] - each[..., :2]).prod(axis=2) for each in (own, other)]
    whole = np.where(crowds, areas[0], areas[0] + areas[1] - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)


def _match_image(found: Any, truth: Any) -> Any:
    """In turn, each detection takes the free box of its category that it overlaps most."""
    crowds = truth[:, 4] > 0
    overlap = overlaps(found, truth, crowds) * (found[:, 5:] == truth[:, 5])
    reached = (1 << np.searchsorted(_OVERLAPS, overlap, "right")) - 1
    rows, boxes = np.nonzero(reached * ~crowds)
    order = np.lexsort((-boxes, -overlap[rows, boxes], rows))
    hits, taken = [0] * len(found), [0] * len(truth)
    for row, box, bits in np.column_stack([rows, boxes, reached[rows, boxes]])[order].tolist():
        won = bits & ~taken[box] & ~hits[row]
        hits[row] |= won
        taken[box] |= won
    records = np.zeros(len(found), _FOUND)
    records["category"], records["hits"] = found[:, 5], hits
    records["ignored"] = (reached * crowds).max(axis=1, initial=0) & ~records["hits"]
    return records


def match(found: Sequence[Any], truth: Sequence[Any]) -> Matches:
    """Each has an array for each of at least one image, whose rows start with a box's corners.

    A detection, best first, goes on with its score and category. A true box goes on with whether
    it is a crowd, and its category.
    """
    records = np.concatenate([_match_image(*pair) for pair in zip(found, truth)])
    records["image"] = np.repeat(np.arange(len(found)), [len(rows) for rows in found])
    order = np.lexsort((-np.concatenate(found)[:, 4], records["category"]))
    boxes = np.concatenate(truth)
    wanted = np.zeros(len(boxes), _WANTED)
    wanted["image"] = np.repeat(np.arange(len(truth)), [len(rows) for rows in truth])
    wanted["category"] = boxes[:, 5]
    wanted = wanted[boxes[:, 4] == 0]
    return Matches(records[order], wanted[np.argsort(wanted["category"], kind="stable")])


def with_categories(found: Any, categories: dict[int, int]) -> Any:
    """The detections of classes that have a category, with that in place of the class."""
    renamed = found.copy()
    renamed[:, 5] = [categories.get(int(number), -1) for number in found[:, 5].tolist()]
    return renamed[renamed[:, 5] >= 0]


def _of_category(found: Any, boxes: Any, weights: Any) -> Any:
    """`boxes` is a column of the number of true ones under each row of weights."""
    precisions = np.zeros((len(weights), len(_OVERLAPS)))
    places = np.flatnonzero(found["hits"] | found["ignored"])
    if not len(places):
        return precisions
    counts = weights.take(found["image"][: places[-1] + 1], axis=1)
    ranks = counts.cumsum(axis=1, dtype=np.int32).take(places, axis=1)
    found, counts = found[places], counts.take(places, axis=1)
    for level in range(len(_OVERLAPS)):
        hits, ignored = (np.flatnonzero(found[name] >> level & 1) for name in ("hits", "ignored"))
        right, tried = counts.take(hits, axis=1).cumsum(axis=1), ranks.take(hits, axis=1)
        if len(ignored):
            skipped = np.pad(counts.take(ignored, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
            tried = tried - skipped.take(np.searchsorted(ignored, hits), axis=1)
        precision = right / np.maximum(tried, 1)
        best_later = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        recalls = np.searchsorted(_RECALLS, right / np.maximum(boxes, 1), "right")
        precisions[:, level] = (best_later * np.diff(recalls, prepend=0)).sum(axis=1)
    return precisions / len(_RECALLS)


def average_precisions(matches: Matches, weights: Any) -> Any:
    """By row of `weights`, by category that has a true box, and by overlap.

    A row says how often each image counts. A category with no box in those images gets NaN.
    """
    categories = np.unique(matches.wanted["category"])
    bounds = [
        np.searchsorted(records["category"], np.column_stack([categories, categories + 1]))
        for records in matches
    ]
    precisions = np.empty((len(weights), len(categories), len(_OVERLAPS)))
    for place, (found, wanted) in enumerate(zip(*bounds)):
        boxes = weights.take(matches.wanted["image"][slice(*wanted)], axis=1).sum(axis=1)
        precisions[:, place] = _of_category(matches.found[slice(*found)], boxes[:, None], weights)
        precisions[boxes == 0, place] = np.nan
    return precisions


def precisions_on(matches: Matches, images: int) -> Any:
    """By category that has a true box, and by overlap, with each image counted once."""
    return average_precisions(matches, np.ones((1, images), np.uint8))[0]
