"""One measuring run at a time on a host, whichever user starts it.

The lock is the kernel's, on an open file, so it ends with its holder however that ends.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress

_NAME = "inferdyno-host.lock"
_RETRY_S = 0.2
_held: ContextVar[Path | None] = ContextVar("held", default=None)


def lock_path() -> Path:
    """The same for every user, which the usual temporary folder is not on macOS and Windows."""
    if chosen := os.environ.get("INFERDYNO_LOCK"):
        return Path(chosen).absolute()
    if sys.platform == "win32":
        return Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), _NAME)
    return Path("/tmp", _NAME)


def _open(path: Path) -> int:
    """Reading is enough to lock. Linux refuses O_CREAT on another user's file in /tmp."""
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    while True:
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, flags)
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o644)
            if sys.platform != "win32":
                os.fchmod(descriptor, 0o644)  # Whatever the umask.
            return descriptor


def _take(descriptor: int, *, wait: bool, only_looking: bool = False) -> bool:
    """Two that are only looking do not take each other for runs, except on Windows."""
    if sys.platform == "win32":
        import msvcrt

        while True:
            try:
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            except PermissionError:
                if not wait:
                    return False
                time.sleep(_RETRY_S)
            else:
                return True
    else:
        import fcntl

        kind = fcntl.LOCK_SH if only_looking else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True


def _is_at(descriptor: int, path: Path) -> bool:
    """A file that was deleted while we waited locks nobody out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _acquire(path: Path, progress: Callable[[Progress], None]) -> int:
    told = False
    while True:
        with contextlib.ExitStack() as unless_ours:
            descriptor = _open(path)
            unless_ours.callback(os.close, descriptor)
            if not _take(descriptor, wait=told):
                message = "Waiting for another inferdyno run on this machine to end."
                progress(Progress(message, lasting=True))
                told = True
            elif _is_at(descriptor, path):
                unless_ours.pop_all()
                return descriptor


def is_locked() -> bool:
    """Whether a run is measuring here now. A lock that cannot be opened is held by none."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := _open(lock_path()))
        return not _take(descriptor, wait=False, only_looking=True)
    return False


@contextlib.contextmanager
def host_lock(progress: Callable[[Progress], None]) -> Iterator[None]:
    """Blocks, with no deadline, until no other run measures here. A thread may nest it."""
    path = lock_path()
    if _held.get() == path:
        yield
        return
    try:
        descriptor = _acquire(path, progress)
    except OSError as error:
        raise UsageError(
            f"Cannot use {path}, which keeps two runs from measuring at once: {error.strerror}. "
            "Set INFERDYNO_LOCK to a file that every user of this machine can read."
        ) from error
    token = _held.set(path)
    try:
        yield
    finally:
        _held.reset(token)
        os.close(descriptor)


def holding_quietly() -> contextlib.AbstractContextManager[None]:
    """The lock, for a board's agent, which has nobody to tell that it waits."""
    return host_lock(lambda _: None)
