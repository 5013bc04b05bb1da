"""Which layers add a target's error: what a run records, and what a result tells of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from inferdyno.spec.target import Notice


@dataclass(frozen=True)
class LayerError:
    """The source nodes from one tensor that the target keeps to the next. Errors are relative L2.

    A figure is None where NaN or infinity stands in its way.
    """

    nodes: tuple[str, ...]
    error: float | None
    """Of the layer's own result against the reference's, with all that it inherits."""
    added: float | None
    """How far the model's outputs move when this layer is the target's and not the reference's."""
    name: str = ""
    """The node with the most work."""


@dataclass(frozen=True)
class Traced:
    """A case's tensors were set against the reference's, or could not be."""

    case: int
    status: Literal["ok", "failed", "unsupported"] = "ok"
    reason: str | None = None
    layers: tuple[LayerError, ...] = ()
    """In the source's order, and pooled over the samples. None follows one that gives NaN."""
    samples: int = 0
    output_error: float | None = None
    tap_error: float | None = None
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Errors:
    """One result against its reference. `result` is an index into the results."""

    result: int
    name: str
    status: Literal["ok", "failed", "unsupported"] = "ok"
    reason: str | None = None
    layers: tuple[LayerError, ...] = ()
    """The largest `added` first, and before that a layer that gives NaN or infinity."""
    samples: int = 0
    made_up_inputs: bool = False
    output_error: float | None = None
    """Of all the layers together, on these samples."""
    tap_error: float | None = None
    """How far exposing its tensors moved the target's own outputs."""
    warnings: tuple[Notice, ...] = ()
