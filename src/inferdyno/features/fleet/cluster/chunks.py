"""Files as chunks, each known by its SHA-256, so that a machine is sent no chunk twice."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from inferdyno.host.folders import cache_folder
from inferdyno.render.writing import replace_file
from inferdyno.spec.errors import UsageError

CHUNK_BYTES = 1 << 20
MESSAGE_BYTES = 4 * CHUNK_BYTES
_MESSAGE_PIECES = 2000
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Span:
    """Where a chunk lies on the sender's disk."""

    path: Path
    offset: int
    size: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass(frozen=True)
class Bundle:
    """A command's files. It holds none of their bytes."""

    files: dict[str, tuple[str, ...]]
    spans: dict[str, Span]

    @property
    def sha256(self) -> str:
        """Of every name and every byte."""
        return hashlib.sha256(ascii(sorted(self.files.items())).encode()).hexdigest()


def make_bundle(paths: Mapping[str, Path]) -> Bundle:
    """Hash files, given by the names that they will have."""
    bundle = Bundle({}, {})
    for name, path in paths.items():
        hashes: list[str] = []
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                span = Span(path, len(hashes) * CHUNK_BYTES, len(chunk))
                hashes.append(hashlib.sha256(chunk).hexdigest())
                bundle.spans.setdefault(hashes[-1], span)
        bundle.files[name] = tuple(hashes)
    return bundle


def batches(sized: Iterable[tuple[_Item, int]]) -> Iterator[list[_Item]]:
    """Items of at most a chunk's size, as many at a time as fit in a message."""
    batch: list[_Item] = []
    total = 0
    for item, size in sized:
        if total + size > MESSAGE_BYTES or len(batch) == _MESSAGE_PIECES:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def inside(folder: Path, name: str) -> Path:
    """`name`, which another machine gave, under `folder`. ValueError if it could lead elsewhere."""
    parts = name.split("/")
    windows = PureWindowsPath(name)
    odd = windows.anchor or "\\" in name or "\0" in name or {"", ".", ".."} & set(parts)
    if sys.platform == "win32":
        reserved = any(PureWindowsPath(p).is_reserved() or p[-1:] in ". " for p in parts)
        odd = odd or reserved or ":" in name
    if odd:
        raise ValueError(f"{name[:200]!r} is not a plain path within a folder")
    return folder.joinpath(*parts)


def chunks_folder() -> Path:
    """On a machine of the fleet. It may not exist yet."""
    return cache_folder() / "fleet" / "chunks"


def _path_of(sha256: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ValueError(f"{sha256[:80]!r} is not a hash")
    return chunks_folder() / sha256


def missing(hashes: Iterable[str]) -> list[str]:
    """Those that this machine lacks. The others are marked as used just now."""
    absent = []
    for sha256 in hashes:
        try:
            os.utime(_path_of(sha256))
        except FileNotFoundError:
            absent.append(sha256)
    return absent


def keep(sha256: str, chunk: bytes | memoryview) -> None:
    """Store one, whole or not at all."""
    if hashlib.sha256(chunk).hexdigest() != sha256:
        raise ValueError("a file changed while it was being sent")
    chunks_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(_path_of(sha256), chunk)


def assemble(path: Path, hashes: Sequence[str]) -> None:
    """Write a file from its chunks. A damaged one is dropped, so that it is sent again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for sha256 in hashes:
            stored = _path_of(sha256)
            chunk = stored.read_bytes() if stored.exists() else b""
            if hashlib.sha256(chunk).hexdigest() != sha256:
                stored.unlink(missing_ok=True)
                raise UsageError(f"Its copy of {path.name} was damaged, and will be sent again.")
            file.write(chunk)
