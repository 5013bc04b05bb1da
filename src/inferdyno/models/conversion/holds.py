"""What live runs use from the cache, so that nothing removes it.

Each run lists its files beside a lock of its own. The lock is the kernel's and ends with the
process, so a list counts only while its lock is taken. One lock serves a sweep of any size.
"""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock

from inferdyno.host.folders import cache_folder


@dataclass(frozen=True)
class Hold:
    """That of one live run."""

    process: str
    names: frozenset[str] | None
    """Its files and the folders above them. None while it plans, when it may need anything."""
    since: float
    """When it listed them, by the file system's clock."""

    def covers(self, path: Path) -> bool:
        """Whether the run listed this file, or one in this folder."""
        return self.names is not None and _name(path) in self.names


@contextlib.contextmanager
def holding() -> Iterator[Callable[[Iterable[Path]], None]]:
    """Hold the whole cache, until the function that this yields narrows the hold to some files.

    Blocks while entries are being removed. A cache that cannot be written is not held.
    """
    listing = _folder() / f"{os.getpid()}-{uuid.uuid4().hex}.json"

    def narrow(paths: Iterable[Path]) -> None:
        with contextlib.suppress(OSError):
            listing.write_text(json.dumps(sorted(map(_name, paths))), encoding="utf-8")

    with contextlib.ExitStack() as stack:
        stack.callback(_discard, listing)
        with contextlib.suppress(OSError), _gate():
            stack.enter_context(FileLock(listing.with_suffix(".lock")))
            listing.touch()
        yield narrow


@contextlib.contextmanager
def live_holds() -> Iterator[list[Hold]]:
    """Those of all processes. No new one begins within the block. Raises OSError."""
    with _gate():
        yield [hold for listing in _folder().glob("*.json") if (hold := _read(listing))]


def _folder() -> Path:
    return cache_folder() / "locks" / "runs"


def _gate() -> FileLock:
    _folder().mkdir(parents=True, exist_ok=True)
    return FileLock(_folder().with_suffix(".lock"))


def _name(path: Path) -> str:
    """The same for all processes, however each reaches the cache."""
    real, root = Path(os.path.realpath(path)), os.path.realpath(cache_folder())
    return (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()


def _read(listing: Path) -> Hold | None:
    # Another user's lock may not open, and then counts as taken.
    with contextlib.suppress(OSError):
        FileLock(listing.with_suffix(".lock")).acquire(blocking=False).lock.release()
        _discard(listing)
        return None
    names, since = None, 0.0
    with contextlib.suppress(OSError, ValueError):  # Empty, or half written, while it plans.
        paths = map(PurePosixPath, json.loads(listing.read_bytes()))
        since = listing.stat().st_mtime
        names = frozenset(str(place) for path in paths for place in (path, *path.parents))
    return Hold(listing.name.partition("-")[0], names, since)


def _discard(listing: Path) -> None:
    for file in (listing, listing.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            file.unlink()
