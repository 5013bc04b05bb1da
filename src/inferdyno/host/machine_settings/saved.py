"""The file of old values, which is on the disk before any setting changes."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec

from inferdyno.host.cpus import read_text
from inferdyno.host.folders import state_folder
from inferdyno.host.sensors.system import System
from inferdyno.spec.errors import UsageError

FORMAT = 1
_LOCK_WAIT_S = 60.0

Key = tuple[str, str]
"""A setting's kind and its device. The file holds no path, so it cannot aim a write elsewhere."""


@dataclass(frozen=True)
class Change:
    """A setting that was changed, or was about to be."""

    kind: str
    device: str
    old: str
    new: str


@dataclass(frozen=True)
class _Contents:
    format: int
    boot: str | None
    changes: tuple[Change, ...]


def state_file() -> Path:
    """Named after the machine, since several may share a home folder."""
    return state_folder() / f"tuning-{re.sub(r'[^A-Za-z0-9.-]', '_', platform.node())}.json"


def _boot(system: System) -> str | None:
    return read_text(system.root / "proc/sys/kernel/random/boot_id")


def _unwritable(error: OSError) -> UsageError:
    return UsageError(
        f"Cannot keep the old settings in {state_folder()}: {error.strerror}. "
        "Set INFERDYNO_STATE to a writable folder."
    )


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Hold this from reading the changes until writing them."""
    try:
        state_folder().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(state_file().with_suffix(".lock")).acquire(_LOCK_WAIT_S)
    except filelock.Timeout:
        raise UsageError("Another inferdyno is changing the settings. Try again.") from None
    except OSError as error:
        raise _unwritable(error) from error
    with lock:
        yield


def read_changes(system: System) -> dict[Key, Change]:
    """In the order in which they were made. A reboot has undone those from before it."""
    path = state_file()
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise UsageError(
                f"{path} is of format {fields['format']}, and this inferdyno reads up to format "
                f"{FORMAT}. Upgrade inferdyno to restore those settings."
            )
        contents = msgspec.convert(fields, _Contents)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path}, which holds this machine's old settings, cannot be read ({error}). "
            "Mend it, or reboot and delete it."
        ) from error
    if contents.boot != _boot(system):
        return {}
    return {(change.kind, change.device): change for change in contents.changes}


def write_changes(system: System, changes: Iterable[Change]) -> None:
    """Replace the file in one step, or remove it if there are none."""
    path, contents = state_file(), _Contents(FORMAT, _boot(system), tuple(changes))
    try:
        if not contents.changes:
            path.unlink(missing_ok=True)
            return
        partial = path.with_suffix(".partial")
        with partial.open("w") as stream:
            json.dump(msgspec.to_builtins(contents), stream, indent=1)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise _unwritable(error) from error
