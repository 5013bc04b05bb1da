"""Puts back together the layers that exporters spell out as several nodes.

A PyTorch user would call `linear`, `layer_norm`, `gelu` or `silu`; timing their pieces would
blame PyTorch for the file's opset.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from inferdyno.convert.torch_ops.rules import Node

# A pattern is (operator, *operands); a string binds a tensor, and a number needs that constant.
_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTRED, 2.0)), "epsilon"))
_LAYER_NORM = ("Add", ("Mul", ("Div", _CENTRED, _DEVIATION), "scale"), "bias")
_ERF = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_ACTIVATIONS = (
    ("Gelu", ("Mul", ("Mul", "x", _ERF), 0.5)),
    ("Gelu", ("Mul", ("Mul", "x", 0.5), _ERF)),
    ("Gelu", ("Mul", "x", ("Mul", _ERF, 0.5))),
    ("Swish", ("Mul", "x", ("Sigmoid", "x"))),
)
_LINEAR = ("Add", ("MatMul", "x", "weight"), "bias")


@dataclass(frozen=True)
class _Match:
    tensors: dict[str, str]
    nodes: tuple[Node, ...] = ()


def fuse(nodes: list[Node], values: dict[str, Any]) -> list[Node]:
    """Replace the last node of each pattern; its other nodes stay for whoever else reads them.

    `values` has a real tensor for each constant and a meta tensor for the rest; it gains the
    constants that the new nodes read.
    """
    makers = {node.outputs[0]: node for node in nodes}
    return [_fused(node, makers, values) or node for node in nodes]


def _fused(node: Node, makers: dict[str, Node], values: dict[str, Any]) -> Node | None:
    def find(pattern: Any) -> _Match | None:
        return _match(pattern, node.outputs[0], _Match({}), makers, values)

    def merged(found: _Match, op: str, *operands: str, **attributes: Any) -> Node:
        names = tuple(dict.fromkeys(name for part in found.nodes for name in part.names))
        inputs = (found.tensors["x"], *operands)
        return replace(node, names=names, op=op, inputs=inputs, attributes=attributes)

    for op, pattern in _ACTIVATIONS:
        if found := find(pattern):
            return merged(found, op)
    if found := find(_LAYER_NORM):
        epsilon = _scalar(values[found.tensors["epsilon"]])
        means = [part for part in found.nodes if part.op == "ReduceMean"]
        if epsilon is not None and all(_over_last_axis(mean, values) for mean in means):
            operands = found.tensors["scale"], found.tensors["bias"]
            return merged(found, "LayerNormalization", *operands, epsilon=epsilon)
    if found := find(_LINEAR):
        weight, bias = values[found.tensors["weight"]], values[found.tensors["bias"]]
        if not weight.is_meta and weight.dim() == 2 and bias.shape == weight.shape[1:]:
            transposed = found.tensors["weight"] + "\0transposed"
            values[transposed] = weight.t().contiguous()
            return merged(found, "Gemm", transposed, found.tensors["bias"], transB=1)
    return None


def _match(
    pattern: Any, tensor: str, so_far: _Match, makers: dict[str, Node], values: dict[str, Any]
) -> _Match | None:
    if isinstance(pattern, str):
        agrees = so_far.tensors.get(pattern, tensor) == tensor
        return replace(so_far, tensors={**so_far.tensors, pattern: tensor}) if agrees else None
    if isinstance(pattern, float):
        value = _scalar(values[tensor])
        return so_far if value is not None and math.isclose(value, pattern, rel_tol=1e-6) else None
    node = makers.get(tensor)
    if node is None or node.op != pattern[0]:
        return None
    for inputs in (node.inputs, node.inputs[::-1]) if node.op in ("Add", "Mul") else (node.inputs,):
        found: _Match | None = so_far
        for operand, name in zip(pattern[1:], inputs):
            found = found and _match(operand, name, found, makers, values)
        if found:
            return replace(found, nodes=(*found.nodes, node))
    return None


def _scalar(value: Any) -> float | None:
    return None if value.is_meta or value.dim() else float(value)


def _over_last_axis(mean: Node, values: dict[str, Any]) -> bool:
    axes = values[mean.inputs[1]].tolist() if any(mean.inputs[1:]) else mean.get("axes")
    return bool(mean.get("keepdims", 1)) and axes in ([-1], [values[mean.inputs[0]].dim() - 1])
