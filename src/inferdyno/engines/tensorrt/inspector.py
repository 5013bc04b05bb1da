"""Reads kernels from what TensorRT's engine inspector and profiler report."""

from __future__ import annotations

import json
import re
from typing import Any, Mapping

from inferdyno.engines.tensors import filter_macs, matrix_macs
from inferdyno.spec.target import Kernel

# A type is named alone ("Half") or within a format ("Channel major FP16 format where ...").
_PRECISIONS = {
    "fp32": "fp32",
    "float": "fp32",
    "fp16": "fp16",
    "half": "fp16",
    "bf16": "bf16",
    "bfloat16": "bf16",
    "int8": "int8",
}
_NO_ARITHMETIC = ("reformat", "noop", "shuffle", "shape_call", "signal", "wait")


def read_kernels(inspected: str, layer_ms: Mapping[str, float], device: str) -> list[Kernel]:
    """The layers in the inspector's JSON, which lists them in execution order."""
    kernels = []
    for layer in json.loads(inspected, strict=False)["Layers"]:
        op = layer.get("LayerType", "")
        if op.lower() == "constant":
            continue
        took_ms = layer_ms.get(layer["Name"])
        kernels.append(
            Kernel(
                name=layer["Name"],
                op=op,
                device=device,
                precision=None if op.lower() in _NO_ARITHMETIC else _precision(layer),
                macs=_macs(op.lower(), layer),
                duration_ns=None if took_ms is None else round(took_ms * 1e6),
            )
        )
    return kernels


def _precision(layer: dict[str, Any]) -> str | None:
    # The input's type decides: an int8 convolution may write floats.
    texts = [
        value
        for tensor in layer.get("Inputs", ())
        for key, value in tensor.items()
        if key.lower() in ("format/datatype", "datatype")
    ]
    texts.append(layer.get("Weights", {}).get("Type", ""))
    words = re.findall(r"\w+", " ".join(texts).lower())
    return next((_PRECISIONS[word] for word in words if word in _PRECISIONS), None)


def _macs(op: str, layer: dict[str, Any]) -> int:
    inputs, outputs = (
        [tensor.get("Dimensions", [-1]) for tensor in layer.get(side, ())]
        for side in ("Inputs", "Outputs")
    )
    if not inputs or not outputs or -1 in (*inputs[0], *outputs[0]):
        return 0
    weights = layer.get("Weights", {}).get("Count", 0)
    if weights and layer.get("OutMaps"):
        if "deconv" in op:
            return filter_macs(inputs[0], [weights], inputs[0][1])
        return filter_macs(outputs[0], [weights], layer["OutMaps"])
    if "gemm" in op or "matrixmultiply" in op:
        return matrix_macs(inputs[0], outputs[0])
    return 0
