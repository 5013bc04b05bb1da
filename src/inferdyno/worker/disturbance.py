"""Evidence that a slice was disturbed: from Linux and the GPU, never from the timing itself."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from typing import NamedTuple, Sequence

from inferdyno.spec.messages import CpuLimits
from inferdyno.worker import gpu_state

_BUSY_SHARE = 0.25
_STEAL_COLUMN = 8
_LOOKS_FOR_A_GPU = 2
"""Before the first slice and after it: a function may start CUDA only in its first call."""


class Thread(NamedTuple):
    """One thread's counters, with times in nanoseconds."""

    ran: int = 0
    waited: int = 0
    """For a CPU. The kernel adds a wait only when it is over."""
    turns: int = 0
    """How often it has been given a CPU."""
    runnable: bool = False
    away: int = 0
    """The clock less its exact time on a CPU, which leaves out what a hypervisor took."""

    def stalled_since(self, before: Thread) -> int:
        """The time for which it had no CPU, if it wants one and has not been given one anew.

        That includes a pool's thread which the first call woke, and which then starved.
        """
        throughout = self.runnable and before.away and self.turns == before.turns
        return self.away - before.away if throughout else 0


@dataclass(frozen=True)
class Reading:
    """The kernel's counters at one moment, in nanoseconds."""

    at: int
    threads: dict[str, Thread]
    stolen: int
    """The mean over the CPUs that this process may use."""
    throttled: int
    gpus: Sequence[gpu_state.GpuState] = ()


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def _away_ns(thread: int) -> int:
    """Linux numbers each thread's CPU clock after its id, as `pthread_getcpuclockid` does."""
    assert sys.platform == "linux"
    return time.perf_counter_ns() - time.clock_gettime_ns(~thread << 3 | 6)


class NoiseMonitor:
    """Reads the counters. Make it before an engine narrows the main thread's affinity."""

    def __init__(self, limits: CpuLimits, proc: str = "/proc") -> None:
        self._limits = limits
        self._proc = proc
        affinity = getattr(os, "sched_getaffinity", None)
        self._cpu_rows = {b"cpu%d" % cpu for cpu in affinity(0)} if affinity else set()
        self._cards: Sequence[gpu_state.Card] = ()
        self._looks, self._others_share = _LOOKS_FOR_A_GPU, 0.0

    def read(self) -> Reading:
        """The counters now. Those that this system lacks are empty or zero."""
        if self._looks and not self._cards:
            self._cards, self._looks = gpu_state.cards_in_use(), self._looks - 1
        gpus = [card.state() for card in self._cards]
        now = time.perf_counter_ns()
        return Reading(now, self._threads(), self._stolen(), self._throttled(), gpus)

    def lost_share(self, before: Reading, after: Reading) -> float | None:
        """Time lost to others between two readings, over the time between; None if unknowable."""
        lost = self._lost_on_cpu(before, after)
        if not after.gpus:
            return lost
        self._others_share = max(card.others_share() for card in self._cards)
        states = (*before.gpus, *after.gpus)
        return max(lost or 0, self._others_share, *(state.lost_share for state in states))

    def was_throttled(self, before: Reading, after: Reading) -> bool:
        """Whether the GPU was held back or shared, or without one the CPU was by its quota.

        It follows `lost_share`, which has asked the slow question of who else uses the GPU.
        """
        if not after.gpus:
            return after.throttled > before.throttled
        return self._others_share > 0 or any(s.slowed for s in (*before.gpus, *after.gpus))

    def _lost_on_cpu(self, before: Reading, after: Reading) -> float | None:
        if not any(thread.ran for thread in after.threads.values()):
            return None
        elapsed = after.at - before.at
        waited = busy = stalled = 0
        for name, now in after.threads.items():
            then = before.threads.get(name, Thread())
            wait, stall = now.waited - then.waited, now.stalled_since(then)
            waited, stalled = waited + wait, max(stalled, stall)
            busy += now.ran - then.ran + wait + stall > _BUSY_SHARE * elapsed
        lost = after.stolen - before.stolen
        # With more busy threads than CPUs a process waits on itself: it is slow, not disturbed.
        if busy <= self._limits.cpus:
            lost = max(stalled, lost + waited + after.throttled - before.throttled)
        return lost / elapsed

    def _threads(self) -> dict[str, Thread]:
        threads = {}
        folder = f"{self._proc}/self/task"
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                with contextlib.suppress(OSError, ValueError):  # The thread may just have ended.
                    ran, waited, turns = map(int, _read(f"{folder}/{name}/schedstat").split())
                    threads[name] = Thread(ran, waited, turns)
                    runnable = _read(f"{folder}/{name}/stat").rpartition(b") ")[2][:1] == b"R"
                    threads[name] = Thread(ran, waited, turns, runnable, _away_ns(int(name)))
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
