"""The settings that this machine has, each with a way to read it and to write it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferdyno.host.cpus import read_text
from inferdyno.host.sensors.system import SensorError, System, nvidia_gpus, one_line

UNLOCKED = "unlocked"
_CPUS = "sys/devices/system/cpu"
_NEEDS_ROOT = "It needs root."
_SWITCH = {"1": "on", "0": "off"}


class SettingError(Exception):
    """A setting cannot be changed. The message is a sentence that says why."""


@dataclass(frozen=True)
class Knob:
    """One setting. Without `wanted` it cannot be tuned, and `reason` says why."""

    kind: str
    device: str = ""
    wanted: str | None = None
    read: Callable[[], str | None] | None = None
    """None for a clock lock, which no one can read."""
    write: Callable[[str], None] = lambda _: None
    """Raises SettingError."""
    reason: str | None = None


def write_file(path: Path, text: str) -> None:
    """Write a system file that exists."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def _file(
    kind: str, device: str, path: Path, wanted: str, words: dict[str, str] | None = None
) -> Knob:
    """`words` gives our word for each of the file's own."""
    ours = words or {}
    theirs = {word: raw for raw, word in ours.items()}

    def read() -> str | None:
        raw = read_text(path)
        return raw and ours.get(raw, raw)

    def write(value: str) -> None:
        try:
            write_file(path, theirs.get(value, value))
        except PermissionError as error:
            root = hasattr(os, "geteuid") and os.geteuid() == 0
            raise SettingError("The system forbids it." if root else _NEEDS_ROOT) from error
        except OSError as error:
            raise SettingError(f"The system refused: {error.strerror}.") from error

    return Knob(kind, device, wanted, read, write)


def _absent(kind: str) -> Knob:
    return Knob(kind, reason="Not offered on this machine.")


def _governors(cpus: Path) -> list[Knob]:
    paths = cpus.glob("cpu[0-9]*/cpufreq/scaling_governor")
    # An offline CPU keeps the file, which then cannot be read.
    online = {path.parents[1].name: path for path in paths if read_text(path)}
    names = sorted(online, key=lambda name: int(name[3:]))
    knobs = [_file("governor", name, online[name], "performance") for name in names]
    return knobs or [_absent("governor")]


def _turbo(cpus: Path) -> Knob:
    if (path := cpus / "intel_pstate/no_turbo").exists():
        return _file("turbo", "", path, "off", {"0": "on", "1": "off"})
    if (path := cpus / "cpufreq/boost").exists():
        return _file("turbo", "", path, "off", _SWITCH)
    return _absent("turbo")


def _smt(cpus: Path) -> Knob:
    path = cpus / "smt/control"
    if read_text(path) in (None, "notsupported", "notimplemented"):
        return _absent("smt")
    return _file("smt", "", path, "forceoff" if read_text(path) == "forceoff" else "off")


def _gpu(library: Any, handle: Any, clock_mhz: int | None) -> Iterator[Knob]:
    def ask(name: str, *arguments: int) -> Any:
        with contextlib.suppress(library.NVMLError, AttributeError):
            return getattr(library, f"nvmlDeviceGet{name}")(handle, *arguments)
        return None

    def tell(name: str, *arguments: int) -> None:
        try:
            getattr(library, f"nvmlDevice{name}")(handle, *arguments)
        except library.NVMLError as error:
            denied = error.value == library.NVML_ERROR_NO_PERMISSION
            reason = _NEEDS_ROOT if denied else f"The driver refused: {one_line(error)}."
            raise SettingError(reason) from error

    def lock(kind: str, name: str, mhz: int | None, reason: str) -> Knob:
        def write(value: str) -> None:
            if value == UNLOCKED:
                tell(f"Reset{name}LockedClocks")
            else:
                tell(f"Set{name}LockedClocks", *[int(value.split()[0])] * 2)

        return Knob(kind, uuid, f"{mhz} MHz" if mhz else None, None, write, None if mhz else reason)

    uuid = ask("UUID")
    if uuid is None:
        return
    # First, since the driver drops its locks when it unloads.
    yield Knob(
        "gpu-persistence",
        uuid,
        "on",
        lambda: _SWITCH.get(str(ask("PersistenceMode"))),
        lambda value: tell("SetPersistenceMode", int(value == "on")),
    )
    mhz = clock_mhz or ask("DefaultApplicationsClock", library.NVML_CLOCK_GRAPHICS)
    reason = "The GPU has no default clock. Name one: inferdyno machine tune --gpu-clock MHZ"
    if mhz and (most := ask("MaxClockInfo", library.NVML_CLOCK_GRAPHICS)) and mhz > most:
        mhz, reason = None, f"The GPU goes no faster than {most} MHz. Lower --gpu-clock."
    yield lock("gpu-clock", "Gpu", mhz, reason)
    memory_mhz = ask("MaxClockInfo", library.NVML_CLOCK_MEM)
    yield lock("gpu-memory-clock", "Memory", memory_mhz, "The GPU does not give its memory clock.")


@contextlib.contextmanager
def find_knobs(system: System, gpu_clock_mhz: int | None = None) -> Iterator[list[Knob]]:
    """In the order of tuning. SMT follows the governors, since it takes their CPUs offline."""
    cpus = system.root / _CPUS
    knobs = [*_governors(cpus), _turbo(cpus), _smt(cpus)]
    with contextlib.ExitStack() as stack:
        try:
            library, handles = stack.enter_context(nvidia_gpus(system))
        except SensorError as error:
            knobs.append(Knob("gpu-clock", reason=str(error)))
        else:
            for handle in handles.values():
                knobs += _gpu(library, handle, gpu_clock_mhz)
        if gpu_clock_mhz and not any(knob.kind == "gpu-clock" for knob in knobs):
            knobs.append(Knob("gpu-clock", reason="No NVIDIA GPU was found for --gpu-clock."))
        yield knobs
