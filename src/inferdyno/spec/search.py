"""A search for the best way to run a model: its aim and limits, and what it found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Objective = Literal["latency", "throughput", "memory", "energy", "rate"]

RATE_PRECISION = 0.06
"""How far above its lower bound the highest rate may lie, for a search to end early."""

SCREENING, FINALS = 0, 1
"""A search has two groups of the same cases. The first case is the engine's defaults."""


@dataclass(frozen=True)
class Search:
    """None is no limit."""

    objective: Objective = "latency"
    max_accuracy_drop: float | None = None
    """In points of the figure that decides: top-1, mAP, top-class agreement or the cosine."""
    max_memory_mib: float | None = None
    max_p99_ms: float | None = None
    """For `rate`, the limit that defines it."""
    exhaustive: bool = False
    """Drop nothing: every candidate within the limits is in the finals."""
    defaults_left_out: bool = False
    """The flags exclude the first case, which is measured only to give the gain."""
    min_map: float | None = None

    @property
    def checks_accuracy(self) -> bool:
        """Whether a lossy precision can be picked."""
        return self.max_accuracy_drop is not None or self.min_map is not None


@dataclass(frozen=True)
class Rejection:
    """A candidate that looked better than the pick, and the limit that ruled it out."""

    result: int
    reason: str
    gain: float | None
    """How many times better than the pick it looked."""


@dataclass(frozen=True)
class Tuning:
    """Numbers are indices into the results."""

    objective: Objective
    defaults: int
    """The model's own engine, as it comes."""
    finalists: tuple[int, ...] = ()
    """Their figures are from processes that had no part in choosing them."""
    ties: tuple[int, ...] = ()
    pareto: tuple[int, ...] = ()
    """No other candidate is as good in the objective, in memory and in accuracy."""
    rejected: tuple[Rejection, ...] = ()
    gain: float | None = None
    """How many times better than the defaults the pick is."""
    gain_low: float | None = None
    gain_high: float | None = None
