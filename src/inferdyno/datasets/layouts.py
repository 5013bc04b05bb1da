"""Recognises a data set of classified images by its layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from inferdyno.datasets.labelled import MANIFEST, Labelled
from inferdyno.datasets.splits import splits_among
from inferdyno.reading.folders import children, files_below, find_child
from inferdyno.reading.manifest import HUB_LISTINGS, ONE_HOT, NotLabelsError, read_listing
from inferdyno.spec.errors import UsageError
from inferdyno.stages.upright import IMAGE_SUFFIXES

LISTINGS = (MANIFEST, ONE_HOT, *HUB_LISTINGS)
_NO_CLASSES = frozenset({"images", "jpegimages", "masks", "annotations", "segmentationclass"})
_FOREIGN = {
    ".parquet": "Parquet files",
    ".arrow": "Arrow files",
    ".tfrecord": "TFRecord files",
    ".xml": "Pascal VOC's XML files",
    "_annotations.csv": "boxes in a CSV file",
    "_annotations.txt": "boxes in a text file",
    "_annotations.createml.json": "Create ML's boxes",
    "_darknet.labels": "Darknet's labels",
}


def listing_in(folder: Path) -> Path | None:
    """The table of its images' classes."""
    return next(filter(None, (find_child(folder, name) for name in LISTINGS)), None)


def _folders(folder: Path) -> list[Path]:
    return [child for child in children(folder) if child.is_dir()]


def data_root(folder: Path) -> Path:
    """Down through the lone folders in which archives wrap their content."""
    while not listing_in(folder) and len(inside := _folders(folder)) == 1:
        if not (_folders(inside[0]) or listing_in(inside[0])):
            break
        folder = inside[0]
    return folder


def _refuse_foreign(folder: Path) -> None:
    for file in files_below(folder):
        if end := next(filter(file.name.lower().endswith, _FOREIGN), None):
            raise UsageError(
                f"{folder} holds {_FOREIGN[end]}, which inferdyno does not read. Export the data "
                "set as a folder for each class, or for a detector in COCO's or YOLO's format."
            )


def read_class_folders(folder: Path) -> Labelled:
    """Each folder in `folder` is a class."""
    files = [
        file.relative_to(folder).as_posix()
        for child in children(folder)
        for file in files_below(child)
        if file.suffix.lower() in IMAGE_SUFFIXES
    ]
    classes = [file.partition("/")[0] for file in files]
    if not files or {name.lower() for name in classes} & _NO_CLASSES:
        _refuse_foreign(folder)
        raise UsageError(
            f"{folder} has no {MANIFEST}, and no folders of images that are named for classes. Put "
            f"each class's images in a folder of its own, or list them in a {MANIFEST} with the "
            "columns rel_path and label."
        )
    return Labelled(folder, files, classes)


def _listed(path: Path) -> Labelled:
    files, classes, order = read_listing(path)
    data = Labelled(path.parent, files, classes, order)
    tops = [file.removeprefix("./").partition("/")[0] for file in files]
    # One of the Hub's tables may list every split.
    if path.name.lower() not in HUB_LISTINGS or not (splits := splits_among(set(tops))):
        return data
    kept = [at for at, top in enumerate(tops) if top == splits[0]]
    files, chosen = [files[at] for at in kept], [classes[at] for at in kept]
    return replace(data, files=files, classes=chosen, order=sorted(set(classes)))


def _one_split(root: Path, splits: Sequence[str]) -> Labelled:
    data = read_labelled(root / splits[0])
    trained = (child.name for name in splits for child in _folders(data_root(root / name)))
    every = {*data.classes, *(() if listing_in(data.folder) else trained)}
    return replace(data, order=data.order or sorted(every), root=root)


def read_labelled(path: Path) -> Labelled:
    """A table of images, or a folder. Of several splits, one is taken. Raises UsageError."""
    if not path.is_dir():
        return _listed(path)
    root = data_root(path)
    if listing := listing_in(root):
        try:
            return _listed(listing)
        except NotLabelsError:
            if not _folders(root):
                raise
    if splits := splits_among([folder.name for folder in _folders(root)]):
        return _one_split(root, splits)
    return read_class_folders(root)
