"""What the passes beside timing share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferdyno.runner.crew import Crew, Seat
from inferdyno.runner.judge import Judge
from inferdyno.spec.plan import Progress
from inferdyno.store.writer import RunWriter


@dataclass(frozen=True)
class Pass:
    """A pass records an event for each piece of work, and skips those that it finds recorded."""

    writer: RunWriter
    crew: Crew
    judge: Judge
    report: Callable[[Progress], None]

    @contextlib.contextmanager
    def alone(self, case: int) -> Iterator[Seat]:
        """The case, loaded: in a fresh process, or a sweep's shared one. Raises WorkerError."""
        with self.crew.seated(case) as seat:
            seat.await_load()
            yield seat
