"""Output shapes of ONNX Runtime's own operators, which quantizers and optimizers put in files."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
from onnx import helper

from inferdyno.models.formats.onnx_nodes import attribute
from inferdyno.models.graph import Shape

# The standard operator that gives the same shape, and which inputs it takes.
_TWINS = {
    "QLinearAdd": ("Add", slice(0, 4, 3)),
    "QLinearMul": ("Mul", slice(0, 4, 3)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "FusedGemm": ("Gemm", slice(2)),
    "FusedConv": ("Conv", slice(2)),
    "DynamicQuantizeMatMul": ("MatMul", slice(2)),
    "MatMulIntegerToFloat": ("MatMul", slice(2)),
}
_ELEMENTWISE = frozenset(
    {"QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QuantizeLinear", "DequantizeLinear"}
    | {"Gelu", "FastGelu", "BiasGelu", "QuickGelu", "RotaryEmbedding", "LayerNormalization"}
    | {"SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
)


def standard_twin(node: onnx.NodeProto) -> onnx.NodeProto | None:
    """A standard node with the same output shape. It may carry attributes that it lacks."""
    if node.op_type not in _TWINS or attribute(node, "channels_last"):
        return None
    op, taken = _TWINS[node.op_type]
    twin = helper.make_node(op, node.input[taken], node.output[:1])
    twin.attribute.extend(node.attribute)
    return twin


def contrib_shapes(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """For operators with no twin. Raises LookupError for an unknown operator or input shape."""
    op, x = node.op_type, shapes[node.input[0]]
    if op in _ELEMENTWISE:
        # The fourth output of a skip normalization is the sum before normalizing.
        return dict.fromkeys(node.output[0:4:3], x)
    if op == "MatMulNBits":
        return {node.output[0]: (*x[:-1], attribute(node, "N"))}
    if op == "FusedMatMul" and not any(attribute(node, f"transBatch{side}") for side in "AB"):
        y = shapes[node.input[1]]
        rows = x[-1 if attribute(node, "transA") else -2]
        columns = y[-2 if attribute(node, "transB") else -1]
        return {node.output[0]: (*max(x[:-2], y[:-2], key=len), rows, columns)}
    if op in ("Attention", "QAttention"):
        return {node.output[0]: (*x[:-1], shapes[node.input[1]][1] // 3)}
    if op == "EmbedLayerNormalization":
        embedded = (*x, shapes[node.input[2]][1])
        return dict(zip(node.output, (embedded, x[:1], embedded), strict=False))
    raise LookupError(op)
