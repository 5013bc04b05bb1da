"""What `selftest` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from inferdyno.spec.results import Run

Neighbour = Literal["none", "bursty", "constant"]


@dataclass(frozen=True)
class Trials:
    """Repeated comparisons of one pair of models whose true ratio is known."""

    expected_ratio: float
    """The ratio of their arithmetic, which the ratio of their times comes close to."""
    trials: int
    equivalent: int
    slower: int
    faster: int
    undecided: int
    covered: int
    """How many intervals held the expected ratio."""
    median_error: float | None
    """Of the measured ratio, in percent."""
    median_detectable: float | None
    """The smallest change that a trial could have seen, in percent."""
    median_s: float


@dataclass(frozen=True)
class SelfTest:
    """A model against itself, and against a known slowdown."""

    neighbour: Neighbour
    margin: float
    same: Trials
    slowed: Trials
    run: Run
    """Every trial's results and comparison, in order."""

    @property
    def false_alarms(self) -> int:
        """Times that a model was called slower or faster than itself."""
        return self.same.slower + self.same.faster

    @property
    def detections(self) -> int:
        """Times that the slowdown was called slower."""
        return self.slowed.slower

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document: the usual one, with a `selftest` key."""
        summary = {
            "neighbour": self.neighbour,
            "margin": self.margin,
            "false_alarms": self.false_alarms,
            "detections": self.detections,
            "coverage": self.same.covered / self.same.trials,
            "same": asdict(self.same),
            "slowed": asdict(self.slowed),
        }
        return {**self.run.to_dict(), "selftest": summary}
