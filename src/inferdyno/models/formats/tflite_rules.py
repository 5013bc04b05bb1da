"""How each TFLite operator's output shape follows from its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import tflite

from inferdyno.models.formats import propagation as rules
from inferdyno.models.formats.propagation import Rule

_SAME = """
    ABS COS CUMSUM DEQUANTIZE ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOGISTIC
    LOG_SOFTMAX NEG PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RSQRT SIN SOFTMAX SQRT SQUARE
    TANH
"""
_BATCHED = "DEPTH_TO_SPACE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH"
_PLAIN: dict[str, Rule] = {
    **dict.fromkeys(_SAME.split(), rules.same),
    **dict.fromkeys(_BATCHED.split(), rules.same_batch),
    "SHAPE": rules.shape_of,
    "RESHAPE": rules.reshape,
    "TRANSPOSE": rules.transpose,
    "EXPAND_DIMS": rules.unsqueeze,
    "BROADCAST_TO": rules.broadcast,
    "RANGE": rules.arange,
    "TILE": rules.tile,
    "SPLIT": lambda axis, x: rules.same_but_axis(x, axis),
    "SPLIT_V": lambda x, _, axis: rules.same_but_axis(x, axis),
    "EMBEDDING_LOOKUP": lambda indices, table: rules.gather(table, indices),
    "TRANSPOSE_CONV": lambda shape, *_: shape.numbers(),
}
_FUNCTIONS: dict[str, Any] = {
    "ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "FLOOR_DIV": np.floor_divide,
    "MAXIMUM": np.maximum, "MINIMUM": np.minimum,
    **dict.fromkeys(("DIV", "POW", "SQUARED_DIFFERENCE", "CAST")),
    **dict.fromkeys(("SELECT_V2", "EQUAL", "NOT_EQUAL")),
}  # fmt: skip


def rule_for(op: str, operator: Any) -> tuple[Rule | None, dict[str, Any]]:
    """The rule and its options, from the operator's name and its flatbuffer table."""
    if op in _FUNCTIONS:
        return rules.elementwise, {"function": _FUNCTIONS[op]}
    if op in ("PAD", "PADV2", "MIRROR_PAD"):
        return rules.pad, {"paired": True}
    if op in _PLAIN or operator.BuiltinOptions() is None:
        return _PLAIN.get(op), {}
    match op:
        case "CONV_2D":
            return rules.window, _window(_options(operator, "Conv2D"))
        case "DEPTHWISE_CONV_2D":
            return rules.window, _window(_options(operator, "DepthwiseConv2D"))
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            return rules.window, _window(_options(operator, "Pool2D"))
        case "FULLY_CONNECTED":
            return rules.dense, {"keep": _options(operator, "FullyConnected").KeepNumDims()}
        case "BATCH_MATMUL":
            options = _options(operator, "BatchMatMul")
            return rules.matmul, {"flip_a": options.AdjX(), "flip_b": options.AdjY()}
        case "CONCATENATION":
            return rules.concat, {"axis": _options(operator, "Concatenation").Axis()}
        case "PACK":
            return rules.stack, {"axis": _options(operator, "Pack").Axis()}
        case "GATHER":
            options = _options(operator, "Gather")
            return rules.gather, {"axis": options.Axis(), "batch": options.BatchDims()}
        case "SQUEEZE":
            options = _options(operator, "Squeeze")
            axes = [options.SqueezeDims(i) for i in range(options.SqueezeDimsLength())]
            return rules.squeeze, {"axes": axes}
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD":
            function = np.prod if op == "REDUCE_PROD" else None
            keep = _options(operator, "Reducer").KeepDims()
            return rules.reduce, {"keep": keep, "function": function}
        case "STRIDED_SLICE":
            options = _options(operator, "StridedSlice")
            kinds = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
            return rules.strided_slice, {"masks": [getattr(options, f"{k}Mask")() for k in kinds]}
    return None, {}


def _options(operator: Any, kind: str) -> Any:
    table, options = operator.BuiltinOptions(), getattr(tflite, f"{kind}Options")()
    options.Init(table.Bytes, table.Pos)
    return options


def _window(options: Any) -> dict[str, Any]:
    found = {
        "channels_last": True,
        "strides": (options.StrideH(), options.StrideW()),
        "padding": None if options.Padding() == tflite.Padding.SAME else (0, 0),
    }
    if isinstance(options, tflite.Pool2DOptions):
        return {**found, "kernel": (options.FilterHeight(), options.FilterWidth())}
    return {**found, "dilations": (options.DilationHFactor(), options.DilationWFactor())}
