"""What long use does to a case."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Endured:
    """A case ran flat out in one process."""

    case: int


@dataclass(frozen=True)
class Sustained:
    """What `--sustain` found."""

    seconds: float
    last_over_first: float | None
    memory_growth_mib: float | None
