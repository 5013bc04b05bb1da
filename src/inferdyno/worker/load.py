"""One turn of a case under load."""

from __future__ import annotations

import functools
import itertools
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Sequence

from inferdyno.engines.interface import Arrays, Loaded, declares
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.load import Served
from inferdyno.spec.messages import ServeSlice, Turn
from inferdyno.spec.workload import Feed
from inferdyno.worker import arrays, memory, timing
from inferdyno.worker.disturbance import Reading
from inferdyno.worker.requests import scenario_of, serving
from inferdyno.worker.session import Session
from inferdyno.worker.timing import FOREVER_NS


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


def _paced(
    all_at_once: timing.AllAtOnce, servers: Sequence[timing.Call], due: list[int], rate_hz: float
) -> tuple[list[int], Served]:
    latencies, services = timing.keep_pace(all_at_once, servers, due, rate_hz)
    capacity = len(servers) * 1e9 / max(statistics.fmean(services), 1)
    unserved = len(due) - len(latencies)
    return latencies, Served(min(rate_hz, capacity), None, rate_hz / capacity, unserved)


def _recorded(session: Session, before: Reading, latencies: list[int], served: Served) -> Turn:
    turn = session.record(latencies, before, session.noise.read())
    if turn.lost_share and session.target.concurrency > 1:
        # Requests that outnumber the CPUs wait on one another, however briefly.
        turn = turn._replace(lost_share=0)
    return turn._replace(served=replace(served, peak_mib=memory.resident_and_peak()[1]))


@functools.lru_cache(maxsize=1)
def _models(session: Session) -> tuple[timing.AllAtOnce, list[Loaded]]:
    models = scenario_of(session).models(session.target.concurrency)
    return map if len(models) == 1 else ThreadPoolExecutor(len(models)).map, models


def _warm(session: Session, hands: Sequence[Sequence[Arrays]]) -> None:
    """Each server, on the shapes that are new to it among those that it may get."""
    all_at_once, models = _models(session)
    new = [scenario_of(session).unseen(n, hand) or [hand[-1]] for n, hand in enumerate(hands)]

    def warm(model: Loaded, feeds: Sequence[Arrays]) -> None:
        timing.time_calls(*serving(model, feeds), len(feeds), FOREVER_NS)

    list(all_at_once(warm, models, new))


def _serve_set_paced(session: Session, request: ServeSlice, rate_hz: float) -> Turn:
    """In random order: an even mix of long and short requests would hide a queue's bad luck."""
    scenario, (all_at_once, models) = scenario_of(session), _models(session)
    due = timing.arrivals_ns(rate_hz, request.load.poisson, request.budget_ns, request.seed)
    order = list(range(request.first, request.first + len(due)))
    random.Random(f"order {request.seed}").shuffle(order)
    numbers, feeds = scenario.fetch(order)
    _warm(session, [feeds] * len(models))
    queue, before = iter(feeds), session.noise.read()
    latencies, served = _paced(all_at_once, [serving(m, queue) for m in models], due, rate_hz)
    return scenario.served(_recorded(session, before, latencies, served), numbers)


def _serve_set(session: Session, request: ServeSlice) -> Turn:
    """Each server has its own stretch of the set."""
    scenario, (all_at_once, models) = scenario_of(session), _models(session)
    each = -(-request.calls // len(models))
    numbers, feeds = scenario.fetch(range(request.first, request.first + each * len(models)))
    hands = [feeds[start : start + each] for start in range(0, len(feeds), each)]
    _warm(session, hands)
    servers = [serving(m, itertools.cycle([h[-1], *h[:-1]])) for m, h in zip(models, hands)]
    before = session.noise.read()
    latencies, _ = timing.keep_busy(all_at_once, servers, 0, FOREVER_NS, each)
    per_second = len(models) * 1e9 / max(statistics.fmean(latencies), 1)
    turn = _recorded(session, before, latencies, Served(per_second, None))
    return scenario.served(turn, numbers)


def serve_slice(session: Session, request: ServeSlice) -> Turn:
    plan, rewarm_ns, budget_ns = request.load, request.rewarm_ns, request.budget_ns
    if session.requests and plan.rate_hz is not None:
        return _serve_set_paced(session, request, plan.rate_hz)
    if session.requests:
        return _serve_set(session, request)
    feeds = _other_shapes(session, request.rotation) if request.rotation else []
    all_at_once, servers = _servers(session)
    if plan.rate_hz is not None:
        timing.keep_busy(all_at_once, servers, 0, rewarm_ns)
        due = timing.arrivals_ns(plan.rate_hz, plan.poisson, budget_ns, request.seed)
        before = session.noise.read()
        return _recorded(session, before, *_paced(all_at_once, servers, due, plan.rate_hz))
    before = session.noise.read()
    if feeds:
        latencies, per_second = _rotate(session, feeds, budget_ns, plan.whole_cycle)
    else:
        latencies, per_second = timing.keep_busy(all_at_once, servers, rewarm_ns, budget_ns)
    return _recorded(session, before, latencies, Served(per_second, None))
