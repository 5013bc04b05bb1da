"""What a model file says about itself, in the same terms for every format."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from inferdyno.models.flow import Flow
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Port

if TYPE_CHECKING:
    import numpy as np

Shape: TypeAlias = tuple[int, ...]
Dim: TypeAlias = int | str | None
"""A fixed size, the name of a free one, or None for a free one with no name."""
Array: TypeAlias = "np.ndarray[Any, Any]"


class MalformedError(Exception):
    """A reader found that a file is not a whole model of its format."""


@dataclass(frozen=True)
class Input:
    """An input as the file declares it. `dims` is None where not even the rank is given."""

    name: str
    dims: tuple[Dim, ...] | None
    dtype: str
    scale: float | None = None
    zero_point: int = 0
    plain: str | None = None
    """`int`, `float` or `bool` for an argument that is no tensor. Its value is never made up."""

    @property
    def is_integer(self) -> bool:
        """Whether it holds whole numbers, rather than quantized real ones."""
        return self.dtype.startswith(("int", "uint")) and self.scale is None


@dataclass(frozen=True)
class Convolution:
    """One layer, with its tensors' shapes channels first. A shape that is not known is empty."""

    input: Shape = ()
    weight: Shape = ()
    """Filters, channels in a group, and the filter's sizes."""
    output: Shape = ()
    strides: Sequence[int] = (1,)
    dilations: Sequence[int] = (1,)


OTHER_CONVOLUTION = Convolution()
"""One that these terms do not describe, such as a transposed or a deformable one."""


@dataclass(frozen=True)
class Trace:
    """What follows from concrete inputs."""

    macs: int | None = None
    """In convolutions and matrix products; None if any of them could not be counted."""
    fits: bool = True
    """False if the inputs are known to break the graph, as when they overrun a table."""
    output_shapes: Mapping[str, Shape] = field(default_factory=dict)
    macs_by_output: Mapping[str, int | None] = field(default_factory=dict, compare=False)
    """Each operator's part of `macs`, under its first output."""
    convolutions: Sequence[Convolution] | None = field(default=None, compare=False)
    """In order. None where the format's reader does not list them."""


Tracer: TypeAlias = Callable[[Mapping[str, Shape], Mapping[str, Array]], Trace]
"""Takes every input's shape, and the values of those small enough to decide other shapes."""

SMALL = 4096
"""The most values in a tensor that tracing reads or computes."""


@dataclass(frozen=True)
class Graph:
    """A model without its weights."""

    inputs: tuple[Input, ...]
    outputs: tuple[Port, ...]
    precision: str
    flow: Flow = Flow()
    trace: Tracer | None = None
    side_files: Mapping[Path, int] = field(default_factory=dict)
    """Files of weights, each with the fewest bytes that it must have."""
    denormal_weights: tuple[str, ...] = ()
    replaceable_weights: tuple[str, ...] = ()
    """Those that are also inputs, so that a caller could give others."""
    typed: bool = True
    """False where the file does not give its inputs' dtypes, so that those here are guesses."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """What a signature calls the inputs and outputs, by their tensors' names."""
    notices: tuple[Notice, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    """The keys and values that its exporter added."""

    def plain_name(self, tensor: str) -> str:
        """What the model's author called an input or an output, before converters added to it."""
        plain = tensor.removeprefix("serving_default_").removesuffix(":0")
        return self.aliases.get(tensor, plain)


def dtype_precision(dtype: str | None) -> str:
    """The precision of arithmetic on tensors of this type."""
    narrow = {"float16": "fp16", "bfloat16": "bf16", "int8": "int8", "uint8": "int8"}
    return narrow.get(dtype or "", "fp32")


def commonest_precision(work: Iterable[tuple[str, int]]) -> str:
    """The precision with the most work, from (precision, amount) pairs."""
    totals: Counter[str] = Counter()
    for precision, amount in work:
        totals[precision] += amount
    return totals.most_common(1)[0][0] if totals else "fp32"


def format_shape(dims: Iterable[Dim]) -> str:
    """A shape as `--shape` spells it."""
    sizes = (str(dim) if isinstance(dim, int) else f"<{dim or '?'}>" for dim in dims)
    return "x".join(sizes) or "a scalar"


def fixed_shape(dims: Iterable[int | None] | None) -> Shape | None:
    """The shape, if none of it is unknown."""
    sizes = list(dims) if dims is not None else [None]
    shape = tuple(size for size in sizes if size is not None)
    return shape if len(shape) == len(sizes) else None


def attention_macs(query: Shape, keys: int, output: Shape) -> int:
    """Both products of scaled dot-product attention over `keys` positions, with no masking."""
    return (math.prod(query) + math.prod(output)) * keys


def einsum_macs(equation: str, shapes: Sequence[Shape]) -> int | None:
    """None for three operands or more, whose cost depends on the order that an engine picks."""
    if len(shapes) != 2:
        return 0 if len(shapes) < 2 else None
    sizes: dict[str | int, int] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=False):
        before, _, after = term.partition("...")
        labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = max(sizes.get(label, 0), size)
    return math.prod(sizes.values())


def total_macs(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if any count is missing: a partial total would pass for a true one."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
