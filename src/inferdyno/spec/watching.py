"""What a watched pipeline reports while it runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from inferdyno.spec.plan import Progress
from inferdyno.spec.target import Notice


@dataclass(frozen=True)
class Reading(Progress):
    """About a second of a watched pipeline. `message` is the scenario's name."""

    elapsed_s: float = 0.0
    fps: float = 0.0
    stages_ms: dict[str, float] = field(default_factory=dict)
    memory_mib: float = 0.0
    alerts: tuple[Notice, ...] = ()
    """Those that hold now."""
