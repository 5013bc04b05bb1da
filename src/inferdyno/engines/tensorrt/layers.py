"""TensorRT's layers, as its engine inspector lists them and its profiler times them."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from typing import Any, Callable, Mapping

from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.engines.tensors import filter_macs, matrix_macs
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_MARK = "[ONNX Layer: "
# A type is named alone ("Half") or within a format ("Channel major FP16 format where ...").
_PRECISIONS = {
    "fp32": "fp32", "float": "fp32", "fp16": "fp16", "half": "fp16", "bf16": "bf16",
    "bfloat16": "bf16", "int8": "int8",
}  # fmt: skip
_NO_ARITHMETIC = ("reformat", "noop", "shuffle", "shape_call", "signal", "wait")


def listener(report: Callable[[str, float], None]) -> Any:
    """A context's profiler, which reports each layer's name and milliseconds. Keep it alive."""
    import tensorrt as trt

    class Listener(trt.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            report(layer_name, ms)

    return Listener()


class LayerProfiler:
    """`call` runs `context` once, and `inspect` gives the inspector's JSON."""

    def __init__(
        self, context: Any, call: Callable[[], object], inspect: Callable[[], str], device: str
    ) -> None:
        self._call, self._inspect, self._device = call, inspect, device
        self._calls: list[list[tuple[str, float]]] = [[]]
        calls = self._calls
        context.profiler = self._listener = listener(lambda *layer: calls[-1].append(layer))

    def run(self, _: None) -> object:
        return self._call()

    def read(self) -> None:
        self._calls.append([])

    def finish(self) -> Recording:
        inspected, calls = self._inspect(), self._calls[:-1]
        layers = {layer["Name"]: layer for layer in json.loads(inspected, strict=False)["Layers"]}
        kernels = {kernel.name: kernel for kernel in read_kernels(inspected, {}, self._device)}
        counts = Counter(name for name, _ in calls[-1])
        # Some versions time a fused region under a name that the inspector does not list.
        for name in counts:
            kernels.setdefault(name, Kernel(name, "", self._device))
        steps = [
            _step(kernel, layers.get(name, {}), counts[name]) for name, kernel in kernels.items()
        ]
        rows = []
        for call in calls:
            times = dict.fromkeys(kernels, 0.0)
            for name, ms in call:
                if name in times:
                    times[name] += ms * 1e6
            rows.append(list(times.values()))
        return Recording(steps, rows, (".json", inspected.encode()))


def _onnx_nodes(layer: dict[str, Any], name: str) -> tuple[str, ...]:
    """From 8.6 the metadata lists them, and a name may hold brackets. Before, the name does."""
    items = layer.get("Metadata", "").split(_MARK)[1:]
    listed = tuple(item.rstrip("\x1e\x1f ")[:-1] for item in items)
    if listed or name.startswith("Reformatting CopyNode"):
        return listed
    return tuple(filter(None, re.split(r" \+ | \|\| |PWN\(|, |\)", name)))


def _step(kernel: Kernel, layer: dict[str, Any], count: int) -> Step:
    inputs, outputs = layer.get("Inputs", ()), layer.get("Outputs", ())
    reads, writes = (tuple(t["Name"] for t in side if "Name" in t) for side in (inputs, outputs))
    nodes = _onnx_nodes(layer, kernel.name)
    shapes = shapes_text((_type(t), t.get("Dimensions", ())) for t in (*inputs, *outputs))
    return Step(kernel, shapes, count, nodes, reads=reads, writes=writes, added=not nodes)


def _type(tensor: dict[str, Any]) -> str:
    text = tensor.get("Datatype") or tensor.get("Format/Datatype", "")
    found = re.search(r"\b(FP\d+|BF16|BFloat16|U?Int\d+|Float|Half|Bool)\b", text, re.IGNORECASE)
    return found[1].lower() if found else "?"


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
    weights, filters = layer.get("Weights", {}).get("Count", 0), layer.get("OutMaps")
    if not weights and ("conv" in op or op == "correlation") and len(outputs[0]) > 1:
        # From 11, the weights are among the constants, beside the smaller biases and scales.
        sizes = (math.prod(each.get("Dimensions", [0])) for each in layer.get("Constants", ()))
        weights, filters = max(sizes, default=0), outputs[0][1]
    if weights and filters:
        if "deconv" in op:
            return filter_macs(inputs[0], [weights], inputs[0][1])
        return filter_macs(outputs[0], [weights], filters)
    if "gemm" in op or "matrixmultiply" in op:
        return matrix_macs(inputs[0], outputs[0])
    return 0
