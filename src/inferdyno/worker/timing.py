"""The two loops that hold the stopwatch: `time_calls` back to back, `keep_pace` at set times."""

from __future__ import annotations

import itertools
import random
from time import perf_counter_ns, sleep
from typing import Any, Callable, Iterable, Sequence, Tuple

Call = Tuple[Callable[[Any], Any], Any]
"""A `run`, and its inputs. Under load each is a server."""
AllAtOnce = Callable[..., Iterable[Any]]
"""A `map` with a thread for each server."""

MAX_REQUESTS = 20_000
FOREVER_NS = 1 << 62
_SPIN_NS = 150_000
"""A sleep overshoots by about this much, which would be charged to the engine."""
_GRACE = 1.25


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


def keep_busy(
    all_at_once: AllAtOnce,
    servers: Sequence[Call],
    rewarm_ns: int,
    budget_ns: int,
    calls: int = MAX_REQUESTS,
) -> tuple[list[int], float]:
    """Each server's next request follows its last. Returns their latencies, and their rate.

    A server makes at least one untimed call, and then up to `calls` timed ones.
    """
    finished: list[None] = []

    def serve(server: Call) -> tuple[list[int], float]:
        try:
            time_calls(*server, MAX_REQUESTS, rewarm_ns)
            start = perf_counter_ns()
            durations = time_calls(*server, calls, budget_ns)
            per_second = len(durations) * 1e9 / max(perf_counter_ns() - start, 1)
        finally:
            finished.append(None)
        while len(finished) < len(servers):  # The others' last requests must have company too.
            server[0](server[1])
        return durations, per_second

    served = list(all_at_once(serve, servers))
    return [ns for durations, _ in served for ns in durations], sum(rate for _, rate in served)


def arrivals_ns(rate_hz: float, poisson: bool, budget_ns: int, seed: int) -> list[int]:
    """When each request is due, from the start. There is always one."""
    count = max(1, min(MAX_REQUESTS, round(rate_hz * budget_ns / 1e9)))
    rng = random.Random(seed)
    gaps = (rng.expovariate(rate_hz) if poisson else 1 / rate_hz for _ in range(count))
    return [round(seconds * 1e9) for seconds in itertools.accumulate(gaps)]


def keep_pace(
    all_at_once: AllAtOnce,
    servers: Sequence[Call],
    due_ns: Sequence[int],
    rate_hz: float,
    clock: Callable[[], int] = perf_counter_ns,
    sleep: Callable[[float], None] = sleep,
) -> tuple[list[int], list[int]]:
    """First come, first served. Returns latencies from when each was due, and service times.

    Soon after the last arrival, servers too slow for `rate_hz` leave the queue unserved. Others
    drain it, since it is then only a bunch of random arrivals.
    """
    start, queue = clock(), iter(due_ns)
    cut_off, affordable_ns = start + _GRACE * due_ns[-1], len(servers) * 1e9 / rate_hz

    def serve(server: Call) -> list[tuple[int, int, int]]:
        run, inputs = server
        served: list[tuple[int, int, int]] = []
        busy_ns = 0
        for offset in queue:
            due = start + offset
            if (early := due - clock()) > _SPIN_NS:
                sleep((early - _SPIN_NS) / 1e9)
            while (begin := clock()) < due:
                sleep(0)  # Lets another server's thread record its end.
            if begin > cut_off and busy_ns > affordable_ns * len(served):
                break
            run(inputs)
            end = clock()
            busy_ns += end - begin
            served.append((due, end - due, end - begin))
        return served

    requests = sorted(itertools.chain.from_iterable(all_at_once(serve, servers)))
    return [latency for _, latency, _ in requests], [service for _, _, service in requests]
