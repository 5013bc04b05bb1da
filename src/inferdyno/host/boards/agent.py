"""What runs on a board: it calls the functions that it is asked to, until the connection ends.

A frame from the controller is a list of steps, and the number of the reply that it awaits, if any.
Files that workers wrote go back ahead of each reply.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import io
import json
import os
import queue
import random
import select
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from inferdyno import boot
from inferdyno.host.boards import procfs
from inferdyno.host.boards.frames import CHUNK_BYTES, READY, read_frame, write_frame
from inferdyno.host.boards.loader import SILENCE_S
from inferdyno.host.boards.shelf import Shelf
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import encode
from inferdyno.spec.plan import Failure

assert sys.platform == "linux"

_FULL_BYTES = 1 << 20
_MOST_FRAMES = 64
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}


class _Packets(io.RawIOBase):
    """Standard input, as `pulse.py` sends it. Silence ends it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._left = descriptor, 0

    def readable(self) -> bool:
        return True

    def _some(self, most: int) -> bytes:
        ready = select.select([self._descriptor], [], [], SILENCE_S)[0]
        if not (data := os.read(self._descriptor, most) if ready else b""):
            raise EOFError
        return data

    def readinto(self, buffer: Any) -> int:
        while not self._left:
            length = b""
            while len(length) < 4:
                length += self._some(4 - len(length))
            self._left = int.from_bytes(length, "big")
        data = self._some(min(self._left, len(buffer)))
        buffer[: len(data)], self._left = data, self._left - len(data)
        return len(data)


def _named(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


class _Agent:
    def __init__(self, session: Path, shelf: Shelf, replies: IO[bytes]) -> None:
        self._session, self._replies = session, replies
        self._kept: dict[int, Any] = {0: shelf}
        self._held: dict[int, contextlib.ExitStack] = {}
        self._sent: dict[Path, int] = {}
        self._body = b""
        self._fault: tuple[str, object] | None = None
        """The first since the last reply."""

    def _unpacked(self, value: Any) -> Any:
        """Undoes `connection.Board._packed`."""
        if not isinstance(value, list):
            return value
        kind, *parts = value
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(self._unpacked, parts))
        if kind == "record":
            return _named(*parts[:2])(**self._unpacked(parts[2]))
        simple = {"kept": self._kept.__getitem__, "path": Path, "random": random.Random}
        return self._body if kind == "body" else simple[kind](*parts)  # type: ignore[operator]

    def _step(self, verb: str, number: int, *call: Any) -> Any:
        if verb in ("leave", "drop"):
            if verb == "drop":
                del self._kept[number]
            return self._held.pop(number).close()
        function, arguments, keywords = _named(*call[:2]), *map(self._unpacked, call[2:])
        value = function(*arguments, **keywords)
        if verb == "hold":
            value = self._held.setdefault(number, contextlib.ExitStack()).enter_context(value)
        if verb != "call":
            self._kept[number] = value
        return value if verb == "call" else None

    def _described(self, error: Exception, awaited: bool) -> tuple[str, object]:
        failure = getattr(error, "failure", None)
        if isinstance(failure, Failure):
            return ("failed", failure) if awaited else ("refused", f"On the board: {error}")
        if isinstance(error, UsageError):
            return "refused", str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "full", None
        return "bug", traceback.format_exc()

    def _send_files(self) -> None:
        """Those under `written` go once. Those under `appended` stay, and what is new goes."""
        for path in self._session.glob("written/*/*"):
            self._send(path, 0, "wb")
            path.unlink()
        for path in self._session.glob("appended/*/*"):
            if path.stat().st_size > (sent := self._sent.get(path, 0)):
                self._sent[path] = self._send(path, sent, "ab")

    def _send(self, path: Path, start: int, mode: str) -> int:
        with path.open("rb") as file:
            file.seek(start)
            while (chunk := file.read(CHUNK_BYTES)) or mode == "wb":
                write_frame(self._replies, encode((mode, path.parent.name, path.name)), chunk)
                mode = "ab"
            return file.tell()

    def serve(self, head: bytes, body: bytes) -> None:
        """One frame."""
        (awaited, steps), value, self._body = json.loads(head), None, body
        for step in steps:
            try:
                value = self._step(*step)
            except Exception as error:  # The controller raises it, and has the last word.
                last = bool(awaited) and step is steps[-1]
                self._fault = self._fault or self._described(error, last)
        if awaited:
            # A worker that could not write has failed, but a failure is never tried again.
            if self._fault and self._fault[0] == "failed" and self.disk_is_full():
                self._fault = "full", None
            (kind, value), self._fault = self._fault or ("done", value), None
            self._send_files()
            write_frame(self._replies, encode((kind, awaited, value)))

    def disk_is_full(self) -> bool:
        return shutil.disk_usage(self._session).free < _FULL_BYTES


def _sessions_left(parent: Path) -> Iterator[Path]:
    """By agents that were killed."""
    for folder in parent.iterdir():
        if not os.path.exists(f"/proc/{folder.name.partition('-')[0]}"):
            yield folder


def _listen(requests: int, replies: int, session: Path, frames: queue.Queue[Any]) -> None:
    stream = io.BufferedReader(_Packets(requests))
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                frames.put(read_frame(stream))
        # The workers that are killed now have not failed, and nobody may be told that they have.
        os.dup2(os.open(os.devnull, os.O_WRONLY), replies)
        boot.end_descendants()
        shutil.rmtree(session, ignore_errors=True)
    finally:
        os._exit(0)


def main(_arguments: list[str]) -> None:
    """Serve the controller."""
    sys.modules["psutil"] = procfs
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    home = Path(os.environ["INFERDYNO_CACHE"], "board")
    (home / "sessions").mkdir(exist_ok=True)
    for folder in _sessions_left(home / "sessions"):
        shutil.rmtree(folder, ignore_errors=True)
    session = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=home / "sessions"))
    agent = _Agent(session, Shelf(home / "files", session), replies)
    frames: queue.Queue[tuple[bytes, bytes]] = queue.Queue(_MOST_FRAMES)
    replies.write(b"\n" + READY)
    write_frame(replies, encode(("done", 0, str(session))))
    listening = (requests, replies.fileno(), session, frames)
    threading.Thread(target=_listen, args=listening, daemon=True).start()
    while True:
        with contextlib.suppress(BrokenPipeError):  # The listener is about to end this process.
            agent.serve(*frames.get())
