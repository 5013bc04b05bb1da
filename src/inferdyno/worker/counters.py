"""Counts a CPU's hardware events over calls of the loaded case, through perf_event_open(2)."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import glob
import os
import platform
import struct
import sys
from pathlib import Path
from typing import Sequence

from inferdyno.spec.messages import CountEvents, Counts
from inferdyno.worker.session import Session
from inferdyno.worker.timing import time_calls

_SYSCALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "armv7l": 364, "ppc64le": 319}
_ATTRIBUTES = struct.Struct("=IIQQQQQ16x")
"""The first version of `perf_event_attr`: type, size, config, two for sampling, format, flags."""
_WITH_TIMES = 0b11
_USER_SPACE_ONLY = 1 << 5 | 1 << 6
_READING = struct.Struct("=QQQ")
_HARDWARE, _PMU_SHIFT = 0, 32
_PMUS = "/sys/bus/event_source/devices"
_MOST_CALLS = 10_000
_WARM_UP_NS, _COUNTING_NS = 20_000_000, 50_000_000


def _open(kind: int, config: int, thread: int) -> int:
    number = _SYSCALLS.get(platform.machine()) if sys.platform == "linux" else None
    if number is None:
        raise OSError(errno.ENOSYS, "no such call")
    attributes = _ATTRIBUTES.pack(
        kind, _ATTRIBUTES.size, config, 0, 0, _WITH_TIMES, _USER_SPACE_ONLY
    )
    any_cpu = no_group = -1
    rest = map(ctypes.c_long, (thread, any_cpu, no_group, 0))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(number), ctypes.create_string_buffer(attributes), *rest
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def _on_each_core_type(kind: int, config: int) -> list[int]:
    """A hybrid CPU has a PMU for each type of core, and a plain event counts on only one of them.

    Those are the PMUs that list their `cpus`, and linux/perf_event.h says how to name one.
    """
    pmus = sorted(glob.glob(f"{_PMUS}/*/cpus")) if kind == _HARDWARE else []
    types = [int(Path(pmu).with_name("type").read_text()) for pmu in pmus]
    return [number << _PMU_SHIFT | config for number in types] if len(types) > 1 else [config]


def _open_on_every_thread(kind: int, config: int, stack: contextlib.ExitStack) -> list[int]:
    """Inheriting would miss the engine's threads, which exist already."""
    tasks = "/proc/self/task"
    descriptors = []
    for thread in os.listdir(tasks) if os.path.isdir(tasks) else ["0"]:
        with contextlib.suppress(ProcessLookupError):
            descriptors.append(_open(kind, config, int(thread)))
            stack.callback(os.close, descriptors[-1])
    return descriptors


def _why(error: OSError) -> str:
    if error.errno in (errno.EACCES, errno.EPERM):
        return (
            "Reading the CPU's counters is not permitted. Set kernel.perf_event_paranoid to 2 or "
            "less; a container also needs CAP_PERFMON."
        )
    if error.errno == errno.ENOSYS:
        return "This system has no perf_event_open, which the CPU's counters need."
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL):
        return "This CPU does not offer the counter. Most virtual machines offer none."
    return f"The CPU's counters could not be opened: {error.strerror}."


def _read(by_core_type: Sequence[Sequence[int]]) -> list[int]:
    """Each type of core is wanted for all of a thread's time, and counts only its own part."""
    descriptors = (each for own in by_core_type for each in own)
    readings = [_READING.unpack(os.read(each, _READING.size)) for each in descriptors]
    value, wanted_ns, counted_ns = map(sum, zip(*readings))
    return [value, wanted_ns // len(by_core_type), counted_ns]


def count(session: Session, request: CountEvents) -> Counts:
    run, inputs = session.loaded.run, session.inputs
    time_calls(run, inputs, _MOST_CALLS, _WARM_UP_NS)
    opened, problem = {}, None
    with contextlib.ExitStack() as stack:
        for name, (kind, config) in request.events.items():
            try:
                configs = _on_each_core_type(kind, config)
                opened[name] = [_open_on_every_thread(kind, each, stack) for each in configs]
            except OSError as error:
                problem = _why(error)
        before = {name: _read(descriptors) for name, descriptors in opened.items()}
        calls = len(time_calls(run, inputs, _MOST_CALLS, _COUNTING_NS))
        readings: dict[str, Sequence[int]] = {
            name: [end - start for start, end in zip(before[name], _read(descriptors))]
            for name, descriptors in opened.items()
        }
    return Counts(calls, readings, problem)
