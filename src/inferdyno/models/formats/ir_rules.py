"""How each OpenVINO operator's output shape follows from its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from inferdyno.models.formats import propagation as rules
from inferdyno.models.formats.propagation import Rule
from inferdyno.models.graph import Array

_SAME = """
    Abs BatchNormInference Clamp Cos CumSum Elu Erf Exp FakeQuantize Gelu GroupNormalization
    HSigmoid HSwish HardSigmoid LRN Log LogSoftmax LogicalNot MVN Mish Negative NormalizeL2 PReLU
    ReLU Round ScatterElementsUpdate ScatterNDUpdate ScatterUpdate Sigmoid Sign Sin SoftMax SoftPlus
    Softmax Sqrt Swish Tanh ConvertLike ScaledDotProductAttention
"""
_BATCHED = """
    AdaptiveAvgPool AdaptiveMaxPool ConvolutionBackpropData DepthToSpace
    GroupConvolutionBackpropData Interpolate ShuffleChannels SpaceToDepth TopK
"""
_PLAIN: dict[str, Rule] = {
    **dict.fromkeys(_SAME.split(), rules.same),
    **dict.fromkeys(_BATCHED.split(), rules.same_batch),
    **dict.fromkeys(("Split", "VariadicSplit"), rules.same_but_axis),
    "ShapeOf": rules.shape_of,
    "Transpose": rules.transpose,
    "Unsqueeze": rules.unsqueeze,
    "Squeeze": rules.squeeze,
    "Broadcast": rules.broadcast,
    "Range": rules.arange,
    "Slice": rules.slice_axes,
    "Tile": rules.tile,
    "GatherElements": rules.same_as_indices,
    "GridSample": rules.grid_sample,
}


def _divide(a: Array, b: Array) -> Array:
    return a // b if a.dtype.kind in "iu" else a / b


_FUNCTIONS: dict[str, Any] = {
    "Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply, "Divide": _divide,
    "Maximum": np.maximum, "Minimum": np.minimum, "FloorMod": np.mod, "Mod": np.fmod,
    "Floor": np.floor, "Ceiling": np.ceil, "Equal": np.equal, "NotEqual": np.not_equal,
    "Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater,
    "GreaterEqual": np.greater_equal, "Select": np.where, "Identity": np.asarray, "Power": None,
    "SquaredDifference": None, "LogicalAnd": None, "LogicalOr": None, "BitwiseAnd": None,
    "BitwiseOr": None,
}  # fmt: skip
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def rule_for(op: str, data: Mapping[str, str]) -> tuple[Rule | None, dict[str, Any]]:
    """The rule and its options, from the layer's type and its `data` attributes."""
    if op in _FUNCTIONS:
        return rules.elementwise, {"function": _FUNCTIONS[op]}
    if op.startswith("Reduce"):
        function = np.prod if op == "ReduceProd" else None
        return rules.reduce, {"keep": flag(data, "keep_dims"), "function": function}
    match op:
        case "Convert":
            kind = float if "f" in data["destination_type"] else np.int64
            return rules.elementwise, {"function": lambda values: values.astype(kind)}
        case "Reshape":
            return rules.reshape, {"zero_copies": flag(data, "special_zero")}
        case "Concat":
            return rules.concat, {"axis": int(data["axis"])}
        case "Gather":
            return rules.gather, {"batch": int(data.get("batch_dims", "0"))}
        case "MatMul":
            return rules.matmul, {f"flip_{x}": flag(data, f"transpose_{x}") for x in "ab"}
        case "Pad":
            return rules.pad, {"paired": False}
        case "StridedSlice":
            masks = [sum(bit << i for i, bit in enumerate(_list(data, key))) for key in _MASKS]
            return rules.strided_slice, {"masks": masks}
        case "Convolution" | "GroupConvolution" | "MaxPool" | "AvgPool":
            return rules.window, _window(data)
    return _PLAIN.get(op), {}


def flag(data: Mapping[str, str], key: str) -> bool:
    return data.get(key, "").lower() in ("true", "1")


def _list(data: Mapping[str, str], key: str) -> list[int]:
    return [int(part) for part in data.get(key, "").split(",") if part.strip()]


def _window(data: Mapping[str, str]) -> dict[str, Any]:
    strides, mode = _list(data, "strides"), data.get("auto_pad", "explicit")
    pads = [a + b for a, b in zip(_list(data, "pads_begin"), _list(data, "pads_end"), strict=False)]
    return {
        "channels_last": False,
        "strides": strides,
        "padding": None if "same" in mode else [0] * len(strides) if mode == "valid" else pads,
        "kernel": _list(data, "kernel"),
        "dilations": _list(data, "dilations"),
        "ceil": data.get("rounding_type", "floor") != "floor",
    }
