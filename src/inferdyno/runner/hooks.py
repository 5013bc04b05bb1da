"""What the runner is handed: a policy, since it draws no conclusions, and the features' passes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.pool import WorkerPool
from inferdyno.spec.events import Inspected, OutputCheck
from inferdyno.spec.plan import Failure, Progress
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

Outputs = tuple[Path, ...]
"""Those of the first call and the last, and then of each request of a set that was checked."""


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


class Policy(Protocol):
    """Decides from the run's journal, which the runner keeps up to date."""

    def check(
        self, case: int, outputs: Outputs, other: int | None, theirs: Outputs | None
    ) -> OutputCheck:
        """A case's outputs against those of the case `other`, if that gave any."""

    def check_peer(
        self, case: int, outputs: Outputs, theirs: Outputs | None
    ) -> tuple[OutputCheck | None, OutputCheck | None]:
        """Against its peer's: a failure that overrules its own check, and any gate's outcome."""

    def skip(self, case: int) -> Failure | None:
        """Why this case need not be tried at all, if so."""

    def refuse(self, inspected: Inspected) -> Failure | None:
        """Why this case must not be timed under its label, if so."""

    def contenders(self, group: int) -> list[int]:
        """The cases that take part in a group's next replicate."""

    def is_slower(self, group: int) -> bool:
        """Whether that is a comparison's verdict on its candidate."""

    def processes_wanted(self, group: int) -> int:
        """About how many more replicates a group needs. Zero stops it."""
