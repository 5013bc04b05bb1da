"""Questions about one node of an ONNX graph, such as its multiply-accumulates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx
from onnx import helper

from inferdyno.models.graph import (
    OTHER_CONVOLUTION,
    Convolution,
    Shape,
    attention_macs,
    einsum_macs,
)

LAYOUT_OPS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
    | {"Slice", "Split"}
)
"""Operators whose outputs hold values of their first input, unchanged."""
_PLAIN_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv", "FusedConv")
# Each rule raises KeyError for a shape that is not known.
_Rule = Callable[[onnx.NodeProto, Mapping[str, Shape]], int | None]


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """The value of one attribute."""
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The branches or the body of a control-flow node."""
    return [each.g for each in node.attribute if each.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and every branch and body in it, at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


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


def _conv(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    return math.prod(shapes[node.output[0]]) * math.prod(shapes[operands(node)[1]][1:])


def _conv_transpose(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    return math.prod(shapes[node.input[0]]) * math.prod(shapes[node.input[1]][1:])


def _matmul(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    inner = shapes[node.input[0]][-2 if attribute(node, "transA") else -1]
    return math.prod(shapes[node.output[0]]) * inner


def _einsum(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int | None:
    return einsum_macs(attribute(node, "equation").decode(), [shapes[name] for name in node.input])


def _recurrent(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    x, weights, recurrence = (shapes[name] for name in node.input[:3])
    return math.prod(x[:2]) * (math.prod(weights) + math.prod(recurrence))


def _attention(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int | None:
    if node.domain not in ("", "ai.onnx"):
        return _projected_attention(node, shapes)
    query, key = shapes[node.input[0]], shapes[node.input[1]]
    past = shapes[node.input[4]][-2] if len(node.input) > 4 and node.input[4] else 0
    return attention_macs(query, key[-2] + past, shapes[node.output[0]])


def _projected_attention(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int | None:
    """ONNX Runtime's fused form, which also projects the queries, keys and values."""
    if len(node.output) > 1 or attribute(node, "qkv_hidden_sizes"):
        return None
    x, output = shapes[node.input[0]], shapes[node.output[0]]
    return math.prod(x) * shapes[node.input[1]][1] + attention_macs(output, x[1], output)


PRODUCTS: dict[str, _Rule] = {
    **dict.fromkeys((*_PLAIN_CONVOLUTIONS, "DeformConv"), _conv),
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits"), _matmul),
    **dict.fromkeys(("Gemm", "QGemm", "FusedGemm", "FusedMatMul"), _matmul),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _matmul),
    "Einsum": _einsum,
    **dict.fromkeys(("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"), _recurrent),
    **dict.fromkeys(("Attention", "QAttention"), _attention),
}


def operands(node: onnx.NodeProto) -> list[str]:
    """The two factors of a product. Quantized forms put a scale and a zero point between them."""
    spread = node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")
    return list(node.input[0:4:3] if spread else node.input[:2])


def convolution_of(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> Convolution:
    """The geometry of a node that is some kind of convolution."""
    if node.op_type not in _PLAIN_CONVOLUTIONS:
        return OTHER_CONVOLUTION
    x, weight, y = (shapes.get(name, ()) for name in (*operands(node), node.output[0]))
    strides, dilations = (attribute(node, name, [1]) for name in ("strides", "dilations"))
    return Convolution(x, weight, y, strides, dilations)


def macs_of(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int | None:
    """0 for an operator with no products, and None where a shape is not known."""
    if node.op_type not in PRODUCTS:
        return 0
    try:
        return PRODUCTS[node.op_type](node, shapes)
    except LookupError:
        return None
