"""Accuracy."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Samples:
    """Labelled images."""


@dataclass(frozen=True)
class Scored:
    """One chunk."""

    case: int


@dataclass(frozen=True)
class Accuracy:
    """On labelled images."""

    samples: int
    top1: float | None = None
    top5: float | None = None
    map: float | None = None
    map50: float | None = None
