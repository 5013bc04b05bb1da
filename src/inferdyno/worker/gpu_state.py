"""Evidence from NVML that an NVIDIA GPU was throttled, still speeding up, or shared.

It goes through ctypes, since an engine's environment need not have nvidia-ml-py.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
from typing import Any, NamedTuple, Sequence

from inferdyno import process_tree
from inferdyno.spec.messages import IdentifyCard
from inferdyno.worker import cuda

_SM_CLOCK = 1
_CLOCK_WAS_SET, _POWER_CAP = 0x2, 0x4
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80
"""In hardware, for heat in software or hardware, and by the power brake."""
_LOW_CLOCK = 0.75
"""Of the usual one. nvbench discards samples below this too."""
_RECENT_S = 1.0
"""NVML samples each process's use a few times a second."""
_NO_SAMPLES = 6
_MOST_PROCESSES = 1024


class _Process(ctypes.Structure):
    """nvmlProcessInfo_v2_t."""

    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_ulonglong), ("mig", ctypes.c_uint * 2))


class _Use(ctypes.Structure):
    """nvmlProcessUtilizationSample_t."""

    _fields_ = (
        ("pid", ctypes.c_uint),
        ("at", ctypes.c_ulonglong),
        ("percent", ctypes.c_uint),
        ("others", ctypes.c_uint * 3),
    )


class GpuState(NamedTuple):
    """One card at one moment."""

    lost_share: float = 0.0
    """Of its speed, to anything but the case's own load or the user's settings."""
    slowed: bool = False
    """It is held back, even if only by the power that the case itself draws."""


class Card:
    """A GPU that this process computes on. What NVML will not tell is no evidence."""

    def __init__(self, nvml: Any, handle: ctypes.c_void_p, usual_mhz: float) -> None:
        self._nvml, self._handle, self._usual_mhz = nvml, handle, usual_mhz

    def _ask(self, name: str, *arguments: object) -> int:
        function = getattr(self._nvml, f"nvmlDeviceGet{name}", None)
        return int(function(self._handle, *arguments)) if function else -1

    def state(self) -> GpuState:
        """Quick enough to ask between re-warming and timing."""
        mhz, reasons = ctypes.c_uint(), ctypes.c_ulonglong()
        self._ask("ClockInfo", _SM_CLOCK, ctypes.pointer(mhz))
        self._ask("CurrentClocksThrottleReasons", ctypes.pointer(reasons))
        speed = mhz.value / self._usual_mhz if mhz.value and self._usual_mhz else 1
        if reasons.value & _SLOWDOWNS:
            return GpuState(1 - min(speed, _LOW_CLOCK), True)
        if speed >= _LOW_CLOCK or reasons.value & _CLOCK_WAS_SET:
            return GpuState()
        return GpuState(0 if reasons.value & _POWER_CAP else 1 - speed, True)

    def others_share(self) -> float:
        """How much of it other processes have used lately; all, if they cannot be told apart."""
        if not (others := self._others()):
            return 0
        count, samples = ctypes.c_uint(_MOST_PROCESSES), (_Use * _MOST_PROCESSES)()
        since_us = ctypes.c_ulonglong(int((time.time() - _RECENT_S) * 1e6))
        if status := self._ask("ProcessUtilization", samples, ctypes.pointer(count), since_us):
            return float(status != _NO_SAMPLES)
        used = (sample.percent for sample in samples[: count.value] if sample.pid in others)
        return float(max(used, default=0) / 100)

    def _others(self) -> set[int]:
        """Those that could be computing. The workers whose turn it is not are stopped."""
        if sys.platform != "linux":  # Windows lists every program that has a window.
            return set()
        count, listed = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        if self._ask("ComputeRunningProcesses_v3", ctypes.pointer(count), listed):
            return set()
        pids, own = {process.pid for process in listed[: count.value]}, os.getpid()
        if own not in pids:  # In a container, the driver knows processes by other ids.
            return set()
        return {p for p in pids - {own, *process_tree.descendants(own)} if not _is_stopped(p)}


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2][:1] == b"T"
    return False


def _nvml() -> Any:
    return ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")


def cards_in_use() -> Sequence[Card]:
    """Those on which this process has a CUDA context, whichever library made it."""
    cards = []
    for ordinal in cuda.cards_in_use():
        handle, name = ctypes.c_void_p(), cuda.device_uuid(IdentifyCard(ordinal)) or ""
        with contextlib.suppress(OSError):  # Older Jetsons have no NVML.
            nvml = _nvml()
            found = ctypes.pointer(handle)
            if not (nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(name.encode(), found)):
                cards.append(Card(nvml, handle, cuda.usual_mhz(ordinal)))
    return cards
