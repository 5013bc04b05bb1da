"""Evidence of a neighbour that the kernel cannot see: another guest on the same physical core.

A fixed scrap of work is timed on each CPU between turns. It knows nothing of the case being
measured, so slices are still never chosen by their own timings.
"""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter_ns

from inferdyno.host.cpus import held_to

_MAX_CPUS = 4
_REPEATS = 4
_BEST_KEPT = 3
_SHARED_CORE = 1.3
"""A busy sibling thread slows the scrap about 1.7 times; the clock rate moves it by far less."""


def _time_scrap() -> int:
    """The best of a few, since the first meets cold caches and any may meet an interrupt."""
    durations = []
    for _ in range(_REPEATS):
        start = perf_counter_ns()
        sum(range(500))
        durations.append(perf_counter_ns() - start)
    return min(durations)


def time_cpus() -> dict[int, int]:
    """Nanoseconds for the scrap on each of the first few CPUs; empty where none can be chosen."""
    durations: dict[int, int] = {}
    with contextlib.suppress(AttributeError, OSError):
        allowed = os.sched_getaffinity(0)
        try:
            for cpu in sorted(allowed)[:_MAX_CPUS]:
                os.sched_setaffinity(0, {cpu})
                durations[cpu] = _time_scrap()
        finally:
            os.sched_setaffinity(0, allowed)
    return durations


class SpeedProbe:
    """Compares each CPU's speed now with its own best. Ask only while no worker runs."""

    def __init__(self, pin: Sequence[int] = ()) -> None:
        self._pin = pin
        self._best: defaultdict[int, list[int]] = defaultdict(list)

    def lost_share(self) -> float:
        """The share of its speed that the worst-hit CPU lacks; zero unless its core is shared."""
        with held_to(self._pin):
            durations = time_cpus()
        slowdown = 1.0
        for cpu, duration in durations.items():
            best = self._best[cpu] = sorted([*self._best[cpu], duration])[:_BEST_KEPT]
            slowdown = max(slowdown, duration / best[-1])
        return round(1 - 1 / slowdown, 4) if slowdown > _SHARED_CORE else 0.0
