"""One replicate of language models, which take turns on a prompt and then every few tokens."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from inferdyno.runner.turns import CaseState, warm
from inferdyno.spec.events import Slice, is_quiet
from inferdyno.spec.generation import Generation
from inferdyno.spec.messages import ServeReplies, TimePrompt, TimeTokens
from inferdyno.spec.plan import Method

_WARM_PROMPTS_NS = 200_000_000
"""A slow prompt pays its first call's costs at once, whereas quick ones need several."""
_FEWEST_TIMED, _FEWEST_QUIET = 2, 3
_PROMPTS, _MOST_REPLIES = 3, 12
_SLOW_TOKEN_S = 0.1
"""Cold caches and sleeping threads are lost in a step this long."""
_SERVER_ROUNDS, _SERVER_S = 2, 2.0


def _warm(state: CaseState, method: Method, row: int) -> None:
    state.latest_ns = state.handle.ask(TimePrompt(row, _WARM_PROMPTS_NS)).median_ns
    # Where replies are short, the calls that were watched may have been mostly prompts.
    token_ns = state.handle.ask(TimeTokens(0, 1)).median_ns
    if token_ns < state.warm_up.call_ns:
        state.warm_up = replace(state.warm_up, call_ns=token_ns)
    warm(state, method)


def _prompt(state: CaseState, number: int, row: int, alone: bool) -> None:
    turn = state.handle.ask(TimePrompt(row, 0), stay_awake=alone)
    state.prompts.append(Slice(number, turn.start, 1, turn.lost_share, turn.throttled))


def _tokens(state: CaseState, number: int, request: TimeTokens, alone: bool) -> None:
    work_s = (request.untimed + request.calls) * state.call_s
    state.record(number, state.handle.ask(request, stay_awake=alone, work_s=work_s))


def hands(steps: int, calls_s: Sequence[float], method: Method) -> list[TimeTokens]:
    """A reply's steps as turns. All cases get the same, and so are compared at the same depths."""
    is_slow = min(calls_s) > _SLOW_TOKEN_S
    untimed = int(len(calls_s) > 1 and steps > 1 and not is_slow)
    timed = 1 if is_slow else max(_FEWEST_TIMED, math.ceil(method.slice_s / min(calls_s)))
    turns = max(1, steps // (untimed + timed))
    return [TimeTokens(untimed, len(range(turn, steps, turns)) - untimed) for turn in range(turns)]


class _Rounds:
    """Of prompts or of tokens: how many were taken, and whether more are worth taking."""

    def __init__(self, wanted: int, patience_s: float, rng: random.Random) -> None:
        self._wanted, self._patience_s, self._rng = wanted, patience_s, rng
        self._taken = self._quiet = 0

    def take(
        self,
        states: Sequence[CaseState],
        series: Callable[[CaseState], list[Slice]],
        step: Callable[..., None],
        *arguments: object,
    ) -> None:
        started = time.monotonic()
        running = [state for state in states if state.failure is None]
        for state in self._rng.sample(running, len(running)):
            state.attempt(step, self._taken, *arguments, len(states) == 1)
        self._taken += 1
        if all(is_quiet(series(s)[-1].lost_share) for s in running if s.failure is None):
            self._quiet += 1
        else:
            self._patience_s -= time.monotonic() - started

    @property
    def are_enough(self) -> bool:
        return self._quiet >= self._wanted or (self._taken > 0 and self._patience_s <= 0)


def take_token_turns(
    states: Sequence[CaseState],
    generation: Generation,
    method: Method,
    rng: random.Random,
    patience_s: float,
    deadline: float,
) -> None:
    """Whole replies, until enough rounds were undisturbed. The first is made whatever the time."""
    row = rng.getrandbits(16)
    for state in states:
        state.attempt(_warm, method, row)
    prompt_s = max(max(state.latest_ns for state in states) / 1e9, 1e-6)
    calls_s = [max(state.call_s, 1e-6) for state in states]
    reply = hands(generation.new_tokens - 1, calls_s, method)
    prompts = _Rounds(
        max(1, min(_PROMPTS, int(method.turns_s / prompt_s))), min(patience_s, 2 * prompt_s), rng
    )
    # Quick replies are repeated for as long as makes the process's start worth its time.
    reply_s = prompt_s + generation.new_tokens * max(calls_s)
    replies = min(_MOST_REPLIES, method.turns_s / reply_s)
    tokens = _Rounds(max(_FEWEST_QUIET, int(len(reply) * max(0.5, replies))), patience_s, rng)
    while True:
        row += 1
        prompts.take(states, lambda state: state.prompts, _prompt, row)
        if prompts.are_enough or time.monotonic() >= deadline:
            for hand in reply:
                tokens.take(states, lambda state: state.slices, _tokens, hand)
            if tokens.are_enough or time.monotonic() >= deadline:
                return


def _replies(state: CaseState, number: int, request: ServeReplies) -> None:
    """Each reply has a limit on its stalls, so a turn needs none of its own."""
    first, whole, replies = state.handle.ask(request, work_s=math.inf)
    state.replies.append(replies)
    if first and whole:
        state.prompts.append(Slice(number, first.start, first.calls, None))
        state.slices.append(Slice(number, whole.start, whole.calls, None, served=whole.served))


def take_server_turns(
    states: Sequence[CaseState], generation: Generation, rng: random.Random, deadline: float
) -> None:
    """One server at a time is under load, and each gets the same prompts at the same times."""
    deadline = min(deadline, time.monotonic() + _SERVER_S * len(states))
    for number in range(_SERVER_ROUNDS):
        request = ServeReplies(generation.load, rng.getrandbits(32))
        running = [state for state in states if state.failure is None]
        for state in rng.sample(running, len(running)):
            state.attempt(_replies, number, request)
        if time.monotonic() >= deadline:
            return
