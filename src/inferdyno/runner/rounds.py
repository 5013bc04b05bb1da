"""All the rounds of one replicate. They are taken in one call on the workers' site."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferdyno.host.sites import NOT_SENT
from inferdyno.host.workers import WorkerError
from inferdyno.runner.paced_turns import take_paced_turns
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.runner.token_turns import take_server_turns, take_token_turns
from inferdyno.runner.turns import CaseState, take_turns
from inferdyno.spec.events import ProcessTimes
from inferdyno.spec.generation import Generation
from inferdyno.spec.messages import SaveTimes
from inferdyno.spec.plan import Failure, Method

_START_UP_SHARE = 0.25


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Rounds:
    """How to take them."""

    method: Method
    generation: Generation | None
    rates_hz: Mapping[int, float]
    rng: random.Random
    patience_s: float
    started: float
    """By the site's monotonic clock, when the first process was started."""
    allowed_s: float
    """From then."""
    cold: bool
    """The cases have loaded already, one after another."""
    speed_probe: SpeedProbe | None
    meanwhile: Callable[[], None] = field(default=_nothing, metadata=NOT_SENT)


def _take(loaded: Sequence[CaseState], rounds: Rounds) -> None:
    method, generation, rng, now = rounds.method, rounds.generation, rounds.rng, time.monotonic()
    start_s = now - rounds.started
    # However small the cap, a slow start is not paid for the sake of a single call.
    deadline = max(rounds.started + rounds.allowed_s, now + _START_UP_SHARE * start_s)
    if generation and generation.served:
        take_server_turns(loaded, generation, rng, deadline)
    elif generation:
        take_token_turns(loaded, generation, method, rng, rounds.patience_s, deadline)
    elif rounds.rates_hz:
        take_paced_turns(loaded, rounds.rates_hz, method, rng, deadline)
    else:
        take_turns(
            loaded,
            method,
            rng,
            patience_s=rounds.patience_s,
            deadline=deadline,
            meanwhile=rounds.meanwhile,
            start_s=start_s,
            speed_probe=rounds.speed_probe,
        )


def _saved(state: CaseState, save: SaveTimes, cold: bool) -> ProcessTimes | Failure:
    handle = state.handle
    if state.failure is not None:
        return state.failure
    try:
        peak_mib = handle.ask(save)
    except WorkerError as error:
        return error.failure
    times = ProcessTimes(handle.case, "", handle.load_ns, tuple(state.slices))
    times = replace(times, prompts=tuple(state.prompts), replies=tuple(state.replies))
    return replace(times, import_ns=handle.import_ns, peak_mib=peak_mib) if cold else times


def take_rounds(
    states: Sequence[CaseState], rounds: Rounds, saves: Sequence[SaveTimes]
) -> list[ProcessTimes | Failure]:
    """What became of each case. The caller names the arrays that `saves` wrote."""
    for state in () if rounds.cold else states:
        state.attempt(lambda state: state.handle.await_load())
    if loaded := [state for state in states if state.failure is None]:
        _take(loaded, rounds)
    return [_saved(state, save, rounds.cold) for state, save in zip(states, saves)]
