"""Image pipelines: what a worker is told of one, and what is recorded and derived."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Pipeline:
    """The stages around a model."""


@dataclass(frozen=True)
class Streamed:
    """A pipeline ran alone."""

    case: int


@dataclass(frozen=True)
class Detected:
    """The untimed pass over every image."""

    case: int


@dataclass(frozen=True)
class PipelineFigures:
    """What a pipeline adds to a result."""
