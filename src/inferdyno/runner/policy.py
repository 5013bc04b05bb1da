"""What the runner is handed, since it draws no conclusions of its own."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from inferdyno.spec.events import Inspected, OutputCheck
from inferdyno.spec.plan import Failure

Outputs = tuple[Path, Path]
"""The files of a case's first and last outputs; the same file twice if they are equal."""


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
