"""Energy: the readings that a run records, and the figures made from them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Part = Literal["host", "dram", "gpu", "npu", "board", "rail"]
"""What a sensor covers. The first four add up; `board` holds them all; rails may overlap."""


@dataclass(frozen=True)
class Reading:
    """One sensor over one window: its joules, or why there are none."""

    sensor: str
    part: Part
    joules: float | None
    reason: str | None = None


@dataclass(frozen=True)
class Window:
    """A stretch of calls made back to back, or of none."""

    seconds: float
    readings: tuple[Reading, ...]
    calls: int = 0
    lost_share: float | None = None
    """The most that any of its turns lost to other processes."""


@dataclass(frozen=True)
class Metered:
    """A case ran alone beside the energy sensors, unless `reason` says why not."""

    case: int
    windows: tuple[Window, ...] = ()
    idle: Window | None = None
    """The same sensors, shortly before, with no worker running."""
    needs: Part = "host"
    """Where the case ran. Without this part, the others make no total."""
    reason: str | None = None


@dataclass(frozen=True)
class Energy:
    """What lies behind `energy_j`. Joules are for one call, with the idle power in them."""

    host_j: float | None = None
    gpu_j: float | None = None
    dram_j: float | None = None
    per_gflop_j: float | None = None
    gpu_power_w: float | None = None
    npu_j: float | None = None
    power_w: float | None = None
    idle_power_w: float | None = None
    """This and `power_w` are means over the sensors in `counted`."""
    above_idle_j: float | None = None
    """`energy_j` less the idle power's share; None where the case drew no more than idle."""
    min_j: float | None = None
    max_j: float | None = None
    """The range of `energy_j` over the windows, which share one process. None for one window."""
    counted: tuple[str, ...] = ()
    """The sensors that add up to `energy_j`."""
    sensors_j: dict[str, float] = field(default_factory=dict)
    calls: int = 0
    duration_s: float = 0.0
