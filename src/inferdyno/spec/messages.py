"""What passes between the controller and a worker, beside the types that plans and events use."""

from __future__ import annotations

from dataclasses import dataclass

from inferdyno.spec.target import Traits

GREETING = b"inferdyno worker\n"
"""A worker's first line. Anything before it was printed by the environment's start-up hooks."""


@dataclass(frozen=True)
class Listing:
    """An engine that an environment knows of."""

    traits: Traits
    installed: bool
    problem: str | None = None
    """Why a plugin could not be loaded."""


@dataclass(frozen=True)
class CpuLimits:
    """What a worker needs to tell being disturbed from being slow."""

    cpus: float
    """How many threads can run at once, within the affinity mask and the quota."""
    throttle_file: str | None = None
    """The `cpu.stat` of the control group that sets the quota."""
