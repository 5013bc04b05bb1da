"""Gives the paths in a request their counterparts on a board, and moves the files between them."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Protocol

from inferdyno.host.boards.frames import CHUNK_BYTES
from inferdyno.host.boards.shelf import Shelf
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.side_files import side_files

PATHS = {
    "Artifact": {"path": "model"},
    "LoadCase": {"input_files": "read"},
    "Feed": {"input_files": "read"},
    "RequestSet": {"file": "read"},
    "Clip": {"path": "read"},
    "AddStages": {"feed": "read"},
    "Classify": {"path": "read"},
    "SaveLogits": {"follow": "read", "stem": "written"},
    "SaveOutputs": {"path": "written"},
    "SaveRequestOutputs": {"stem": "written"},
    "SaveTimes": {"path": "written"},
    "FinishProfile": {"array": "written", "graph": "written"},
    "PlayStreams": {"latencies": "written"},
    "Readout": {"path": "appended"},
    "StartProfile": {"scratch": "scratch"},
    "StartTaps": {"scratch": "scratch"},
    "SaveTaps": {"path": "in_scratch"},
    "TraceSample": {"path": "in_scratch"},
}
"""By record and field, the method of `Files` for each path that a worker is given."""
_WORTH_SAYING_BYTES = 1 << 20

_Source = Path | bytes


class Channel(Protocol):
    """The board, as its files need it. Neither method waits for, or starts, steps held back."""

    def ask_now(self, function: Callable[..., Any], *arguments: Any) -> Any: ...

    def tell_now(self, function: Callable[..., Any], *arguments: Any) -> None: ...


def _open(source: _Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _stamp(source: _Source) -> object:
    if isinstance(source, bytes):
        return source
    status = source.stat()
    return source, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _feed_parts(path: Path) -> dict[str, _Source]:
    """An `ImageFeed` with its images beside it, wherever they are here."""
    feed = json.loads(path.read_bytes())
    images = {f"images/{number}": path.parent / file for number, file in enumerate(feed["files"])}
    return {**images, path.name: json.dumps({**feed, "files": list(images)}).encode()}


class Files:
    """One connection's. `session` is its folder on the board."""

    def __init__(
        self, channel: Channel, shelf: object, session: str, progress: Callable[[Progress], None]
    ) -> None:
        self._channel, self._shelf, self._session = channel, shelf, session
        self._progress = progress
        self._numbers: dict[Path, str] = {}
        self._made: set[str] = set()
        self._returning: dict[str, Path] = {}
        self._scratch: dict[Path, str] = {}
        self._placed: dict[Path, list[object]] = {}
        self._hashed: dict[object, tuple[str, int]] = {}
        self._side_files: dict[object, list[Path]] = {}

    def _folder(self, kind: str, here: Path) -> str:
        return f"{self._session}/{kind}/{self._numbers.setdefault(here, str(len(self._numbers)))}"

    def _make(self, folder: str) -> str:
        if folder not in self._made:
            self._made.add(folder)
            self._channel.tell_now(os.makedirs, folder)
        return folder

    def _hash(self, source: _Source) -> tuple[str, int]:
        """And its size."""
        if (stamp := _stamp(source)) not in self._hashed:
            with _open(source) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
                self._hashed[stamp] = digest, file.seek(0, os.SEEK_END)
        return self._hashed[stamp]

    def _send(self, path: Path, parts: Mapping[str, _Source]) -> None:
        hashed = {name: self._hash(source) for name, source in parts.items()}
        sizes, sources = dict(hashed.values()), {hashed[name][0]: parts[name] for name in parts}
        missing = self._channel.ask_now(Shelf.missing, self._shelf, sizes)
        if (size := sum(sizes[digest] for digest in missing)) >= _WORTH_SAYING_BYTES:
            what = f"{len(missing):,} files for {path.name}" if len(missing) > 1 else path.name
            self._progress(Progress(f"Sending {what} to the board: {size / 1e6:,.0f} MB"))
        for digest in missing:
            with _open(sources[digest]) as file:
                while chunk := file.read(CHUNK_BYTES):
                    self._channel.tell_now(Shelf.receive, self._shelf, digest, chunk)
            self._channel.tell_now(Shelf.receive, self._shelf, digest, b"")
        digests = {name: digest for name, (digest, _) in hashed.items()}
        self._channel.ask_now(Shelf.place, self._shelf, self._folder("read", path), digests)

    def _place(self, path: Path, list_parts: Callable[[Path], Mapping[str, _Source]]) -> str:
        try:
            parts = list_parts(path)
            if (stamps := list(map(_stamp, parts.values()))) != self._placed.get(path):
                self._send(path, parts)
                self._placed[path] = stamps
        except OSError as error:
            raise UsageError(
                f"Cannot read {error.filename}: {error.strerror}. What was measured is kept: put "
                "it back and add --resume, which restores any file of the cache."
            ) from error
        return f"{self._folder('read', path)}/{path.name}"

    def _model_parts(self, path: Path) -> dict[str, _Source]:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.is_file())
        else:
            if (stamp := _stamp(path)) not in self._side_files:
                self._side_files[stamp] = side_files(path)
            files = [path, *self._side_files[stamp]]
        return {file.relative_to(path.parent).as_posix(): file for file in files}

    def model(self, path: Path) -> str:
        """A file with any weights beside it, or a folder."""
        return self._place(path, self._model_parts)

    def read(self, path: Path) -> str:
        """The only JSON that a worker on a board reads is an `ImageFeed`."""
        return self._place(path, _feed_parts if path.suffix == ".json" else lambda p: {p.name: p})

    def _returned(self, kind: str, path: Path) -> str:
        folder = self._make(self._folder(kind, path.parent))
        self._returning[self._numbers[path.parent]] = path.parent
        return f"{folder}/{path.name}"

    def written(self, path: Path) -> str:
        """It comes back with the reply, as does any file that is written beside it."""
        return self._returned("written", path)

    def appended(self, path: Path) -> str:
        """What is added there is added here, with each reply."""
        return self._returned("appended", path)

    def scratch(self, path: Path) -> str:
        """A folder whose files never leave the board. It goes once the one here has."""
        for gone in [folder for folder in self._scratch if not folder.exists()]:
            self._channel.tell_now(shutil.rmtree, self._scratch.pop(gone), True)
        return self._scratch.setdefault(path, self._make(self._folder("scratch", path)))

    def in_scratch(self, path: Path) -> str:
        """A file in such a folder."""
        return f"{self.scratch(path.parent)}/{path.name}"

    def take(self, mode: str, folder: str, name: str, chunk: bytes) -> None:
        """Part of a file from the board. It may go only into a folder that a request named."""
        here = self._returning.get(folder)
        if here is None or Path(name).name != name or name.startswith("."):
            raise UsageError(f"The board sent a file that was not asked for, {name!r}.")
        if here.is_dir():  # A question's log goes with its temporary folder.
            with (here / name).open(mode) as file:
                file.write(chunk)
