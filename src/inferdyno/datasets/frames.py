"""A folder of images or a video, as files of the format that a scenario reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cv2

from inferdyno.reading.folders import files_below
from inferdyno.spec.errors import UsageError
from inferdyno.stages.decoding import decode_strictly, stored_format
from inferdyno.stages.upright import IMAGE_SUFFIXES, UnreadableImageError

MOST_IMAGES = 500
MOST_VIDEO_FRAMES = 120
_MOST_BYTES = 256 << 20
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".wmv")
_ENCODINGS = {
    "jpeg": (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 90]),
    "webp": (".webp", [cv2.IMWRITE_WEBP_QUALITY, 90]),
    "png": (".png", []),
}
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Frames:
    """Files that decode, with their names in the source, and why each other one does not."""

    files: dict[str, Path]
    broken: dict[str, str]


def is_video(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() in _VIDEO_SUFFIXES and path.is_file()


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """At most so many, at even steps."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def list_images(path: Path) -> dict[str, Path]:
    """An image, or those in a folder and below it but not hidden, by their names in it."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give --images a folder of images, or a video.")
    found = {}
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        found[path.name] = path.absolute()
    for file in files_below(path):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            found[file.relative_to(path).as_posix()] = file.absolute()
    if not found:
        raise UsageError(
            f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}), and is no video "
            f"({', '.join(_VIDEO_SUFFIXES)}). Name another with --images."
        )
    return dict(sorted(found.items()))


def _load(path: Path) -> tuple[str | None, Any]:
    try:
        if not path.is_file():
            raise UnreadableImageError("it is not an ordinary file")
        if path.stat().st_size > _MOST_BYTES:
            raise UnreadableImageError(f"it has over {_MOST_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(error.strerror or str(error)) from error
    return stored_format(data), decode_strictly(data)


def _encode(pixels: Any, image_format: str, stem: Path) -> Path:
    suffix, settings = _ENCODINGS[image_format]
    try:
        done, data = cv2.imencode(suffix, pixels, settings)
    except cv2.error:
        done = False
    if not done:
        raise UnreadableImageError(f"{image_format} cannot hold an image of its size")
    stem.with_suffix(suffix).write_bytes(data.tobytes())
    return stem.with_suffix(suffix)


def _gather(
    images: Iterable[tuple[str, Path | Any]],
    formats: Sequence[str | None],
    folder: Path,
    announce: Callable[[int], None],
) -> dict[str | None, Frames]:
    gathered = {image_format: Frames({}, {}) for image_format in formats}
    folder.mkdir(exist_ok=True)
    for number, (name, image) in enumerate(images):
        announce(number)
        try:
            stored, pixels = _load(image) if isinstance(image, Path) else (None, image)
        except UnreadableImageError as error:
            for frames in gathered.values():
                frames.broken[name] = str(error)
            continue
        for wanted, frames in gathered.items():
            try:
                kept = isinstance(image, Path) and wanted in (None, stored)
                stem = folder / str(number)
                frames.files[name] = image if kept else _encode(pixels, wanted or "jpeg", stem)
            except UnreadableImageError as error:
                frames.broken[name] = str(error)
    return gathered


def from_images(
    images: dict[str, Path],
    formats: Sequence[str | None],
    folder: Path,
    announce: Callable[[int], None],
) -> dict[str | None, Frames]:
    """Decode each once. One that is not in a format already is written to `folder` in it."""
    return _gather(images.items(), formats, folder, announce)


def from_pixels(images: Iterable[Any], folder: Path, announce: Callable[[int], None]) -> Frames:
    """Each is written to `folder` as a JPEG."""
    named = ((f"sample-{number}", image) for number, image in enumerate(images))
    return _gather(named, [None], folder, announce)[None]


def _video_frames(path: Path, most: int) -> Iterator[tuple[str, Any]]:
    # An absolute path can never be taken for a URL or a camera.
    video = cv2.VideoCapture(str(path.absolute()))
    try:
        length = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        wanted = spread(range(length), most) if length > 0 else list(range(most))
        for number in range(wanted[-1] + 1):
            if not video.grab():
                break
            if number in wanted and (frame := video.retrieve()[1]) is not None:
                yield f"frame-{number:06}", frame
    finally:
        video.release()


def from_video(
    path: Path,
    most: int,
    formats: Sequence[str | None],
    folder: Path,
    announce: Callable[[int], None],
) -> dict[str | None, Frames]:
    """At most so many frames, at even steps through the video, written to `folder`."""
    gathered = _gather(_video_frames(path, most), formats, folder, announce)
    if not any(frames.files or frames.broken for frames in gathered.values()):
        raise UsageError(f"No frame of {path} can be decoded. Convert it to H.264 in MP4.")
    return gathered
