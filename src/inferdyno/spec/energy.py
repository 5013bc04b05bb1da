"""Energy: the readings that a run records, and the figures made from them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Metered:
    """A case ran alone beside the energy sensors."""

    case: int


@dataclass(frozen=True)
class Energy:
    """What lies behind `energy_j`."""

    host_j: float | None = None
    gpu_j: float | None = None
    dram_j: float | None = None
    per_gflop_j: float | None = None
    gpu_power_w: float | None = None
