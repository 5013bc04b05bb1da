"""OpenVINO's performance counters, with the source layers that its runtime model names."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import Any, Callable, NamedTuple

from inferdyno.engines.openvino.graph import runtime_nodes
from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_MICROSECOND = timedelta(microseconds=1)
_FEWEST_CALLS, _WORST_ERROR = 24, 0.25
_WARM_UP_CALLS = 2


class RunningMeans:
    """Each call's times, from counters that are means over every call so far, warm-ups included.

    They come in whole microseconds, so the nth call's time may be out by n of them, either way.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._means: list[int] = []

    def take(self, means: list[int]) -> list[int]:
        """Give it the counters after every call."""
        earlier, self._means = self._means or means, means
        self._calls += 1
        return [self._calls * now - (self._calls - 1) * then for now, then in zip(means, earlier)]

    def is_coarse(self) -> bool:
        """Whether that error now matters to the kernels in which the time goes."""
        typical = sum(mean**2 for mean in self._means) / max(sum(self._means), 1)
        return self._calls >= max(_FEWEST_CALLS, _WORST_ERROR * typical)


class Counted(NamedTuple):
    """A model that was compiled with PERF_COUNT, with its inputs bound."""

    run: Callable[[], object]
    request: Any
    compiled: Any


class CounterProfiler:
    """Counters go by place, as the names that OpenVINO makes up differ with each compilation."""

    def __init__(self, load: Callable[[], Counted], device: str, scratch: str) -> None:
        self._load, self._device, self._scratch = load, device, scratch
        self._model = load()
        self._means = None if device == "npu" else RunningMeans()
        self._readings: list[list[int]] = []

    def run(self, _: None) -> object:
        return self._model.run()

    def read(self) -> None:
        self._readings.append(self._last_call())

    def refresh(self) -> None:
        """Only compiling the model again resets its counters."""
        if self._means is None or not self._means.is_coarse():
            return
        kinds = [counter.node_type for counter in self._model.request.profiling_info]
        del self._model
        self._model, self._means = self._load(), RunningMeans()
        for _ in range(_WARM_UP_CALLS):
            self._model.run()
            self._last_call()
        if kinds != [counter.node_type for counter in self._model.request.profiling_info]:
            raise RuntimeError("OpenVINO compiled the same model into different kernels.")

    def _last_call(self) -> list[int]:
        times = [each.real_time // _MICROSECOND for each in self._model.request.profiling_info]
        return self._means.take(times) if self._means else times

    def finish(self) -> Recording:
        import openvino

        counters = self._model.request.profiling_info
        places = {counter.node_name: place for place, counter in enumerate(counters)}
        ran = {name for name, place in places.items() if any(us[place] for us in self._readings)}
        try:
            model = self._model.compiled.get_runtime_model()
        except RuntimeError:  # The NPU's compiled graph is opaque.
            graph = None
            steps = [
                Step(Kernel(each.node_name, each.node_type, self._device), nodes=(each.node_name,))
                for each in counters
                if each.node_name in ran
            ]
        else:
            steps = [_step(*pair, ran) for pair in runtime_nodes(model, self._device)]
            path = Path(self._scratch, "graph.xml")
            openvino.serialize(model, str(path))
            graph = (".xml", path.read_bytes())
        rows = [
            [1000 * us[places[step.kernel.name]] if step.count else 0 for step in steps]
            for us in self._readings
        ]
        return Recording(steps, rows, graph)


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
