"""The operators, their sizes, and their exact costs. Nothing here builds a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from inferdyno.models.graph import Shape, format_shape

_VALUE_BYTES = 4


@dataclass(frozen=True)
class Layout:
    """The tensors and the arithmetic of one case."""

    inputs: tuple[Shape, ...]
    weights: tuple[Shape, ...]
    output: Shape
    flops: int
    detail: str = ""
    """What its name needs besides the first input's shape."""
    scratch: int = 0
    """Values that a plain implementation holds between its steps."""


@dataclass(frozen=True)
class Operator:
    """A kind of case. `layout` takes the keys by name, and raises ValueError for a misfit."""

    group: str
    keys: tuple[str, ...]
    layout: Callable[..., Layout]
    defaults: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class OperatorCase:
    """One operator at one shape."""

    operator: str
    config: dict[str, Any]
    """`name`, which is the operator, and then its sizes."""
    name: str
    flops: int
    bytes_moved: int
    """Its inputs, weights and outputs at fp32, each counted once."""
    layout: Layout = field(repr=False)


def _slid(size: int, kernel_size: int, stride: int) -> int:
    if kernel_size > size:
        raise ValueError("'kernel_size' is larger than 'height' or 'width'")
    return (size - kernel_size) // stride + 1


def _conv(
    batch: int,
    channels_in: int,
    channels_out: int,
    kernel_size: int,
    height: int,
    width: int,
    stride: int,
    padding: int,
    groups: int,
) -> Layout:
    if channels_in % groups or channels_out % groups:
        raise ValueError("'groups' must divide 'channels_in' and 'channels_out'")
    sizes = (_slid(size + 2 * padding, kernel_size, stride) for size in (height, width))
    output = (batch, channels_out, *sizes)
    weight = (channels_out, channels_in // groups, kernel_size, kernel_size)
    details = [
        f"to {channels_out} k{kernel_size}",
        f"s{stride}" if stride != 1 else "",
        f"p{padding}" if padding != kernel_size // 2 else "",
        "" if groups == 1 else "depthwise" if groups == channels_in else f"g{groups}",
    ]
    return Layout(
        ((batch, channels_in, height, width),),
        (weight, (channels_out,)),
        output,
        2 * math.prod(output) * math.prod(weight[1:]),
        " ".join(filter(None, details)),
    )


def _matmul(batch: int, m: int, n: int, k: int) -> Layout:
    return Layout(((batch, m, k),), ((k, n),), (batch, m, n), 2 * batch * m * n * k, f"@ {k}x{n}")


def _pool(
    batch: int, channels: int, height: int, width: int, kernel_size: int, stride: int
) -> Layout:
    output = (batch, channels, *(_slid(size, kernel_size, stride) for size in (height, width)))
    flops = math.prod(output) * kernel_size**2
    return Layout(
        ((batch, channels, height, width),), (), output, flops, f"k{kernel_size} s{stride}"
    )


def _same_shape(shape: Shape, flops_per_value: int, *weights: Shape) -> Layout:
    return Layout((shape,), weights, shape, flops_per_value * math.prod(shape))


def _activation(batch: int, size: int) -> Layout:
    return _same_shape((batch, size), 1)


def _batchnorm(batch: int, channels: int, height: int, width: int) -> Layout:
    return _same_shape((batch, channels, height, width), 2, *[(channels,)] * 4)


def _layernorm(batch: int, length: int, size: int) -> Layout:
    # Sum, subtract the mean, square, sum, divide, scale, shift.
    return _same_shape((batch, length, size), 7, (size,), (size,))


def _softmax(batch: int, length: int, size: int) -> Layout:
    # Maximum, subtract it, exponential, sum, divide.
    return _same_shape((batch, length, size), 5)


def _attention(batch: int, heads: int, length: int, head_size: int) -> Layout:
    shape, scores = (batch, heads, length, head_size), batch * heads * length**2
    # Two products, and then one scaling and a softmax for each score.
    return Layout((shape,) * 3, (), shape, scores * (4 * head_size + 6), scratch=2 * scores)


_IMAGE = ("batch", "channels", "height", "width")
_CONV_KEYS = (
    "batch", "channels_in", "channels_out", "kernel_size", "height", "width", "stride", "padding",
    "groups",
)  # fmt: skip
OPERATORS = {
    "conv2d": Operator("conv", _CONV_KEYS, _conv, {"stride": 1, "groups": 1}),
    "matmul": Operator("matmul", ("batch", "m", "n", "k"), _matmul),
    **dict.fromkeys(
        ("max_pool", "avg_pool"), Operator("pool", (*_IMAGE, "kernel_size", "stride"), _pool)
    ),
    **dict.fromkeys(
        ("relu", "gelu", "sigmoid", "tanh"), Operator("activation", ("batch", "size"), _activation)
    ),
    "batchnorm": Operator("batchnorm", _IMAGE, _batchnorm),
    "layernorm": Operator("layernorm", ("batch", "length", "size"), _layernorm),
    "softmax": Operator("softmax", ("batch", "length", "size"), _softmax),
    "attention": Operator("attention", ("batch", "heads", "length", "head_size"), _attention),
}
GROUPS = tuple(dict.fromkeys(operator.group for operator in OPERATORS.values()))


def make_case(operator: str, given: Mapping[str, int]) -> OperatorCase:
    """Fill in the defaults. Raises ValueError, naming the key, for sizes that do not fit."""
    kind = OPERATORS[operator]
    if unknown := [key for key in given if key not in kind.keys]:
        raise ValueError(
            f"{operator} has no key {unknown[0]!r}; its keys are {', '.join(kind.keys)}"
        )
    values = {"batch": 1, **kind.defaults, **given}
    if "height" in values:
        values.setdefault("width", values["height"])
    if "kernel_size" in values:
        values.setdefault("padding", values["kernel_size"] // 2)
    for key in kind.keys:
        if key not in values:
            raise ValueError(f"{operator} needs the key {key!r}")
        if values[key] < (least := 0 if key == "padding" else 1):
            raise ValueError(f"{key!r} is {values[key]}, and must be at least {least}")
    sizes = {key: values[key] for key in kind.keys}
    layout = kind.layout(**sizes)
    # Without it, a plain convolution's config equals the one in operator CSVs from other tools.
    if sizes.get("groups") == 1:
        del sizes["groups"]
    name = f"{operator} {format_shape(layout.inputs[0])} {layout.detail}".rstrip()
    moved = size_bytes(*layout.inputs, *layout.weights, layout.output)
    return OperatorCase(operator, {"name": operator, **sizes}, name, layout.flops, moved, layout)


def size_bytes(*shapes: Shape) -> int:
    """Of tensors at fp32."""
    return _VALUE_BYTES * sum(map(math.prod, shapes))


def ceiling_cases(cache_bytes: int) -> list[OperatorCase]:
    """A matrix product and a convolution for peak GFLOPS, and a ReLU for memory bandwidth.

    The ReLU moves at least four times `cache_bytes`, so that most of its data comes from memory.
    """
    row = 1 << 20
    rows = max(16, math.ceil(4 * cache_bytes / size_bytes((2, row))))
    return [
        make_case("matmul", {"m": 1536, "n": 1536, "k": 1536}),
        make_case(
            "conv2d", {"channels_in": 256, "channels_out": 256, "kernel_size": 3, "height": 56}
        ),
        make_case("relu", {"batch": rows, "size": row}),
    ]
