"""Unpacks tar and zip archives, writing only ordinary files and only inside the folder."""

from __future__ import annotations

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from inferdyno.spec.errors import UsageError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MOST_MEMBERS = 2_000_000
MOST_EXPANSION = 200
"""Images hardly compress, and run folders by far less than this."""
_ALWAYS_ALLOWED_BYTES = 256 << 20
_MOST_HEADER_BYTES = 1 << 20
_HEADER_TYPES = (
    tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)  # fmt: skip
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


class _TarMember(tarfile.TarInfo):
    """tarfile reads a long name or an extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # The hook that tarfile offers.
        if self.type in _HEADER_TYPES and self.size > _MOST_HEADER_BYTES:
            raise ValueError(f"a header in it has over {_MOST_HEADER_BYTES >> 20} MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _check_totals(archive: Path, members: int, size_bytes: int) -> None:
    allowed_bytes = max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * archive.stat().st_size)
    if members > MOST_MEMBERS:
        excess = f"{MOST_MEMBERS:,} files and folders"
    elif size_bytes > allowed_bytes:
        excess = f"{MOST_EXPANSION} times its own size"
    else:
        return
    raise UsageError(
        f"{archive} holds over {excess}. If you trust it, unpack it yourself and name the folder."
    )


def _tar_files(archive: Path, tar: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    """A tar file has no index, so its totals are checked as they grow."""
    size_bytes = 0
    with tar:
        for members, member in enumerate(tar, start=1):
            size_bytes += member.size
            _check_totals(archive, members, size_bytes)
            if member.isreg() and (content := tar.extractfile(member)):
                yield member.name, content


def _zip_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        entries = zipped.infolist()
        _check_totals(archive, len(entries), sum(entry.file_size for entry in entries))
        for entry in entries:
            # Windows' Compress-Archive ends a folder's name with a backslash.
            folder = entry.filename.endswith(("/", "\\"))
            if not folder and not stat.S_ISLNK(entry.external_attr >> 16):
                yield entry.filename, zipped.open(entry)


def _files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """By content, since some well-known `.tar.gz` files are not compressed. Links are left out."""
    try:
        return _tar_files(archive, tarfile.open(archive, tarinfo=_TarMember))
    except tarfile.ReadError:
        return _zip_files(archive)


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
        for number, (name, source) in enumerate(_files(archive), start=1):
            path = _place(name, archive, folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            with source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
            unpacked(number)
    except (*_DAMAGE, RuntimeError, ValueError) as error:
        raise UsageError(
            f"{archive} is not a whole tar or zip archive ({error}). Get it again."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot unpack {archive}: {error.strerror or error}.") from error
