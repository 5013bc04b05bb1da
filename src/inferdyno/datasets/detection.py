"""Recognises a data set of boxes by its layout."""

from __future__ import annotations

from pathlib import Path

from inferdyno.datasets import yolo
from inferdyno.datasets.coco import BESIDE_IMAGES
from inferdyno.datasets.splits import splits_among
from inferdyno.reading.folders import children, find_child
from inferdyno.stages.upright import IMAGE_SUFFIXES

_MOST_WRAPPERS = 4


def _images_of(file: Path) -> Path | None:
    """Beside a COCO file, or where COCO itself keeps them."""
    if file.parent.name.lower() != "annotations":
        beside = any(other.suffix.lower() in IMAGE_SUFFIXES for other in children(file.parent))
        return file.parent if beside else find_child(file.parent, "images")
    root, split = file.parent.parent, file.stem.rpartition("_")[2]
    return next(filter(Path.is_dir, (root / split, root / "images" / split, root / "images")), None)


def _coco_file(folder: Path) -> Path | None:
    if file := find_child(folder, BESIDE_IMAGES):
        return file
    inner = find_child(folder, "annotations")
    files = [file for file in (children(inner) if inner else ()) if file.match("instances*.json")]
    files = [file for file in files if _images_of(file)]
    splits = splits_among([file.stem for file in files])
    if len(files) == 1 or splits:
        return next(file for file in files if not splits or file.stem == splits[0])
    return None


def _recognised(path: Path) -> tuple[Path, Path] | None:
    if yolo.is_set(path):
        split = yolo.read_split(path)
        # People also write a data.yaml for a classifier, whose `val` has a folder for each class.
        by_class = all(image.parent != split.folder for image in split.images)
        is_classifiers = path.is_dir() and by_class and not any(yolo.label_files(split))
        return None if is_classifiers else (split.folder, path)
    file = _coco_file(path) if path.is_dir() else path
    if file and file.suffix.lower() == ".json" and file.is_file():
        images = _images_of(file.absolute())
        return (images, file) if images else None
    return None


def detection_set(data: Path, annotations: Path | None = None) -> tuple[Path, Path] | None:
    """The folder of images, and what `coco.read_annotations` reads. None if `data` has no boxes.

    Raises UsageError for a data set of boxes that cannot be used.
    """
    if annotations is not None and annotations != data:
        is_yaml = data.is_file() and yolo.is_set(data)
        return yolo.read_split(data).folder if is_yaml else data, annotations
    for _level in range(_MOST_WRAPPERS):
        if found := _recognised(data):
            return found
        inside = children(data)
        folders = [child.name for child in inside if child.is_dir()]
        if any(child.suffix.lower() in IMAGE_SUFFIXES for child in inside):
            break
        if not (chosen := folders if len(folders) == 1 else splits_among(folders)):
            break
        data /= chosen[0]
    return None
