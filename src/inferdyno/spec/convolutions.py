"""Convolution libraries: what a run records of them, and of a selector."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Counted:
    """A case ran alone under hardware counters."""

    case: int


@dataclass(frozen=True)
class ImportedTimes:
    """Another tool's timings."""


@dataclass(frozen=True)
class Trained:
    """A selector was trained."""


@dataclass(frozen=True)
class SelectorFigures:
    """A selector's worth."""
