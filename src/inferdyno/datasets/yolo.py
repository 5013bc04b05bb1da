"""YOLO's data sets: a `data.yaml`, and for each image a text file with a line for each object."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from inferdyno.datasets.names import listed_names
from inferdyno.datasets.yaml_files import YAML_SUFFIXES, read_yaml
from inferdyno.reading.folders import children, files_below, find_child
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError
from inferdyno.stages.upright import IMAGE_SUFFIXES, UnreadableImageError, upright_size

_USUAL_NAMES = ("data", "dataset")
_SPLIT_KEYS = ("val", "valid", "validation", "test", "train")
_MOST_BYTES = 64 << 20
_MOST_CLASSES = 100_000
_OVERHANG = 0.5
"""A turned box's corner may lie outside its image. A number far outside is in pixels."""
Box = tuple[float, float, float, float]
"""Left, top, width and height."""


@dataclass(frozen=True)
class Split:
    """The images that are scored."""

    images: Sequence[Path]
    names: Sequence[str]
    keypoints: int = 0
    """How many numbers follow a box."""
    lists: Sequence[Path] = ()
    """The text files that name the images."""

    @functools.cached_property
    def folder(self) -> Path:
        """The deepest that holds them all."""
        return Path(os.path.commonpath([image.parent for image in self.images]))


def description_in(folder: Path) -> Path | None:
    """Its `data.yaml`, or its only YAML file that describes a data set."""
    files = [file for file in children(folder) if file.suffix.lower() in YAML_SUFFIXES]
    found = [file for file in files if file.stem.lower() in _USUAL_NAMES][:1]
    found = found or list(filter(_describes_data, files))
    if len(found) > 1:
        raise UsageError(f"{folder} has {found[0].name} and {found[1].name}. Name one as --data.")
    return next(iter(found), None)


def _describes_data(file: Path) -> bool:
    try:
        keys = read_yaml(file).keys()
    except UsageError:  # Any project may have YAML of its own.
        return False
    return not (keys.isdisjoint(("names", "nc")) or keys.isdisjoint(_SPLIT_KEYS))


def _labels_folder(images: Path) -> Path | None:
    """The last `images` in its path becomes `labels`."""
    for folder in (images, *images.parents):
        if folder.name.lower() == "images":
            labels = find_child(folder.parent, "labels")
            return labels and labels / images.relative_to(folder)
    return None


def _labelled_images(folder: Path) -> Path | None:
    images = find_child(folder, "images") or folder
    labels = _labels_folder(images)
    return images if labels and any(f.suffix.lower() == ".txt" for f in children(labels)) else None


def is_set(path: Path) -> bool:
    """Whether it is a YAML file, a folder with one, or the folder of a split with text labels."""
    if not path.is_dir():
        return path.suffix.lower() in YAML_SUFFIXES
    return bool(description_in(path) or _labelled_images(_absolute(path)))


def _absolute(path: Path) -> Path:
    """Links stay unresolved, since labels are found by an image's path."""
    return Path(os.path.abspath(path))


def _images_below(folder: Path) -> list[Path]:
    return [file for file in files_below(folder) if file.suffix.lower() in IMAGE_SUFFIXES]


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_text(path, _MOST_BYTES, "a list").split("\n")]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _places(written: str, bases: Sequence[Path]) -> Iterator[Path]:
    """As it is written, and then ever shorter ends of it below the first base.

    Roboflow writes `../valid/images` for `valid/images`, and a set that was moved keeps the paths
    of the machine that it was trained on.
    """
    path = written.strip().replace("\\", "/")
    parts = PureWindowsPath(path).parts[bool(PureWindowsPath(path).anchor) :]
    parts = tuple(part for part in parts if part != "..")
    yield from (_absolute(base / os.path.expanduser(path)) for base in reversed(bases))
    yield from (bases[0].joinpath(*parts[cut:]) for cut in range(max(1, len(parts) - 1)))


def _find(written: str, bases: Sequence[Path]) -> Path | None:
    return next(filter(os.path.exists, _places(written, bases)), None)


def _described_images(file: Path, said: Mapping[str, Any]) -> tuple[list[Path], list[Path]]:
    """And the lists that name them."""
    key = next((key for key in _SPLIT_KEYS if said.get(key)), "val")
    entries: list[Any] = said[key] if isinstance(said.get(key), list) else [said.get(key)]
    if not all(isinstance(entry, str) for entry in entries):
        raise UsageError(f"{file} names no images to score. Add a line such as `val: images/val`.")
    root = said.get("path")
    roots = [file.parent / root, Path(root).expanduser()] if isinstance(root, str) else []
    bases = [file.parent, *map(_absolute, reversed(roots))]
    images, lists = [], []
    for entry in entries:
        own = entry.removeprefix("../") if "roboflow" in said else entry
        found = _find(own, bases) or _find(entry, bases)
        if found and found.is_dir():
            images += _images_below(found)
        elif found and found.suffix.lower() == ".txt":
            lists.append(found)
            near = [*bases, found.parent]
            images += [_find(x, near) or _absolute(found.parent / x) for x in _lines(found) if x]
        else:
            unrun = " Its `download` is never run." if said.get("download") else ""
            raise UsageError(
                f"{file} has `{key}: {entry}`, and there is no such folder or .txt list in "
                f"{bases[-1]}. Mend `path` or `{key}`, or give --data a split's folder.{unrun}"
            )
    if not any(map(os.path.exists, images)):
        raise UsageError(f"There are no images where `{key}` in {file} leads. Mend that line.")
    return list(dict.fromkeys(images)), lists


