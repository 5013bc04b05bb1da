"""TensorRT under its layer profiler, with the ONNX nodes that its inspector lists for each."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, Callable

from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.engines.tensorrt.inspector import read_kernels
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_MARK = "[ONNX Layer: "


class LayerProfiler:
    """`call` runs `context` once, and `inspect` gives the inspector's JSON."""

    def __init__(
        self, context: Any, call: Callable[[], object], inspect: Callable[[], str], device: str
    ) -> None:
        import tensorrt as trt

        self._call, self._inspect, self._device = call, inspect, device
        calls: list[list[tuple[str, float]]] = [[]]

        class Listener(trt.IProfiler):  # type: ignore[misc]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                calls[-1].append((layer_name, ms))

        self._calls = calls
        context.profiler = self._listener = Listener()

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
