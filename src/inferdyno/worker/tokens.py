"""A language model's scenario. A call makes one token: from a prompt, or from the token before."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Any, cast

import numpy as np

from inferdyno.engines.generating import Generates
from inferdyno.spec.errors import MismatchError
from inferdyno.spec.messages import SaveLogits, TimePrompt, TimeTokens, Turn
from inferdyno.worker import memory
from inferdyno.worker.session import Session
from inferdyno.worker.timing import FOREVER_NS, Call, time_calls

_OWN_STEPS = 3
"""After the prompt, in the outputs that each process must repeat."""
_SAME = 0.1
"""In deviations of the logits. Kernels that add in any order stay far below it."""
_CHECKED_POSITIONS = 128
_CHECKED_PROMPTS = 4


class TokenScenario:
    """Every engine is fed the same ids, whichever it picks, so all do the same work."""

    def __init__(self, session: Session) -> None:
        assert session.generation is not None
        self.model = cast(Generates, session.loaded)
        (self.rows,) = session.arrays.values()
        self.prompt_tokens = session.generation.prompt_tokens
        self._row = self._fed = 0
        self._resets = False
        self.begin(0)

    def begin(self, row: int) -> None:
        """The next call is on this prompt, with nothing cached."""
        self.model.reset()
        self._row, self._fed = row % len(self.rows), 0

    def next_token(self, _: object = None) -> Any:
        """After a reply's last token, it goes on to another prompt. Returns the logits."""
        if self._fed == self.rows.shape[1] - 1:
            self.begin(self._row + 1)
        start, self._fed = self._fed, max(self._fed + 1, self.prompt_tokens)
        logits = self.model.feed(self.rows[self._row, start : self._fed])
        int(logits.argmax())  # An application must pick, and so wait for the device.
        return logits

    def calls(self, in_flight: int) -> list[Call]:
        return [(self.next_token, None)]

    def checked_call(self) -> Call:
        self.begin(0)
        return self.next_token, None

    def outputs(self, returned: Any) -> list[Any]:
        steps = min(_OWN_STEPS, self.rows.shape[1] - 1 - self._fed)
        first = self.model.on_host(returned)
        logits = np.stack([first, *(self.model.on_host(self.next_token()) for _ in range(steps))])
        if not self._resets:
            self._check_reset()
        return [logits]

    def _check_reset(self) -> None:
        """At once: a cache that is never emptied would soon overflow, and only seem to crash."""
        twice = []
        for _ in range(2):
            self.begin(0)
            twice.append(self.model.on_host(self.model.feed(self.rows[0, :1])))
        known = np.isfinite(twice[0])
        if np.abs(twice[0] - twice[1])[known].max(initial=0) > _SAME * twice[0][known].std():
            raise MismatchError("Its cache was not reset: one token, fed twice, gave other logits.")
        self._resets = True
        self.begin(0)
        self.next_token()

    def save(self, path: str) -> None:
        """It records nothing."""


def _timed(session: Session, calls: int) -> Turn:
    before = session.noise.read()
    timed = time_calls(*session.scenario.calls(1)[0], calls, FOREVER_NS)
    return session.record(timed, before, session.noise.read())


def time_prompt(session: Session, request: TimePrompt) -> Turn:
    scenario = cast(TokenScenario, session.scenario)
    until = perf_counter_ns() + request.warm_ns
    scenario.begin(request.row)
    turn = _timed(session, 1)
    while perf_counter_ns() < until:
        scenario.begin(request.row)
        turn = _timed(session, 1)
    return turn


def time_tokens(session: Session, request: TimeTokens) -> Turn:
    session.durations.extend(time_calls(*session.scenario.calls(1)[0], request.untimed, FOREVER_NS))
    return _timed(session, request.calls)


def save_logits(session: Session, request: SaveLogits) -> None:
    """Drawn tokens do not fall into the loops of greedy ones, which any model would predict."""
    scenario = cast(TokenScenario, session.scenario)
    model, prompt_tokens = scenario.model, scenario.prompt_tokens
    steps = min(scenario.rows.shape[1] - prompt_tokens, _CHECKED_POSITIONS // _CHECKED_PROMPTS)
    rng = np.random.default_rng(0)
    session.note_peak()
    for number, row in enumerate(scenario.rows[: -(-_CHECKED_POSITIONS // steps)]):
        given = None
        if number < len(request.follow):
            with np.load(request.follow[number]) as theirs:
                given = theirs["tokens"]
        model.reset()
        logits, tokens = [], np.zeros(steps, np.int32)
        for step in range(steps):
            ids = tokens[step - 1 : step] if step else row[:prompt_tokens]
            logits.append(model.on_host(model.feed(ids)))
            if given is None:
                tokens[step] = np.argmax(logits[-1] + rng.gumbel(size=len(logits[-1])))
            else:
                tokens[step] = given[step]
        np.savez(f"{request.stem}-{number:02}.npz", logits=np.stack(logits), tokens=tokens)
    del logits
    scenario.begin(0)
    memory.forget_peak()