def _names(file: Path, said: Mapping[str, Any]) -> tuple[str, ...]:
    count = said.get("nc")
    if said.get("names") is None and isinstance(count, int) and 0 < count <= _MOST_CLASSES:
        return ("",) * count
    try:
        names = listed_names(said.get("names"))
    except ValueError as error:
        raise UsageError(
            f"Cannot read the `names` in {file}: {error}. Write them as in `names: [cat, dog]`."
        ) from error
    if count not in (None, len(names)):
        raise UsageError(f"{file} has {len(names)} names and another `nc`. Make them agree.")
    return names


def _keypoints(said: Mapping[str, Any]) -> int:
    shape = said.get("kpt_shape")
    sound = isinstance(shape, list) and all(isinstance(size, int) for size in shape)
    return math.prod(shape or [0]) if sound else 0


def _split_in(folder: Path) -> Split:
    """Its classes come from the nearest `data.yaml`, or a `classes.txt` as Label Studio's."""
    images = _labelled_images(folder) or folder
    if not (found := _images_below(images)):
        raise UsageError(f"{images} holds no images. Give --data a data.yaml, or a split's folder.")
    for near in (_labels_folder(images) or images, *images.parents[:2]):
        if file := description_in(near):
            said = read_yaml(file)
            return Split(found, _names(file, said), _keypoints(said))
        if file := find_child(near, "classes.txt"):
            return Split(found, list(filter(None, _lines(file))))
    raise UsageError(
        f"{folder} has YOLO's text labels, but nothing names their classes. Put a data.yaml with "
        "`names`, or a classes.txt, beside its folder of images."
    )


def read_split(path: Path) -> Split:
    """Of anything that `is_set`. Raises UsageError."""
    path = _absolute(path)
    if (file := description_in(path) if path.is_dir() else path) is None:
        return _split_in(path)
    said = read_yaml(file)
    images, lists = _described_images(file, said)
    return Split(images, _names(file, said), _keypoints(said), lists)


def label_files(split: Split) -> list[Path | None]:
    """For each image. One with none shows only background."""

    @functools.cache
    def labels_of(images: Path) -> dict[str, Path]:
        files = (*children(images), *children(_labels_folder(images) or images))
        texts = [file for file in files if file.suffix.lower() == ".txt"]
        return {file.stem.lower(): file for file in texts} | {file.stem: file for file in texts}

    return [
        labels_of(image.parent).get(image.stem) or labels_of(image.parent).get(image.stem.lower())
        for image in split.images
    ]


def _object(line: str, split: Split) -> tuple[int, Box]:
    """In shares of the image. Raises ValueError."""
    try:
        kind, *values = map(float, line.split())
    except ValueError:
        raise ValueError("it holds something other than numbers between spaces") from None
    if not (kind.is_integer() and 0 <= kind < len(split.names)):
        raise ValueError(f"its class is {kind:g}, and they run from 0 to {len(split.names) - 1}")
    if len(values) == 4 + split.keypoints:
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError("it is not a class and then a box's four numbers, or a polygon's points")
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise ValueError("its numbers are not shares of the image, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        if min(width, height) < 0:
            raise ValueError("its box has a negative size")
        return int(kind), (x - width / 2, y - height / 2, width, height)
    across, down = ([min(max(value, 0), 1) for value in values[at::2]] for at in (0, 1))
    left, top = min(across), min(down)
    return int(kind), (left, top, max(across) - left, max(down) - top)


def _objects(file: Path, image: Path, split: Split) -> list[tuple[int, Box]]:
    found: dict[tuple[int, Box], None] = {}  # A repeated line counts once, as in Ultralytics.
    for number, line in enumerate(_lines(file), start=1):
        try:
            found.update({_object(line, split): None} if line else {})
        except ValueError as error:
            raise UsageError(f"{file}, line {number}: {error}. Mend or delete it.") from error
    try:
        width, height = upright_size(str(image)) if found else (0, 0)
    except UnreadableImageError:  # It is left out, and named, when the images are prepared.
        return []
    return [(kind, (x * width, y * height, w * width, h * height)) for kind, (x, y, w, h) in found]


def read_objects(split: Split) -> list[list[tuple[int, Box]]]:
    """Each image's classes and boxes, in the pixels of the upright image. Raises UsageError."""
    files = label_files(split)
    if not any(files):
        first = split.images[0]
        usual = (_labels_folder(first.parent) or first.parent) / f"{first.stem}.txt"
        raise UsageError(
            f"No image in {split.folder} has labels. Those of {first.name} belong in {usual}, or "
            "in the same place under `labels` as it is under `images`."
        )
    pairs = zip(files, split.images, strict=True)
    return [_objects(file, image, split) if file else [] for file, image in pairs]
