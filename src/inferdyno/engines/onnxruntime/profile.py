"""Reads the kernels of one call from an ONNX Runtime profile."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from typing import Any

from inferdyno.engines import settings
from inferdyno.engines.onnxruntime.session import CPU, CUDA, ROUTES
from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs, product_macs
from inferdyno.spec.target import Kernel, Target

SUFFIX = "_kernel_time"
_PRECISIONS = {
    "float": "fp32",
    "double": "fp64",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int8": "int8",
    "uint8": "int8",
}
_NO_ARITHMETIC = frozenset((
    "Cast", "DequantizeLinear", "DynamicQuantizeLinear", "Flatten", "Identity", "If", "Loop",
    "MemcpyFromHost", "MemcpyToHost", "QuantizeLinear", "ReorderInput", "ReorderOutput", "Reshape",
    "Scan", "Shape", "Squeeze", "Unsqueeze",
))  # fmt: skip
# These take floats, and quantize them inside.
_DYNAMIC_INT8 = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger", "QLinearConv")
_PRODUCTS = (
    "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul",
    "MatMulNBits",
)  # fmt: skip
_TRANSPOSING_PRODUCTS = ("Gemm", "FusedGemm", "QGemm", "FusedMatMul")


def read_kernels(path: str, target: Target) -> list[Kernel]:
    """The kernels in a profile of one call, in the order in which they started."""
    with open(path, encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    nodes = [e for e in events if e.get("cat") == "Node" and e["name"].endswith(SUFFIX)]
    kernels = [kernel_of(event, target) for event in sorted(nodes, key=lambda event: event["ts"])]
    if any(is_subgraph(event["args"]) for event in nodes):
        # A subgraph hides its precision and its work, and the remainder would pass for the whole.
        return [replace(kernel, precision=None, macs=0) for kernel in kernels]
    return kernels


def is_subgraph(details: dict[str, Any]) -> bool:
    """Whether an event with these arguments is of many nodes that a provider compiled."""
    if details["provider"] == ROUTES["dml"].provider:
        return bool(details["op_name"].startswith("DmlFusedNode"))
    return details["provider"] not in (CPU, CUDA)


def kernel_of(event: dict[str, Any], target: Target) -> Kernel:
    """From one of the profile's events."""
    details = event["args"]
    op = details["op_name"]
    # Each tensor is one {type: shape} pair.
    inputs = [pair for tensor in details.get("input_type_shape", ()) for pair in tensor.items()]
    outputs = [pair for tensor in details.get("output_type_shape", ()) for pair in tensor.items()]
    kind, index = settings.split_device(target, ROUTES)
    provider = details["provider"]
    device = {CPU: "cpu", CUDA: settings.device_name("cuda", index)}.get(provider, target.device)
    if provider == ROUTES[kind].provider:
        device = target.device
    return Kernel(
        name=event["name"][: -len(SUFFIX)],
        op=op,
        device=device,
        precision=_precision(op, [dtype for dtype, _ in inputs]),
        macs=_macs(op, [shape for _, shape in inputs], outputs[0][1]) if outputs else 0,
        duration_ns=int(event["dur"]) * 1000,
    )


def _precision(op: str, dtypes: list[str]) -> str | None:
    if op in _NO_ARITHMETIC:
        return None
    if op in _DYNAMIC_INT8:
        return "int8"
    return next((_PRECISIONS[dtype] for dtype in dtypes if dtype in _PRECISIONS), None)


def _macs(op: str, inputs: list[list[int]], output: list[int]) -> int:
    if not inputs or not inputs[0]:
        return 0
    first = inputs[0]
    if op in _PRODUCTS:
        return product_macs(output, first[-1])
    if op in _TRANSPOSING_PRODUCTS:
        return matrix_macs(first, output)
    # Scales, zero points and biases lie between the operands, and have lower ranks.
    weights = next((shape for shape in inputs[1:] if len(shape) == len(first)), None)
    if op in _CONVOLUTIONS and weights:
        return filter_macs(output, weights, weights[0])
    if op == "ConvTranspose" and weights:
        return filter_macs(first, weights, weights[0])
    if op in ("Attention", "QAttention", "MultiHeadAttention") and len(inputs) > 2:
        if len(inputs[1]) == 2:
            projections = filter_macs(first, inputs[1], first[-1])
            return projections + 2 * math.prod(output) * first[-2]
        if len(inputs[1]) == len(inputs[2]) == len(first):
            return attention_macs(first, inputs[1], inputs[2])
    return 0
