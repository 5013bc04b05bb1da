"""The machine that a run was measured on."""

from __future__ import annotations

from dataclasses import dataclass

from inferdyno.spec.boards import BoardInfo

ASSUMED_CACHE_MIB = 32.0
"""Sizes the bandwidth measurement where the system does not give its cache size."""


@dataclass(frozen=True)
class Machine:
    """Provenance. None means that the system does not say."""

    system: str
    """The host name."""
    os: str
    cpu: str
    cpu_features: tuple[str, ...]
    logical_cpus: int
    usable_cores: int
    """Physical cores within the affinity mask and the quota: the default thread count."""
    memory_mib: int
    cache_mib: float | None
    """The last-level cache."""
    governor: str | None
    cpu_quota: float | None
    """The control group's limit, in CPUs."""
    accelerators: tuple[str, ...]
    python: str
    inferdyno: str
    board: BoardInfo | None = None
    """Set where it was reached with `--on`."""
