"""Unpacks tar and zip archives, writing only ordinary files and only inside the folder."""

from __future__ import annotations

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from inferdyno.spec.errors import UsageError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 200
"""Images hardly compress, and run folders by far less than this."""
_ALWAYS_ALLOWED_BYTES = 256 << 20
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)

_Member = tuple[str, int, Callable[[], IO[bytes] | None]]


def _members(archive: Path) -> Iterator[_Member]:
    """By content, since some well-known `.tar.gz` files are not compressed. Links are left out."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isreg():
                    yield member.name, member.size, partial(tar.extractfile, member)
        return
    with zipfile.ZipFile(archive) as zipped:
        for entry in zipped.infolist():
            if not entry.is_dir() and not stat.S_ISLNK(entry.external_attr >> 16):
                yield entry.filename, entry.file_size, partial(zipped.open, entry)


def _place(name: str, archive: Path, folder: Path) -> Path:
    strictest = PureWindowsPath(name)  # Windows' rules know both separators, and drives.
    if strictest.anchor or ".." in strictest.parts or not strictest.parts:
        raise UsageError(
            f"{archive} holds {name!r}, which would lie outside its folder. Get a sound copy."
        )
    return folder.joinpath(*strictest.parts)


def unpack(archive: Path, folder: Path, unpacked: Callable[[int], None] = lambda _: None) -> None:
    """`folder` exists. `unpacked` is given the number of files so far. Raises UsageError."""
    try:
        allowed = max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
        for number, (name, size, open_member) in enumerate(_members(archive), start=1):
            allowed -= size
            if allowed < 0 or number > MAX_MEMBERS:
                raise UsageError(
                    f"{archive} holds over {MAX_MEMBERS:,} files, or over {MAX_EXPANSION} times "
                    "its own size. If you trust it, unpack it yourself and name the folder."
                )
            path = _place(name, archive, folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            source = open_member()
            assert source is not None
            with source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
            unpacked(number)
    except (*_DAMAGE, RuntimeError, ValueError) as error:
        raise UsageError(
            f"{archive} is not a whole tar or zip archive ({error}). Get it again."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot unpack {archive}: {error.strerror or error}.") from error
