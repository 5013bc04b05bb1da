"""What an ONNX Runtime trace says of one node: its device, shapes, precision and work."""

import math
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from inferdyno.features.profile.readers.text import LARGEST, PRECISIONS
from inferdyno.spec.profiles import KernelTime

_ADDED = ("MemcpyFromHost", "MemcpyToHost", "ReorderInput", "ReorderOutput")
_NO_ARITHMETIC = ("Cast", "Reshape", "Shape", "If", "Loop", "Scan")
_GENERATED = re.compile(r"_nchwc$|_token_\d+|^(?:TRTKernel|OpenVINO-EP|DmlFusedNode)|^\d{12,}")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger", "QLinearConv")
_PRODUCTS = (
    "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul",
    "MatMulNBits",
)  # fmt: skip
_Tensors = list[tuple[str, list[int]]]


@dataclass
class Node:
    """A node of the optimised graph."""

    name: str
    op: str
    device: str
    tensors: tuple[Any, Any]
    """Its last call's inputs and outputs, as the trace has them."""
    shapes_vary: bool = False


def device_of(provider: str) -> str:
    """Such as `cuda` for CUDAExecutionProvider. Early versions name no provider."""
    return provider.removesuffix("ExecutionProvider").lower() or "unknown"


def kernel_of(node: Node, ms: float, calls: float) -> KernelTime:
    """`ms` and `calls` are for one inference."""
    inputs, outputs = map(_tensors, node.tensors)
    added = node.op in _ADDED or node.name.startswith(("InsertedPrecisionFreeCast", "InsertedCast"))
    flops = 0 if node.shapes_vary else 2 * _macs(node.op, inputs, outputs) * calls
    known = (PRECISIONS[dtype] for dtype, _ in inputs if dtype in PRECISIONS)
    precision = "int8" if node.op.startswith("DynamicQuantize") else next(known, None)
    plain = added or node.op in _NO_ARITHMETIC or node.op.endswith("izeLinear")
    return KernelTime(
        node.name,
        op=node.op or None,
        device=node.device,
        ms=ms,
        nodes=() if added or _GENERATED.search(node.name) else (node.name,),
        count=max(1, round(calls)),
        shapes=" -> ".join(filter(None, map(_spelled, (inputs, outputs)))) or None,
        precision=None if plain else precision,
        flops=round(flops) if 0 < flops < min(LARGEST, 2**63) else None,
        added=added,
    )


def _tensors(listed: Any) -> _Tensors:
    """Early versions give none."""
    try:
        tensors = msgspec.convert(listed, list[dict[str, list[int]]])
    except msgspec.ValidationError:
        return []
    return [(dtype, shape[:16]) for tensor in tensors for dtype, shape in tensor.items()]


def _spelled(tensors: _Tensors) -> str:
    return ", ".join(f"{dtype}{shape}" for dtype, shape in tensors)


def _macs(op: str, inputs: _Tensors, outputs: _Tensors) -> float:
    """Of convolutions and matrix products. Packed weights are missing from a node's inputs."""
    if not (inputs and outputs and inputs[0][1] and outputs[0][1]):
        return 0
    first, output = inputs[0][1], outputs[0][1]
    if op in _PRODUCTS:
        return _size(output) * first[-1]
    if op in ("Gemm", "FusedGemm", "QGemm"):
        return _size(first) * output[-1]
    weights = next((shape for _, shape in inputs[1:] if len(shape) == len(first)), None)
    return _size(output) * _size(weights[1:]) if op in _CONVOLUTIONS and weights else 0


def _size(shape: list[int]) -> float:
    return math.prod(map(float, shape))
