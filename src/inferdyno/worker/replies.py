"""A server's scenario. A call is a whole request, whose chunks are stamped as they come."""

from __future__ import annotations

import gc
import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Iterator, Sequence, cast

from inferdyno.engines.endpoint.generator import MOST_STREAMS, Endpoint
from inferdyno.spec.generation import Replies, Reply
from inferdyno.spec.load import Load, Served
from inferdyno.spec.messages import Answered, ServeReplies, Turn
from inferdyno.worker import timing
from inferdyno.worker.session import Session

if TYPE_CHECKING:
    from inferdyno.engines.endpoint.client import Exchange

_TIMED = 4
"""The fewest requests in a turn."""
_PACED_REPLIES = 8
"""A paced turn lasts as long as this many replies, so that a queue has time to show."""
_LONGEST_TURN_S = 60.0
_LEAST_WAIT_S = 0.1


class ServerScenario:
    def __init__(self, session: Session) -> None:
        self.endpoint = cast(Endpoint, session.loaded)
        self.reply_s = 0.0
        """About how long a reply takes. Zero until one has come."""

    def calls(self, in_flight: int) -> list[timing.Call]:
        return [self.checked_call()] * in_flight

    def checked_call(self) -> timing.Call:
        return lambda number: self.endpoint.send(self.endpoint.body(number)), 0

    def outputs(self, returned: Any) -> list[Any]:
        """It gives no logits, and its text is never compared."""
        return []

    def save(self, path: str) -> None:
        """Its replies go into the run's events."""


class _Stream:
    """One user, who sends a request as soon as the last is answered."""

    def __init__(self, scenario: ServerScenario, numbers: Iterator[int], delay_s: float) -> None:
        self._scenario, self._numbers, self._delay_s = scenario, numbers, delay_s
        self.sent: list[tuple[Exchange, float]] = []
        """Each with the milliseconds for which it held this stream."""

    def request(self, _: object) -> None:
        endpoint, start = self._scenario.endpoint, time.perf_counter()
        if not self.sent:  # Streams that began together would stay in step, as no users do.
            time.sleep(self._delay_s)
        exchange = endpoint.send(endpoint.body(next(self._numbers)))
        if exchange.status != 200:  # A quick refusal must not earn more turns than a reply does.
            wait_s = max(self._scenario.reply_s, _LEAST_WAIT_S) - (time.perf_counter() - start)
            time.sleep(max(0, wait_s))
        self.sent.append((exchange, 1000 * (time.perf_counter() - start)))


Judged = Sequence["tuple[Reply, list[float]]"]


def _busy(scenario: ServerScenario, count: int, seed: int) -> tuple[Judged, float]:
    """Each stream's first request is untimed, and it goes on until the others have finished."""
    each, step_s = math.ceil(_TIMED / count), scenario.reply_s / count
    streams = [
        _Stream(scenario, itertools.count(seed + n, count), n * step_s) for n in range(count)
    ]
    with ThreadPoolExecutor(count) as pool:
        servers = [(stream.request, None) for stream in streams]
        timing.keep_busy(pool.map, servers, 0, timing.FOREVER_NS, each)
    judged, tokens_per_s = [], 0.0
    for stream in streams:
        exchanges, held_ms = zip(*stream.sent[1 : 1 + each])
        own = list(map(scenario.endpoint.judge, exchanges))
        tokens_per_s += 1000 * sum(r.tokens for r, _ in own if r.outcome == "good") / sum(held_ms)
        judged += own
    return judged, tokens_per_s


def _paced(scenario: ServerScenario, load: Load, seed: int) -> Judged:
    """Those of the first reply's time meet an empty server, and are untimed."""
    assert load.rate_hz is not None
    endpoint, rate_hz = scenario.endpoint, load.rate_hz
    turn_s = max(min(_PACED_REPLIES * scenario.reply_s, _LONGEST_TURN_S), 2 * _TIMED / rate_hz)
    due = timing.arrivals_ns(rate_hz, load.poisson, int(1e9 * turn_s), seed)
    numbers, sent = itertools.count(seed), []

    def request(_: object) -> None:
        sent.append(endpoint.send(endpoint.body(next(numbers))))

    streams = min(len(due), MOST_STREAMS)
    with ThreadPoolExecutor(streams) as pool:
        latencies, services = timing.keep_pace(pool.map, [(request, None)] * streams, due, rate_hz)
    judged = []
    for exchange, latency, service in zip(sorted(sent), latencies, services):
        # From when it was due, in case every stream was still waiting for a reply then.
        judged.append(
            endpoint.judge(exchange._replace(sent_ns=exchange.sent_ns - latency + service))
        )
    unsent = Reply("failed", f"It was never sent: {MOST_STREAMS} requests were still open.")
    judged += [(unsent, [])] * (len(due) - len(judged))
    return judged[min(len(due) // 2, math.ceil(rate_hz * scenario.reply_s)) :]


def _recorded(session: Session, times_ms: Sequence[float]) -> Turn:
    times = sorted(round(ms * 1e6) for ms in times_ms)
    start = len(session.durations)
    session.durations.extend(times)
    return Turn(start, len(times), times[len(times) // 2], None, False)


def serve_replies(session: Session, request: ServeReplies) -> Answered:
    scenario, load = cast(ServerScenario, session.scenario), request.load
    if not scenario.reply_s:
        scenario.reply_s = timing.time_calls(*scenario.checked_call(), 1, 0)[0] / 1e9
    tokens_per_s, started, spent = None, time.perf_counter(), time.process_time()
    if load and load.rate_hz:
        judged = _paced(scenario, load, request.seed)
    else:
        judged, tokens_per_s = _busy(scenario, session.target.concurrency, request.seed)
    client_share = (time.process_time() - spent) / (time.perf_counter() - started)
    gaps_ms = tuple(round(gap, 3) for _, gaps in judged for gap in gaps)
    replies = Replies(tuple(reply for reply, _ in judged), tokens_per_s, gaps_ms, client_share)
    good = [reply for reply in replies.replies if reply.outcome == "good"]
    gc.collect()
    if not good:
        return Answered(None, None, replies)
    first = _recorded(session, [reply.first_ms or 0 for reply in good])
    whole = _recorded(session, [reply.whole_ms for reply in good])
    # With this, a ranking goes by the replies a second, which an unfair queue cannot flatter.
    served = Served(tokens_per_s / good[0].tokens, None) if tokens_per_s else None
    return Answered(first, whole._replace(served=served), replies)
