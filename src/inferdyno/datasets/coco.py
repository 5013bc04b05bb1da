"""Annotations in COCO's form, from its own files or from YOLO's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import msgspec

from inferdyno.datasets import yolo
from inferdyno.datasets.pairing import Category as Category
from inferdyno.datasets.pairing import category_ids as category_ids
from inferdyno.datasets.pairing import class_names as class_names
from inferdyno.reading.folders import children, find_child
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError

_MOST_BYTES = 1 << 30
BESIDE_IMAGES = "_annotations.coco.json"
"""Roboflow's name for the file of each split."""


class Image(msgspec.Struct, frozen=True):
    id: int | str
    file_name: str


class Box(msgspec.Struct, frozen=True):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int | bool = 0


class Annotations(msgspec.Struct, frozen=True):
    """Only what scoring boxes needs: masks are never held in memory."""

    images: list[Image]
    annotations: list[Box]
    categories: list[Category]


def _the_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    nested = find_child(path, "annotations")
    files = [*children(path), *(children(nested) if nested else ())]
    inside = [file for file in files if file.suffix.lower() == ".json"]
    usual = ("instances", BESIDE_IMAGES)
    chosen = [file for file in inside if file.name.lower().startswith(usual)] or inside
    if len(chosen) != 1:
        raise UsageError(
            f"{path} is a folder with {len(chosen)} JSON files. Give --annotations one file, "
            "such as instances_val2017.json."
        )
    return chosen[0]


def _from_yolo(split: yolo.Split) -> Annotations:
    names = (image.relative_to(split.folder).as_posix() for image in split.images)
    return Annotations(
        [Image(number, name) for number, name in enumerate(names)],
        [
            Box(number, kind, box)
            for number, objects in enumerate(yolo.read_objects(split))
            for kind, box in objects
        ],
        [Category(number, name) for number, name in enumerate(split.names)],
    )


def read_annotations(path: Path) -> Annotations:
    """A COCO file of up to 1 GiB, YOLO's `data.yaml`, or a folder that holds either."""
    if yolo.is_set(path):
        return _from_yolo(yolo.read_split(path))
    path = _the_file(path)
    try:
        text = read_text(path, _MOST_BYTES, "COCO annotations")
        annotations = msgspec.json.decode(text, type=Annotations, strict=False)
    except OSError as error:
        raise UsageError(f"Cannot read --annotations {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a COCO file of boxes ({error}). Give --annotations one with images, "
            "annotations and categories, such as instances_val2017.json."
        ) from error
    for image_id, uses in Counter(str(image.id) for image in annotations.images).most_common(1):
        if uses > 1:
            raise UsageError(f"{uses} images in {path} have the id {image_id}. Give each its own.")
    return annotations


def match_images(annotations: Annotations, names: Sequence[str]) -> dict[str, Image]:
    """The names that are annotated: whole, or by a last part, in any case, that only one has."""
    by_base: dict[str, list[str]] = {}
    for name in names:
        by_base.setdefault(PurePosixPath(name).name.lower(), []).append(name)
    matched = {}
    for image in annotations.images:
        written = PurePosixPath(image.file_name.strip().replace("\\", "/"))
        namesakes = by_base.get(written.name.lower(), [])
        if str(written) in namesakes:
            matched[str(written)] = image
        elif len(namesakes) == 1:
            matched.setdefault(namesakes[0], image)
    return dict(sorted(matched.items()))


def write_subset(annotations: Annotations, images: Sequence[Image], path: Path) -> None:
    """These images alone, each numbered by its place among them."""
    # Some tools write an id as a number in one list, and as text in the other.
    places = {str(image.id): place for place, image in enumerate(images)}
    subset = Annotations(
        [Image(place, image.file_name) for place, image in enumerate(images)],
        [
            msgspec.structs.replace(box, image_id=places[str(box.image_id)])
            for box in annotations.annotations
            if str(box.image_id) in places
        ],
        annotations.categories,
    )
    path.write_bytes(msgspec.json.encode(subset))
