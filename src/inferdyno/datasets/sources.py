"""From what `--data` names to a file or folder on this machine."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from inferdyno.datasets.archives import ARCHIVE_SUFFIXES, unpack
from inferdyno.reading.folders import files_below
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.stages.upright import IMAGE_SUFFIXES


@dataclass(frozen=True)
class Remote:
    """An archive of labelled images."""

    url: str
    sha256: str | None = None
    about: str = "an archive of images"


NAMED = {
    "imagenetv2": Remote(
        "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/"
        "d626240be2538720e83103a0e1178d24aca8b12c/imagenetv2-matched-frequency.tar.gz",
        "f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
        "ImageNetV2 (10,000 images, 1.3 GB)",
    )
}
_FILES_A_MESSAGE = 500
_LISTING = ".images.json"
"""The size of each image that was unpacked. A lost one would change the samples in silence."""


def _remote(data: str) -> Remote | None:
    if data.lower().startswith(("http://", "https://")):
        url, _, digest = data.partition("#sha256=")
        return Remote(url, digest or None)
    return None if Path(data).exists() else NAMED.get(data.lower())


def _entry(identity: object, store: Path) -> Path:
    return store / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _is_whole(entry: Path) -> bool:
    try:
        sizes = json.loads((entry / _LISTING).read_bytes())
        return all((entry / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def pending_download(data: str, store: Path) -> str | None:
    """What `locate` would download, in words."""
    remote = _remote(data)
    if remote is None or _is_whole(_entry((remote.url, remote.sha256), store)):
        return None
    return f"{remote.about} from {remote.url}"


def _unpack_whole(archive: Path, entry: Path, progress: Callable[[Progress], None]) -> None:
    def unpacked(files: int) -> None:
        if files % _FILES_A_MESSAGE == 1:
            progress(Progress(f"Unpacking the images: {files:,}"))

    partial = entry.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        unpack(archive, partial, unpacked)
        images = (file for file in files_below(partial) if file.suffix.lower() in IMAGE_SUFFIXES)
        sizes = {file.relative_to(partial).as_posix(): file.stat().st_size for file in images}
        (partial / _LISTING).write_text(json.dumps(sizes))
        if entry.is_dir():  # It is damaged, and may hold a classes.txt of the user's.
            shutil.copytree(partial, entry, copy_function=os.replace, dirs_exist_ok=True)
        else:
            partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def locate(data: str, store: Path, progress: Callable[[Progress], None]) -> Path:
    """Archives are downloaded and unpacked, unless `store` has them whole. Raises UsageError."""
    remote, path = _remote(data), Path(data).expanduser().absolute()
    if remote is None and not path.exists():
        raise UsageError(
            f"--data {data} does not exist. Name a manifest.csv, a folder with a folder for each "
            f"class, a data.yaml, an archive or its URL, or {', '.join(NAMED)}."
        )
    if remote is None and (path.is_dir() or not path.name.lower().endswith(ARCHIVE_SUFFIXES)):
        return path
    if remote:
        entry = _entry((remote.url, remote.sha256), store)
    else:
        entry = _entry((str(path), path.stat().st_size, path.stat().st_mtime_ns), store)
    try:
        store.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f".{entry.name}.lock")):
            if _is_whole(entry):
                return entry
            if remote:
                from inferdyno.datasets.downloads import download

                path = entry.with_suffix(".archive")
                if not path.exists():
                    download(remote.url, path, remote.sha256, progress)
            try:
                _unpack_whole(path, entry, progress)
            finally:
                if remote and (_is_whole(entry) or remote.sha256 is None):
                    path.unlink()
    except OSError as error:
        raise UsageError(
            f"Cannot write to {store}: {error.strerror or error}. "
            "Free some space, or set INFERDYNO_CACHE."
        ) from error
    return entry
