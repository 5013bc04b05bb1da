"""One turn of a case under load."""

from __future__ import annotations

import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Sequence

from inferdyno.engines.interface import Arrays, declares
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.load import Served
from inferdyno.spec.messages import ServeSlice, Turn
from inferdyno.spec.workload import Feed
from inferdyno.worker import arrays, memory, timing
from inferdyno.worker.session import Session


@functools.lru_cache(maxsize=1)
def _servers(session: Session) -> tuple[timing.AllAtOnce, list[timing.Call]]:
    """Each has made its first call. The pool's threads last, as an application's would."""
    servers = session.scenario.calls(session.target.concurrency)
    if len(servers) == 1:  # In the thread that loaded it, which holds some engines' modes.
        return map, servers
    for run, inputs in servers:
        run(inputs)
    return ThreadPoolExecutor(len(servers)).map, servers


def _other_shapes(session: Session, rotation: Sequence[Feed]) -> list[Arrays]:
    if not declares(session.loaded, "takes_any_shape"):
        raise UnsupportedError(f"{session.target.engine} fixes the shapes when it loads a model.")
    feeds = []
    for feed in rotation:
        pairs = zip(session.artifact.inputs, feed.inputs)
        ports = [replace(port, shape=None if port.axes else s.shape) for port, s in pairs]
        feeds.append(arrays.read_inputs(feed.input_files, feed.inputs, ports))
    return feeds


def _rotate(
    session: Session, feeds: list[Arrays], budget_ns: int, whole: bool
) -> tuple[list[int], float]:
    """The workload's own shape comes last. The first cycle is a warm-up."""

    def call(feed: Arrays) -> None:
        # One engine resizes its tensors when given the inputs, and another when it runs.
        session.inputs = session.loaded.put(feed)
        session.loaded.run(session.inputs)

    cycles: list[int] = []
    deadline = time.perf_counter_ns() + budget_ns
    while len(cycles) < 2 or (
        time.perf_counter_ns() < deadline and len(cycles) < timing.MAX_REQUESTS
    ):
        calls = [timing.time_calls(call, feed, 1, 0)[0] for feed in (*feeds, session.arrays)]
        cycles.append(sum(calls) if whole else calls[-1])
    return cycles[1:], 1e9 / max(statistics.fmean(cycles[1:]), 1)


def serve_slice(session: Session, request: ServeSlice) -> Turn:
    plan, rewarm_ns, budget_ns = request.load, request.rewarm_ns, request.budget_ns
    feeds = _other_shapes(session, request.rotation) if request.rotation else []
    all_at_once, servers = _servers(session)
    utilisation, unserved = None, 0
    if plan.rate_hz is not None:
        timing.keep_busy(all_at_once, servers, 0, rewarm_ns)
    before = session.noise.read()
    if feeds:
        latencies, per_second = _rotate(session, feeds, budget_ns, plan.whole_cycle)
    elif plan.rate_hz is None:
        latencies, per_second = timing.keep_busy(all_at_once, servers, rewarm_ns, budget_ns)
    else:
        due = timing.arrivals_ns(plan.rate_hz, plan.poisson, budget_ns, request.seed)
        latencies, services = timing.keep_pace(all_at_once, servers, due, plan.rate_hz)
        capacity = len(servers) * 1e9 / max(statistics.fmean(services), 1)
        per_second, utilisation = min(plan.rate_hz, capacity), plan.rate_hz / capacity
        unserved = len(due) - len(latencies)
    turn = session.record(latencies, before, session.noise.read())
    if turn.lost_share and len(servers) > 1:
        # Requests that outnumber the CPUs wait on one another, however briefly.
        turn = turn._replace(lost_share=0)
    peak_mib = memory.resident_and_peak()[1]
    return turn._replace(served=Served(per_second, peak_mib, utilisation, unserved))
