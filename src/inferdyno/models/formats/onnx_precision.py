"""The precision in which an ONNX file asks for most of its arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx
from onnx import TensorProto

from inferdyno.models.formats.onnx_nodes import (
    LAYOUT_OPS,
    PRODUCTS,
    attribute,
    constant_tensor,
    operands,
    subgraphs,
)
from inferdyno.models.formats.onnx_trace import trace
from inferdyno.models.graph import Input, commonest_precision

_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "fp32",
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
}
_INTEGER_OPS = ("QLinear", "QGemm", "QAttention", "ConvInteger", "MatMulInteger")
_DYNAMIC_OPS = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_NO_ARITHMETIC = LAYOUT_OPS | {"Cast", "Constant", "QuantizeLinear", "DequantizeLinear", "Shape"}
# Only to weigh one operator against another, so any size that most graphs accept will do.
_TRIAL_SIZE = 128


def precision_of(model: onnx.ModelProto, inputs: Sequence[Input]) -> str:
    """By multiply-accumulates where they can be counted, and otherwise by operators."""
    nodes = list(_label(model.graph, {}, set()))
    products = [(node, precision) for node, precision in nodes if node.op_type in PRODUCTS]
    if len({precision for _, precision in products}) > 1:
        shapes = {
            port.name: tuple(
                dim if isinstance(dim, int) else _TRIAL_SIZE if axis else 1
                for axis, dim in enumerate(port.dims)
            )
            for port in inputs
            if port.dims is not None
        }
        if (traced := trace(model, shapes, {})).macs:
            return commonest_precision(
                (precision, traced.macs_by_output.get(node.output[0]) or 0)
                for node, precision in products
            )
    return commonest_precision((precision, 1) for _, precision in products or nodes)


def _label(
    graph: onnx.GraphProto, floats: dict[str, str], dequantized: set[str]
) -> Iterator[tuple[onnx.NodeProto, str]]:
    """Each node that computes, with its precision. Fills in the two collections of tensors."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    floats.update((name, _FLOATS[kind]) for name, kind in types.items() if kind in _FLOATS)
    for node in graph.node:
        op = node.op_type
        for inner in subgraphs(node):
            yield from _label(inner, floats, dequantized)
        precision = _float_type(node, floats)
        if precision:
            floats.update(dict.fromkeys(node.output, precision))
        factors = operands(node)
        if op == "DequantizeLinear" or (op in LAYOUT_OPS and dequantized.intersection(factors[:1])):
            dequantized.update(node.output)
        elif op in _NO_ARITHMETIC:
            continue
        elif op.startswith(_INTEGER_OPS + _DYNAMIC_OPS) or (factors and dequantized >= {*factors}):
            yield node, "int8"
        elif precision:
            yield node, precision


def _float_type(node: onnx.NodeProto, floats: dict[str, str]) -> str | None:
    if node.op_type == "Cast":
        return _FLOATS.get(attribute(node, "to"))
    if (constant := constant_tensor(node)) is not None:
        return _FLOATS.get(constant.data_type)
    if node.op_type in ("Shape", "Size"):
        return None
    names = node.input[1:] if node.op_type == "CastLike" else node.input
    return next((floats[name] for name in names if name in floats), None)
