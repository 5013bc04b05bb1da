"""Which of a data set's categories each of a detector's classes means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from inferdyno.datasets.names import are_placeholders, places_in, some_of

_UNUSED_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = tuple(number for number in range(1, 91) if number not in _UNUSED_IDS)
_COCO_LIST = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat,
traffic light, fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow,
elephant, bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis,
snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli,
carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv,
laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book,
clock, vase, scissors, teddy bear, hair drier, toothbrush"""
_COCO_NAMES = tuple(map(str.strip, _COCO_LIST.split(",")))
_WITH_GAPS = 91
"""DETR's classes are COCO's ids themselves."""
_BACKGROUND = ("background", "n/a")


class Category(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int
    name: str = ""
    supercategory: Any = None


def _real(categories: Sequence[Category]) -> list[Category]:
    """By id, without a first one that only stands above all the others, as Roboflow's does."""
    ordered = sorted({category.id: category for category in categories}.items())
    first, *rest = [category for _, category in ordered] or [Category(0)]
    is_root = first.name and all(category.supercategory == first.name for category in rest)
    if rest and first.id == 0 and (is_root or first.name.strip("_ ").lower() in _BACKGROUND):
        return rest
    return [category for _, category in ordered]


def _by_name(order: Sequence[str], categories: Sequence[Category]) -> dict[int, int]:
    """Empty unless every category has a name of its own in `order`."""
    places = places_in(order, (category.name for category in categories))
    paired = {places[c.name]: c.id for c in categories if c.name in places}
    return paired if len(paired) == len(categories) else {}


def _are_named(real: Sequence[Category]) -> bool:
    numbered = all(category.name == str(category.id) for category in real)
    return not (numbered or are_placeholders(category.name for category in real))


def _with_own_names(
    names: Sequence[str], categories: Sequence[Category], real: Sequence[Category]
) -> dict[int, int]:
    listed = sorted(categories, key=lambda category: category.id)
    for each in (real, listed):  # A name may be there twice, if both sides have the same list.
        if [category.name for category in each] == list(names):
            return {place: category.id for place, category in enumerate(each)}
    return {0: real[0].id} if len(names) == len(real) == 1 else _by_name(names, real)


def _as_cocos(classes: int | None, real: Sequence[Category]) -> dict[int, int]:
    places = _by_name(_COCO_NAMES, real)
    if classes == _WITH_GAPS:
        return {_COCO_IDS[place]: number for place, number in places.items()}
    if not any(c.name for c in real) and {c.id for c in real} <= set(_COCO_IDS):
        return dict(enumerate(_COCO_IDS))
    return places


def category_ids(
    classes: int | None, categories: Sequence[Category], names: Sequence[str] = ()
) -> dict[int, int]:
    """The category of each of a model's classes. Empty if they cannot be paired.

    `classes` is None where the outputs hide their number. `names` are the model's own, if known.
    """
    real = _real(categories)
    if names and (found := _with_own_names(names, categories, real)):
        return found
    if names and _are_named(real):
        return {}
    classes, ids = len(names) or classes, [category.id for category in real]
    if classes in (len(_COCO_IDS), _WITH_GAPS, None) and (found := _as_cocos(classes, real)):
        return found
    has_root = len(real) < len(categories)
    if classes == len(ids) or (classes is None and not has_root):
        return dict(enumerate(ids))
    # Trained on the ids as they are. RF-DETR has one output more.
    slots = max(ids, default=0) + 1
    if classes in (None, _WITH_GAPS, slots, slots + has_root) and slots <= (classes or slots):
        return {number: number for number in ids}
    return {}


def why_unpaired(
    classes: int | None, categories: Sequence[Category], names: Sequence[str] = ()
) -> str | None:
    """Sentences for the user. None if `category_ids` pairs them."""
    if category_ids(classes, categories, names):
        return None
    real = _real(categories)
    if not real:
        return "The annotations list no categories. Add them."
    if names and _are_named(real):
        ours = [category.name for category in real]
        lacking = [name for name in ours if name not in places_in(names, ours)] or ours
        return (
            f"The annotations have {some_of(lacking)}, and the model's classes are "
            f"{some_of(names)}. Give each category the model's name for it, or remove it."
        )
    return (
        f"The model has {len(names) or classes} classes and the annotations {len(real)} "
        "categories, with no names to pair them by. List every class of the model as a category, "
        "in its order."
    )


def class_names(
    classes: int | None, categories: Sequence[Category], names: Sequence[str] = ()
) -> dict[int, str]:
    """The model's own, or the categories', or COCO's for a model with as many classes as it has."""
    if names:
        return dict(enumerate(names))
    if not categories and classes in (len(_COCO_IDS), _WITH_GAPS):
        categories = list(map(Category, _COCO_IDS, _COCO_NAMES))
    named = {category.id: category.name for category in categories}
    return {at: named[id_] for at, id_ in category_ids(classes, categories).items() if id_ in named}


def usual_ids(names: Mapping[int, str]) -> dict[int, int]:
    """COCO's own id for each class, if these are the names of its 80. Otherwise empty."""
    if tuple(names.values()) != _COCO_NAMES:
        return {}
    return dict(zip(names, _COCO_IDS, strict=True))
