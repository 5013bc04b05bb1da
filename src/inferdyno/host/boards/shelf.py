"""The files on a board, each kept under the hash of its content, so that none is sent twice."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from inferdyno.spec.errors import UsageError

MOST_BYTES = 10 << 30
"""Past this, those that were used longest ago are deleted, unless a run has them."""
_SPARE_BYTES = 64 << 20


class Shelf:
    """`drafts` is for files that have not yet arrived whole."""

    def __init__(self, folder: Path, drafts: Path) -> None:
        self._folder, self._drafts = folder, drafts
        self._arriving = hashlib.sha256()
        folder.mkdir(parents=True, exist_ok=True)

    def _has(self, digest: str, size: int) -> bool:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._folder / digest)
            return (self._folder / digest).stat().st_size == size
        return False

    def _make_room(self, needed: int, wanted: Mapping[str, int]) -> None:
        files = {path: path.stat() for path in self._folder.iterdir()}
        held = sum(status.st_size for status in files.values())
        free = shutil.disk_usage(self._folder).free - _SPARE_BYTES
        unused = [p for p, status in files.items() if status.st_nlink == 1 and p.name not in wanted]
        if needed > (most := free + sum(files[path].st_size for path in unused)):
            raise UsageError(
                f"The board has room for {max(0, most) / 1e6:,.0f} MB in {self._folder}, and needs "
                f"{needed / 1e6:,.0f} MB. Free some, or set INFERDYNO_CACHE there to a larger disk."
            )
        for path in sorted(unused, key=lambda path: files[path].st_mtime_ns):
            if needed <= free and held + needed <= MOST_BYTES:
                return
            path.unlink()
            free, held = free + files[path].st_size, held - files[path].st_size

    def missing(self, sizes: Mapping[str, int]) -> list[str]:
        """Of these hashes, those to send. Raises UsageError if there is no room for them."""
        absent = [digest for digest, size in sizes.items() if not self._has(digest, size)]
        if absent:
            self._make_room(sum(sizes[digest] for digest in absent), sizes)
        return absent

    def receive(self, digest: str, chunk: bytes) -> None:
        """The next part of a file. An empty one ends it."""
        draft = self._drafts / digest
        with draft.open("ab") as file:
            file.write(chunk)
            self._arriving.update(chunk)
            if chunk:
                return
            os.fsync(file.fileno())  # Boards are often switched off at the wall.
        arrived, self._arriving = self._arriving.hexdigest(), hashlib.sha256()
        if arrived != digest:
            draft.unlink()
            raise UsageError(
                "A file changed while it was sent to the board. Run the command again."
            )
        draft.chmod(0o444)
        draft.replace(self._folder / digest)

    def place(self, folder: str, digests: Mapping[str, str]) -> None:
        """Make a folder hold just these, by name. Engines refuse symbolic links to weights."""
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(folder)
        for name, digest in digests.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            os.link(self._folder / digest, path)
