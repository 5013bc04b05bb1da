"""Live profiles: what a run records, and the differences derived from them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profiled:
    """A case ran alone under its engine's profiler."""

    case: int


@dataclass(frozen=True)
class Difference:
    """Two profiles, layer by layer."""
