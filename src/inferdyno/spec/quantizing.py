"""Recipes for int8, what a quantizer is told of a model's job, and what it says of its work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Task:
    """How to read the outputs, so that harm is measured in what the user cares about."""

    kind: Literal["classes", "embedding", "boxes"]
    output: int = 0
    """The one that holds the scores or the embedding. One for each token is averaged."""
    boxes: dict[str, Any] = field(default_factory=dict)
    """What `convert/quantizing/boxes.py` needs: the head, and the calibration samples' labels."""
