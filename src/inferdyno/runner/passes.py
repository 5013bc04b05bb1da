"""What the passes after timing share. In each, a case runs alone in a fresh process."""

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
        """A fresh process with the case loaded, ended on leaving. Raises WorkerError."""
        seat = self.crew.seat(case)
        try:
            seat.await_load()
            yield seat
        finally:
            self.crew.dismiss(seat)
