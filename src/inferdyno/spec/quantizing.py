"""Recipes for int8, what a quantizer is told of a model's job, and what it says of its work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

STATIC, MIXED = "static", "mixed"
FOR_CONVOLUTIONS = ("nncf",)
FOR_PRODUCTS = ("dynamic", "smoothed", "blocks", "weights")
RECIPES = (STATIC, MIXED, *FOR_CONVOLUTIONS, *FOR_PRODUCTS)
WITHOUT_RANGES = ("dynamic", "blocks", "weights")
"""These learn no range from samples."""


def family_of(recipe: str | None) -> str:
    """`mixed-4` is one of `mixed`, and none named is `static`."""
    return (recipe or STATIC).partition("-")[0]


def file_of(recipe: str) -> str:
    """The name of its ONNX file. A ladder's share a folder."""
    return f"{recipe}.onnx" if family_of(recipe) == MIXED else "model.onnx"


@dataclass(frozen=True)
class Task:
    """How to read the outputs, so that harm is measured in what the user cares about."""

    kind: Literal["classes", "embedding", "boxes"]
    output: int = 0
    """The one that holds the scores or the embedding. One for each token is averaged."""
    boxes: dict[str, Any] = field(default_factory=dict)
    """What `convert/quantizing/boxes.py` needs: the head, and the calibration samples' labels."""
    mask: int | None = None
    """The input that marks the tokens whose embeddings count."""


@dataclass(frozen=True)
class Quantized:
    """How a file was made from a float ONNX model, and how it did on the calibration samples."""

    recipe: str
    samples: int
    harm: float
    """The KL divergence, one less the cosine, a distance of boxes, or a squared relative error."""
    drops: dict[str, float] = field(default_factory=dict)
    """The fall to expect in a figure of `Accuracy`, by its name."""
    float_layers: tuple[str, ...] = ()
    """The most harmful first."""
    narrow_layers: tuple[str, ...] = ()
    """Those with 7-bit weights, because this CPU's kernels overflowed with 8."""

    @property
    def file(self) -> str:
        """Its name in its folder."""
        return file_of(self.recipe)
