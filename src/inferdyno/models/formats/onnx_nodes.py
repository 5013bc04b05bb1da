"""Small questions about the parts of an ONNX graph."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import helper

from inferdyno.models.graph import Shape

LAYOUT_OPS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
    | {"Slice", "Split"}
)
"""Operators whose outputs hold values of their first input, unchanged."""


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """The value of one attribute."""
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The branches or the body of a control-flow node."""
    return [each.g for each in node.attribute if each.HasField("g")]


def declared_shape(declared: onnx.TypeProto) -> Shape | None:
    """The shape of a tensor type, if all of it is fixed."""
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims)
    return shape if min(shape, default=0) >= 0 else None


def constant_tensor(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """What a Constant node holds, if it is stored as a tensor."""
    return attribute(node, "value") if node.op_type == "Constant" else None
