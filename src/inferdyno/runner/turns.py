"""One replicate of a group: a process for each case, taking turns in short slices."""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from inferdyno.host.workers import WorkerError
from inferdyno.runner.dealing import Deal, deal_requests
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.runner.warmup import is_steady
from inferdyno.spec.events import BUSY_HOST_ROUNDS, Slice, WarmUp, is_quiet
from inferdyno.spec.generation import Replies
from inferdyno.spec.messages import ServeSlice, TimeRequests, Turn
from inferdyno.spec.plan import Failure, Method
from inferdyno.spec.requests import RequestSet
from inferdyno.spec.workload import Feed

_MAX_SLICE_CALLS = 2000
_SLOW_CALL_S = 0.1
"""Cold caches and sleeping threads are lost in a call this long, so it gets no re-warming."""
_WARM_UP_STEP_S = 0.06
_A_BURST = 3
_ROUNDS_SHARE = 0.5
"""Of the time that a replicate took to start. Past it, another process would tell more."""


@dataclass
class CaseState:
    """A loaded case, and what has become of it in this replicate."""

    handle: WorkerHandle
    warm_up: WarmUp
    rotation: Sequence[Feed] = ()
    requests: RequestSet | None = None
    slices: list[Slice] = field(default_factory=list)
    prompts: list[Slice] = field(default_factory=list)
    replies: list[Replies] = field(default_factory=list)
    failure: Failure | None = None
    latest_ns: int = 0
    """The median call of its last slice."""

    @property
    def call_s(self) -> float:
        return self.warm_up.call_ns / 1e9

    def attempt(self, step: Callable[..., None], *arguments: object) -> None:
        """`step(self, *arguments)`. If that fails, the case drops out."""
        try:
            step(self, *arguments)
        except WorkerError as error:
            self.failure = error.failure
            self.handle.worker.suspend()

    def record(self, number: int, turn: Turn) -> None:
        piece = Slice(number, turn.start, turn.calls, turn.lost_share, turn.throttled, turn.served)
        self.slices.append(piece)
        self.latest_ns = max(1, turn.median_ns)


def round_s(calls_s: Sequence[float], method: Method) -> float:
    """About how long a round of cases with these calls takes."""
    calls = max(1, method.slice_calls)
    return sum(max(s, method.rewarm_s) + max(calls * s, method.slice_s) for s in calls_s)


def rounds_wanted(warm_ups: Sequence[WarmUp], method: Method, start_s: float) -> int:
    """The method's rounds, or as many as the slowest case has time for, or as are worth it."""
    calls_s = [warm_up.call_ns / 1e9 for warm_up in warm_ups]
    slowest_s = max(calls_s) * (1 if max(calls_s) > _SLOW_CALL_S else 2)
    rounds = min(method.rounds, method.turns_s / max(slowest_s, 1e-9))
    if method.fewest_rounds and not any(warm_up.spiky for warm_up in warm_ups):
        worth = _ROUNDS_SHARE * start_s / round_s(calls_s, method)
        rounds = min(rounds, max(method.fewest_rounds, worth))
    return max(1, round(rounds))


def _scatter_wants_more(log_ratios: Sequence[float], luck: float, start_in_rounds: float) -> bool:
    """Whether another round would narrow a ratio more cheaply than another process.

    With two levels of noise, the best number of rounds is the ratio of their deviations times the
    root of the inverse ratio of their costs.
    """
    middle = statistics.median(log_ratios)
    deviation = math.sqrt(math.pi / 2) * statistics.fmean(abs(x - middle) for x in log_ratios)
    return len(log_ratios) < deviation / luck * math.sqrt(start_in_rounds)


def warm(state: CaseState, method: Method) -> None:
    """Get past the first call, and past as many more as the case needed when it was watched.

    Noise can make that number too high, so reaching the steady speed ends it early.
    """
    left = method.warmup_calls
    if left is None:
        left = max(1, math.ceil(state.warm_up.calls * 1.1))
    while left > 0:
        turn = state.handle.turn(0, left, _WARM_UP_STEP_S, stay_awake=False)
        left -= turn.calls
        if method.warmup_calls is None and is_steady(turn, state.warm_up.call_ns):
            return


def _serve_turn(state: CaseState, number: int, method: Method, seed: int, deal: Deal) -> None:
    assert method.load is not None
    rewarm_ns, budget_ns = int(method.rewarm_s * 1e9), int(method.slice_s * 1e9)
    request = ServeSlice(
        method.load, state.rotation, rewarm_ns, budget_ns, seed, *deal.hand(number)
    )
    state.record(number, state.handle.ask(request, work_s=2 * deal.calls * state.call_s))


