"""The processors that this process may really use."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from inferdyno.spec.messages import CpuLimits

ROOT = Path("/")
_PROCESSOR_RECORD = struct.Struct("<QI4xB15x")
"""SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask of CPUs, what they share, and a cache's level."""
_SHARED_CACHE = 2


@dataclass(frozen=True)
class Quota:
    """A control group's limit on CPU time."""

    cpus: float
    stat_file: Path


def read_text(path: Path) -> str | None:
    """A small system file's content, stripped; None where this system lacks it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def allowed_cpus() -> list[int]:
    """The logical CPUs in the affinity mask. macOS has no mask."""
    with contextlib.suppress(AttributeError):
        return psutil.Process().cpu_affinity()
    return list(range(os.cpu_count() or 1))


@contextlib.contextmanager
def held_to(cpus: Sequence[int]) -> Iterator[None]:
    """Keep this thread on these CPUs, if there are any. A process that it starts inherits them."""
    with contextlib.ExitStack() as stack:
        if cpus and sys.platform == "linux":
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cpus)
        elif cpus:
            stack.callback(psutil.Process().cpu_affinity, allowed_cpus())
            psutil.Process().cpu_affinity(list(cpus))
        yield


def cpus_of(pid: int) -> set[int]:
    """Every CPU that some thread of a process may use; empty where the system does not say."""
    cpus: set[int] = set()
    if sys.platform == "linux":
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            with contextlib.suppress(OSError):  # The thread may just have ended.
                cpus |= os.sched_getaffinity(int(thread.name))
    return cpus


def _quota_of(group: Path) -> Quota | None:
    version_2 = read_text(group / "cpu.max")
    if version_2:
        quota, period = version_2.split()
    else:
        quota = read_text(group / "cpu.cfs_quota_us") or "-1"
        period = read_text(group / "cpu.cfs_period_us") or "1"
    if quota in ("max", "-1"):
        return None
    return Quota(int(quota) / int(period), group / "cpu.stat")


def control_groups(controller: str, root: Path = ROOT) -> Iterator[Path]:
    """Where this process's control group may have that controller's files, then its ancestors."""
    for row in (read_text(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, path = row.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        # In a container the tree is mounted at the group itself, which is the last ancestor here.
        for group in (own, *own.parents):
            yield root / "sys/fs/cgroup" / controllers / group


def cpu_quota(root: Path = ROOT) -> Quota | None:
    """The tightest quota on this process's control group or on any of its ancestors."""
    quotas = map(_quota_of, control_groups("cpu", root))
    return min(filter(None, quotas), key=lambda quota: quota.cpus, default=None)


def _with_level_3_cache(cpus: list[int], folder: Path) -> list[int]:
    if sys.platform == "win32":
        ask, size = ctypes.windll.kernel32.GetLogicalProcessorInformation, ctypes.c_uint32()
        ask(None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        ask(records, ctypes.byref(size))
        shared = _PROCESSOR_RECORD.iter_unpack(records.raw)
        masks = [mask for mask, what, level in shared if (what, level) == (_SHARED_CACHE, 3)]
        return [cpu for cpu in cpus if any(mask >> cpu & 1 for mask in masks)]
    return [cpu for cpu in cpus if "3" in map(read_text, folder.glob(f"cpu{cpu}/cache/*/level"))]


def _performance_cores() -> int:
    """Apple silicon's; zero on any other CPU."""
    cores, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    if sys.platform == "darwin":
        name, nothing = b"hw.perflevel0.physicalcpu", (None, ctypes.c_size_t())
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(cores), ctypes.byref(size), *nothing)
    return cores.value


def usable_cores(cpus: list[int], root: Path = ROOT) -> int:
    """Physical cores among `cpus`, within the quota. Rounding a quota up would be throttled.

    Cores that would hold the others back are left out, as the engines' own defaults do: Apple's
    efficiency cores, and Intel's low-power cores, which alone have no level 3 cache.
    """
    folder = root / "sys/devices/system/cpu"
    fast = _with_level_3_cache(cpus, folder) or cpus
    siblings = [read_text(folder / f"cpu{cpu}/topology/thread_siblings_list") for cpu in fast]
    if all(siblings):
        cores = len(set(siblings))
    else:
        physical = _performance_cores() or psutil.cpu_count(logical=False) or len(cpus)
        cores = max(1, min(len(fast), physical - (len(cpus) - len(fast))))
    quota = cpu_quota(root)
    return max(1, min(cores, math.floor(quota.cpus))) if quota else cores


def cpu_limits(pin: Sequence[int] = ()) -> CpuLimits:
    """What a worker started now, on the CPUs in `pin` if there are any, will be held to."""
    cpus, quota = len(set(pin or allowed_cpus())), cpu_quota()
    return CpuLimits(min(cpus, quota.cpus), str(quota.stat_file)) if quota else CpuLimits(cpus)
