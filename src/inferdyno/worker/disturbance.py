"""Evidence, from the Linux kernel and never from the timing itself, that a slice was disturbed."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass

from inferdyno.spec.messages import CpuLimits

_BUSY_SHARE = 0.25
_STEAL_COLUMN = 8


@dataclass(frozen=True)
class Reading:
    """The kernel's counters at one moment, in nanoseconds."""

    at: int
    threads: dict[str, tuple[int, int]]
    """For each thread, its time on a CPU and its time waiting for one."""
    stolen: int
    """The mean over the CPUs that this process may use."""
    throttled: int


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


class NoiseMonitor:
    """Reads the counters. Make it before an engine narrows the main thread's affinity."""

    def __init__(self, limits: CpuLimits, proc: str = "/proc") -> None:
        self._limits = limits
        self._proc = proc
        affinity = getattr(os, "sched_getaffinity", None)
        self._cpu_rows = {b"cpu%d" % cpu for cpu in affinity(0)} if affinity else set()

    def read(self) -> Reading:
        """The counters now. Those that this system lacks are empty or zero."""
        return Reading(time.perf_counter_ns(), self._threads(), self._stolen(), self._throttled())

    def lost_share(self, before: Reading, after: Reading) -> float | None:
        """Time lost to others between two readings, over the time between; None if unknowable."""
        if not any(ran for ran, _ in after.threads.values()):
            return None
        elapsed = after.at - before.at
        waited = busy = 0
        for thread, (ran, wait) in after.threads.items():
            ran_before, wait_before = before.threads.get(thread, (0, 0))
            waited += wait - wait_before
            busy += ran - ran_before + wait - wait_before > _BUSY_SHARE * elapsed
        lost = after.stolen - before.stolen
        # With more busy threads than CPUs a process waits on itself: it is slow, not disturbed.
        if busy <= self._limits.cpus:
            lost += waited + after.throttled - before.throttled
        return lost / elapsed

    def _threads(self) -> dict[str, tuple[int, int]]:
        threads = {}
        folder = f"{self._proc}/self/task"
        with contextlib.suppress(OSError):
            for thread in os.listdir(folder):
                with contextlib.suppress(OSError, ValueError):  # The thread may just have ended.
                    ran, waited, _ = _read(f"{folder}/{thread}/schedstat").split()
                    threads[thread] = (int(ran), int(waited))
        return threads

    def _stolen(self) -> int:
        try:
            rows = [
                row.split() for row in _read(f"{self._proc}/stat").split(b"\nintr")[0].split(b"\n")
            ]
            ticks = [int(row[_STEAL_COLUMN]) for row in rows if row and row[0] in self._cpu_rows]
            return sum(ticks) * 10**9 // (os.sysconf("SC_CLK_TCK") * len(ticks))
        except (OSError, IndexError, ValueError, ZeroDivisionError):
            return 0

    def _throttled(self) -> int:
        if self._limits.throttle_file is None:
            return 0
        try:
            words = _read(self._limits.throttle_file).split()
        except OSError:
            return 0
        counters = dict(zip(words[::2], words[1::2]))
        # Version 2 of control groups counts microseconds, and version 1 nanoseconds.
        microseconds = int(counters.get(b"throttled_usec", 0))
        return microseconds * 1000 or int(counters.get(b"throttled_time", 0))
