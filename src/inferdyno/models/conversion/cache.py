"""The cache folder: entries that appear whole, are checked on use, and are evicted by age."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from inferdyno.host.folders import cache_folder
from inferdyno.models.conversion.holds import Hold, live_holds
from inferdyno.spec.errors import UsageError

_FORMAT = 1
_RECORD = "entry.json"
_DEFAULT_LIMIT_GB = 10.0
_PROTECTED_S = 24 * 3600
# INFERDYNO_CACHE may name a folder that holds other things, so only these are ever touched.
# Each has the pattern of what is evicted as a whole.
_EVICTED = {"converted": "*", "exported": "*", "engines": "*", "builtin": "*.onnx", "hub": "*/*"}
SECTIONS = {**_EVICTED, "datasets": "[!.]*", "fleet": "*"}
"""The last two go only with `cache clean`: walking their files would slow every run."""


@dataclass(frozen=True)
class Item:
    """A file or a folder that is kept or evicted as a whole."""

    section: str
    path: Path
    size_bytes: int
    used: float
    """Seconds since the epoch."""


def key_of(*parts: object) -> str:
    """A name for whatever these JSON values determine."""
    return hashlib.sha256(json.dumps([_FORMAT, *parts], sort_keys=True).encode()).hexdigest()[:32]


def is_key(name: str) -> bool:
    """Whether `key_of` may have given this name."""
    return re.fullmatch("[0-9a-f]{32}", name) is not None


def section_of(path: Path) -> str | None:
    """None for a path outside those folders of the cache that are ours."""
    inside = (name for name in SECTIONS if path.is_relative_to(cache_folder() / name))
    return None if ".." in path.parts[len(cache_folder().parts) :] else next(inside, None)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_entry(entry: Path) -> dict[str, Any] | None:
    """What was recorded with an entry, which now counts as used. None if absent or damaged."""
    try:
        record = json.loads((entry / _RECORD).read_bytes())
        if record["format"] != _FORMAT or record["digest"] != _digest(entry, record["facts"]):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry / _RECORD)
    return dict(record["facts"])


def ensure_entry(entry: Path, make: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Read an entry, first having `make` fill an empty folder if there is no sound one.

    Blocks while another process makes the same entry. If `make` raises, nothing is kept.
    """
    partial = entry.with_name(entry.name + ".partial")
    try:
        with _lock(entry):
            facts = read_entry(entry)
            if facts is None:
                delete(partial)
                partial.mkdir(parents=True)
                try:
                    facts = json.loads(json.dumps(make(partial)))
                    record = {"format": _FORMAT, "digest": _digest(partial, facts), "facts": facts}
                    (partial / _RECORD).write_text(json.dumps(record), encoding="utf-8")
                    delete(entry)
                    partial.rename(entry)
                finally:
                    delete(partial)
            return dict(facts)
    except OSError as error:
        raise _unwritable(error) from error


def _unwritable(error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write to the cache in {cache_folder()}: {error}. Free some space, or set "
        "INFERDYNO_CACHE to another folder."
    )


def limit_bytes() -> int:
    """The size above which old entries are evicted."""
    text = os.environ.get("INFERDYNO_CACHE_GB") or str(_DEFAULT_LIMIT_GB)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UsageError(
        f"INFERDYNO_CACHE_GB is '{text}'. Set it to a number of gigabytes, such as 10."
    )


def items(sections: Mapping[str, str] = SECTIONS) -> list[Item]:
    """Everything that is kept, least recently used first."""
    found = []
    for section, pattern in sections.items():
        for path in (cache_folder() / section).glob(pattern):
            with contextlib.suppress(OSError):  # Another process has just removed it.
                found.append(_measure(section, path))
    return sorted(found, key=lambda item: item.used)


def evict() -> None:
    """Come down to the limit, sparing what a live run holds and what was used in the last day."""
    if sum(item.size_bytes for item in items(_EVICTED)) <= limit_bytes():
        return
    with contextlib.suppress(OSError), live_holds() as holds:
        kept = items(_EVICTED)
        excess = sum(item.size_bytes for item in kept) - limit_bytes()
        for item in kept:
            if excess <= 0 or item.used > time.time() - _PROTECTED_S:
                return
            if _remove(item, holds) is None:
                excess -= item.size_bytes


def clean() -> dict[Item, str | None]:
    """Remove all that can go. Gives each item with why it was left, or None if it was removed."""
    if not (found := items()):
        return {}
    try:
        with live_holds() as holds:
            return {item: _remove(item, holds) for item in found}
    except OSError as error:
        raise _unwritable(error) from error


def _remove(item: Item, holds: Sequence[Hold]) -> str | None:
    """Why the item was left, if it was."""
    with contextlib.suppress(OSError):
        for hold in holds:
            if hold.covers(item.path) or (hold.names is not None and _built_for(hold, item)):
                return f"in use by a run (process {hold.process})"
    for hold in holds:
        if hold.names is None:
            return f"may be needed by a run that is preparing its models (process {hold.process})"
    try:
        with _lock(item.path, timeout=0):
            delete(item.path)
    except Timeout:
        return "being made by another process"
    except OSError as error:
        return f"could not be removed: {error.strerror}"
    return "could not be removed: check its permissions" if item.path.exists() else None


def _built_for(hold: Hold, item: Item) -> bool:
    """No plan names an engine's builds, but a worker touches each one that it loads."""
    return item.section == "engines" and item.path.lstat().st_mtime >= hold.since


def _lock(entry: Path, timeout: float = -1) -> FileLock:
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{entry.parent.name}-{entry.name.removesuffix('.partial')}.lock"
    return FileLock(folder / name, timeout=timeout)


def _files(path: Path) -> list[Path]:
    if path.is_symlink() or not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if not file.is_dir())


def _measure(section: str, path: Path) -> Item:
    stats = [file.lstat() for file in _files(path)]
    # Entries of ours are touched on use. For the rest, the last read is the best evidence.
    times = [max(stat.st_mtime, stat.st_atime) for stat in stats]
    return Item(section, path, sum(stat.st_size for stat in stats), max(times, default=0.0))


def _digest(entry: Path, facts: object) -> str:
    files = [file for file in _files(entry) if file != entry / _RECORD]
    return key_of(
        facts, [(file.relative_to(entry).as_posix(), file_digest(file)) for file in files]
    )


def delete(path: Path) -> None:
    """A file or a folder, whoever holds it."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
