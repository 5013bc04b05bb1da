"""The one loop that holds the stopwatch."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any, Callable


def time_calls(run: Callable[[Any], Any], inputs: Any, calls: int, budget_ns: int) -> list[int]:
    """Nanoseconds for each of `calls` calls, stopping early once `budget_ns` has passed."""
    durations: list[int] = []
    record, clock = durations.append, perf_counter_ns
    deadline = clock() + budget_ns
    for _ in range(calls):
        start = clock()
        run(inputs)
        end = clock()
        record(end - start)
        if end >= deadline:
            break
    return durations