def _take_hand(state: CaseState, number: int, deal: Deal, varies: bool) -> None:
    request = TimeRequests(*deal.hand(number), warm=varies or state.call_s <= _SLOW_CALL_S)
    state.record(number, state.handle.ask(request, work_s=2 * deal.calls * state.call_s))


def _take_turn(
    state: CaseState, number: int, method: Method, rng: random.Random, alone: bool
) -> None:
    rewarm_s = 0 if (alone and number) or state.call_s > _SLOW_CALL_S else method.rewarm_s
    # An uneven length keeps slices from falling into step with anything periodic.
    calls, stretch = _MAX_SLICE_CALLS, rng.uniform(0.8, 1.2)
    budget_s = max(method.slice_s, method.slice_calls * state.call_s) * stretch
    if rewarm_s:  # Now and then a second call: a tail could otherwise always fall on re-warming.
        budget_s = max(budget_s, state.call_s * (stretch - 0.1))
        if state.warm_up.spiky:
            rewarm_s += rng.uniform(0, 2 * state.call_s)
    if method.timed_calls is not None:
        made = sum(piece.calls for piece in state.slices)
        rewarm_s, budget_s = 0, method.case_timeout_s / 2
        calls = min(math.ceil(method.timed_calls / method.rounds), method.timed_calls - made)
        if not calls:
            return
    state.record(number, state.handle.turn(rewarm_s, calls, budget_s, stay_awake=alone))


def _charge(state: CaseState, number: int, host_share: float) -> None:
    """Note how busy the host was beside the slice of this round, if there was one."""
    if state.slices and state.slices[-1].round == number:
        state.slices[-1] = replace(state.slices[-1], host_share=host_share)


def take_turns(
    states: Sequence[CaseState],
    method: Method,
    rng: random.Random,
    *,
    patience_s: float,
    deadline: float,
    meanwhile: Callable[[], None] = lambda: None,
    start_s: float = math.inf,
    speed_probe: SpeedProbe | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Warm each case up, then time rounds in random order until enough were undisturbed.

    A disturbed round is measured again until `patience_s` has gone on such rounds. No round but
    the first starts after `deadline`. A case that fails drops out, and the rest go on.
    `meanwhile` is other work, to do when several rounds in a row were disturbed. `start_s` is how
    long the processes took to start and load.
    """
    for state in states:
        state.attempt(warm, method)
    warm_ups = [state.warm_up for state in states]
    wanted, most = (rounds_wanted(warm_ups, method, cost_s) for cost_s in (start_s, math.inf))
    start_in_rounds = start_s / round_s([state.call_s for state in states], method)
    slowest_s = max(state.call_s for state in states)
    requests = max((s.requests for s in states if s.requests), key=lambda r: r.varies, default=None)
    deal = deal_requests(requests, method, slowest_s, wanted, rng)
    log_ratios: list[float] = []
    number = worth = disturbed_in_a_row = 0
    alone = len(states) == 1 and speed_probe is None
    before = speed_probe.lost_share() if speed_probe else 0
    while running := [state for state in states if state.failure is None]:
        started = clock()
        arrivals = rng.getrandbits(32) if method.load else 0  # The same for every case.
        for state in rng.sample(running, len(running)):
            if method.load:
                state.attempt(_serve_turn, number, method, arrivals, deal)
            elif state.requests:
                state.attempt(_take_hand, number, deal, state.requests.varies)
            else:
                state.attempt(_take_turn, number, method, rng, alone)
            if speed_probe:
                after = speed_probe.lost_share()
                _charge(state, number, max(before, after))
                before = after
        number += 1
        running = [state for state in running if state.failure is None]
        latest = [state.slices[-1] for state in running]
        if all(is_quiet(piece.lost_share) for piece in latest):
            worth += 1 if any(piece.host_share for piece in latest) else BUSY_HOST_ROUNDS
            disturbed_in_a_row = 0
            if method.luck and len(running) == 2:
                log_ratios.append(math.log(running[1].latest_ns / running[0].latest_ns))
                if wanted == len(log_ratios) < most:
                    wanted += _scatter_wants_more(log_ratios, method.luck, start_in_rounds)
        else:
            disturbed_in_a_row += 1
            patience_s -= clock() - started

        if method.timed_calls is not None:
            made = (sum(piece.calls for piece in state.slices) for state in running)
            done = all(calls >= method.timed_calls for calls in made)
        else:
            done = worth >= wanted * BUSY_HOST_ROUNDS or (number >= wanted and patience_s <= 0)
        # Part of a stretch of mixed lengths has another mean.
        in_stretch = requests and requests.varies and number < wanted
        if done or (clock() >= deadline and not in_stretch):
            return
        if disturbed_in_a_row and disturbed_in_a_row % _A_BURST == 0:
            meanwhile()
