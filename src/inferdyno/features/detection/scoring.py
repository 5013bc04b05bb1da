"""Matches a case's detections with the true boxes, and says what a score near zero may mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.datasets import coco
from inferdyno.spec.pipeline import Detected, is_near_zero
from inferdyno.stages.precision import match, precisions_on, with_categories

_Boxes = Sequence[NDArray[Any]]
_CONFIDENT = 0.25
_WELL_PLACED = 0.15
"""An mAP50, with every class taken for one."""
_GAIN = 4
_MISNAMED = (
    "Most boxes are in the right places under the wrong classes. List the categories in the "
    "model's own order."
)


def _places(truth: coco.Annotations) -> dict[int, int]:
    return {id_: place for place, id_ in enumerate(sorted({c.id for c in truth.categories}))}


def category_places(truth: coco.Annotations, ids: Mapping[int, int]) -> dict[int, int]:
    """For each class, its category's place in the order of their ids, given that id."""
    places = _places(truth)
    return {number: places[id_] for number, id_ in ids.items() if id_ in places}


def true_boxes(truth: coco.Annotations, images: Sequence[coco.Image]) -> list[NDArray[Any]]:
    """For each image, rows of corners, whether it is a crowd, and the category's place."""
    places = _places(truth)
    rows: dict[str, list[tuple[float, ...]]] = {str(image.id): [] for image in images}
    for box in truth.annotations:
        if box.category_id in places and str(box.image_id) in rows:
            left, top, width, height = box.bbox
            row = (left, top, left + width, top + height, box.iscrowd, places[box.category_id])
            rows[str(box.image_id)].append(row)
    return [np.array(rows[str(image.id)], np.float64).reshape(-1, 6) for image in images]


def _is_misnamed(found: _Boxes, boxes: _Boxes, map50: float) -> bool:
    """Whether it would score far higher with every class taken for one."""
    if map50 * _GAIN > 1:
        return False
    one_class = np.array([1, 1, 1, 1, 1, 0])
    unnamed = match(*([rows * one_class for rows in side] for side in (found, boxes)))
    return bool(precisions_on(unnamed, len(found))[0, 0] > max(_WELL_PLACED, _GAIN * map50))


def _other_cause(found: _Boxes, boxes: _Boxes) -> str:
    if np.concatenate(boxes)[:, :4].max() <= 2:
        return "The true boxes are fractions of the image. Give each bbox in pixels."
    if sum((rows[:, 4] > _CONFIDENT).any() for rows in found) < len(found) / 4:
        return (
            "The model finds almost nothing, so its head may scale the pixels wrongly (see "
            "pipeline --head), or it was not trained for these images."
        )
    return (
        "The boxes are in the wrong places, so the head may be wrong (see pipeline --head), or a "
        "bbox is not the left, top, width and height in pixels of these images."
    )


def _caution(found: _Boxes, boxes: _Boxes, mean: float, map50: float) -> str | None:
    misnamed = _is_misnamed(found, boxes, map50)
    if is_near_zero(mean, map50):
        return f"mAP is near zero. {_MISNAMED if misnamed else _other_cause(found, boxes)}"
    return f"mAP is low. {_MISNAMED}" if misnamed else None


def scored(
    event: Detected, found: _Boxes, truth: coco.Annotations, ids: Mapping[int, int], folder: Path
) -> Detected:
    """With its mAP, and its matches saved in `folder`. `ids` has the category of each class."""
    boxes, places = true_boxes(truth, truth.images), category_places(truth, ids)
    matches = match([with_categories(rows, places) for rows in found], boxes)
    if not len(matches.wanted):
        return replace(event, caution="There is no mAP: these images have no boxes.")
    names = {category.id: category.name or str(category.id) for category in truth.categories}
    file = f"case-{event.case}-matches.npz"
    np.savez_compressed(
        folder / file,
        found=matches.found,
        wanted=matches.wanted,
        categories=[names[id_] for id_ in _places(truth)],
        images=[image.file_name for image in truth.images],
    )
    precisions = precisions_on(matches, len(found))
    scores = float(precisions.mean()), float(precisions[:, 0].mean())
    caution = _caution(found, boxes, *scores)
    return replace(event, map=scores[0], map50=scores[1], caution=caution, matches=file)
