"""What the passes beside timing share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from inferdyno.runner.policy import Policy
from inferdyno.runner.pool import WorkerHandle, WorkerPool
from inferdyno.spec.plan import Progress
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter


@dataclass(frozen=True)
class PassContext:
    """A pass records an event for each piece of work, and skips those that it finds recorded."""

    writer: RunWriter
    pool: WorkerPool
    policy: Policy
    report: Callable[[Progress], None]

    @contextlib.contextmanager
    def alone(self, case: int) -> Iterator[WorkerHandle]:
        """The case, loaded: in a fresh process, or a sweep's shared one. Raises WorkerError."""
        with self.pool.loading(case) as handle:
            handle.await_load()
            yield handle


class Pass(NamedTuple):
    """Work on the cases beside their timing. It is outside the time cap."""

    run: Callable[[PassContext], None]
    estimate_s: Callable[[Journal], float] = lambda _: 0.0
    """For a plan of which nothing has run."""
