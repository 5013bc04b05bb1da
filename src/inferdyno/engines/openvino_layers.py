"""OpenVINO's performance counters, with the source layers that its runtime model names."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import Any

from inferdyno.engines.openvino_graph import runtime_nodes
from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_MICROSECOND = timedelta(microseconds=1)


class CounterProfiler:
    """`request` and `compiled` are those of `loaded`, which was compiled with PERF_COUNT."""

    def __init__(self, loaded: Any, request: Any, compiled: Any, inputs: Any, scratch: str) -> None:
        self._loaded, self._request, self._compiled = loaded, request, compiled
        self._inputs, self._scratch = inputs, scratch
        self._readings: list[dict[str, int]] = []

    def run(self, _: None) -> object:
        return self._loaded.run(self._inputs)

    def read(self) -> None:
        counters = self._request.profiling_info
        self._readings.append({c.node_name: c.real_time // _MICROSECOND for c in counters})

    def finish(self) -> Recording:
        import openvino

        device = self._loaded.actual.device
        ran = {name for reading in self._readings for name, us in reading.items() if us}
        try:
            model = self._compiled.get_runtime_model()
        except RuntimeError:  # The NPU's compiled graph is opaque.
            graph = None
            steps = [
                Step(Kernel(c.node_name, c.node_type, device), nodes=(c.node_name,))
                for c in self._request.profiling_info
                if c.node_name in ran
            ]
        else:
            steps = [_step(node, kernel, ran) for node, kernel in runtime_nodes(model, device)]
            path = Path(self._scratch, "graph.xml")
            openvino.serialize(model, str(path))
            graph = (".xml", path.read_bytes())
        rows = [[1000 * us.get(step.kernel.name, 0) for step in steps] for us in self._readings]
        return Recording(steps, rows if device == "npu" else _from_running_means(rows), graph)


def _from_running_means(means: list[list[int]]) -> list[list[int]]:
    """The CPU's and GPU's counters are means over every call so far, warm-ups included.

    They come in whole microseconds, so the nth call's time may be out by n of them, either way.
    """
    before = [[0] * len(means[0]), *means]
    return [
        [(calls + 1) * now - calls * earlier for now, earlier in zip(row, before[calls])]
        for calls, row in enumerate(means)
    ]


def _step(node: Any, kernel: Kernel, ran: set[str]) -> Step:
    facts = node.get_rt_info()
    listed = facts["originalLayersNames"].astype(str) if "originalLayersNames" in facts else ""
    # The last layer goes by the name of the model's output, so any of these may be a tensor's.
    names = tuple(filter(None, listed.split(",")))
    added = kernel.op.lower() == "reorder" and set(names) <= {kernel.name}
    return Step(
        kernel,
        shapes_text(map(_tensor, (*node.input_values(), *node.outputs()))),
        count=int(kernel.name in ran),
        nodes=names,
        tensors=names,
        reads=tuple(value.get_node().get_name() for value in node.input_values()),
        writes=(node.get_name(),),
        added=added,
    )


def _tensor(value: Any) -> tuple[str, list[str]]:
    shape = value.get_partial_shape()
    dims = [str(size) for size in shape] if shape.rank.is_static else ["..."]
    return value.get_element_type().get_type_name(), dims
