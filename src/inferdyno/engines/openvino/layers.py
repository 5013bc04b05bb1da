"""The kernels that OpenVINO compiled, their counters, and the source layers that they name."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_MICROSECOND = timedelta(microseconds=1)
_FEWEST_CALLS, _WORST_ERROR = 24, 0.25
_WARM_UP_CALLS = 2
PRECISIONS = {"f32": "fp32", "bf16": "bf16", "f16": "fp16", "i8": "int8", "u8": "int8"}

# Layer types in lower case with no underscores, as the CPU and GPU plugins spell them differently.
_CONSTANTS = ("const", "constant", "data")
_EDGES = ("input", "inputlayout", "parameter", "output", "result")
_NO_ARITHMETIC = ("reorder", "reshape", "convert", "shapeof", "fakequantize", "quantize")
WITH_BODIES = ("if", "loop", "tensoriterator")
"""Each is one opaque step, whose own type is that of its condition or its count."""
_PRODUCTS = (
    "convolution", "deconvolution", "fullyconnected", "matmul", "gemm", "scaleddotproductattention",
)  # fmt: skip
_SOURCE_KINDS = {
    "Convolution": "convolution", "GroupConvolution": "convolution",
    "ConvolutionBackpropData": "deconvolution", "GroupConvolutionBackpropData": "deconvolution",
    "MatMul": "matmul",
}  # fmt: skip
_WITH_WEIGHTS = ("convolution", "deconvolution", "fullyconnected")


def source_work(model: Any) -> dict[str, int]:
    """The multiply-accumulates of each layer of a model that has not been compiled, by name."""
    kinds = ((node, _SOURCE_KINDS.get(node.get_type_name())) for node in model.get_ops())
    return {node.get_friendly_name(): _macs(kind, node) for node, kind in kinds if kind}


def runtime_nodes(
    graph: Any, device: str, work: Mapping[str, int] | None = None
) -> list[tuple[Any, Kernel]]:
    """The steps of a runtime model that depend on an input, in execution order.

    `work` is `source_work`, for the GPU. Its graph leaves out the weights, and in their place may
    have the other operand of a fused sum.
    """
    constant: set[str] = set()
    steps = []
    for node in graph.get_ordered_ops():
        facts = node.get_rt_info()
        if "layerType" not in facts:
            continue
        op = facts["layerType"].astype(str)
        kind = op.lower().replace("_", "")
        sources = [value.get_node().get_name() for value in node.input_values()]
        # Weights are reordered and converted once, on loading, by nodes that stay in the graph.
        from_weights = kind != "randomuniform" and sources and constant.issuperset(sources)
        if kind in _CONSTANTS or from_weights:
            constant.add(node.get_name())
        elif kind not in _EDGES:
            precision = PRECISIONS.get(facts["runtimePrecision"].astype(str).lower())
            if kind in (*_NO_ARITHMETIC, *WITH_BODIES):
                precision = None
            elif kind in _PRODUCTS and device == "cpu":
                # That is the narrowest operand's type, but stored weights are widened to match.
                precision = PRECISIONS.get(node.get_input_element_type(0).get_type_name())
            if work is not None and kind in _WITH_WEIGHTS:
                macs = sum(work.get(name, 0) for name in _source_names(node))
            else:
                macs = _macs(kind, node)
            kernel = Kernel(node.get_friendly_name(), op, device, precision, macs)
            steps.append((int(facts["execOrder"].astype(str)), node, kernel))
    ordered = [(node, kernel) for _, node, kernel in sorted(steps, key=lambda step: step[0])]
    kinds = {kernel.op.lower() for _, kernel in ordered}
    if kinds.isdisjoint(_PRODUCTS) and not kinds.isdisjoint(WITH_BODIES):
        # The work is in the bodies, and the tests around them would pass for the whole.
        return [(node, replace(kernel, precision=None)) for node, kernel in ordered]
    return ordered


def _listed_names(node: Any) -> tuple[str, ...]:
    facts = node.get_rt_info()
    listed = facts["originalLayersNames"].astype(str) if "originalLayersNames" in facts else ""
    return tuple(filter(None, listed.split(",")))


def _source_names(node: Any) -> set[str]:
    """Quantizing a layer gives its name to the scale after it, and adds to its own."""
    return {re.sub(r"_original$", "", name) for name in _listed_names(node)}


def _macs(kind: str, node: Any) -> int:
    if kind not in _PRODUCTS:
        return 0
    shapes = [value.get_partial_shape() for value in (node.output(0), *node.input_values())]
    if len(shapes) < 3 or any(shape.is_dynamic for shape in shapes):
        return 0
    output, first, second, *rest = (list(shape.to_shape()) for shape in shapes)
    if kind == "convolution":
        return filter_macs(output, second, output[1])
    if kind == "deconvolution":
        return filter_macs(first, second, first[1])
    if kind == "fullyconnected":
        return filter_macs(first, second, first[-1])
    if kind == "scaleddotproductattention":
        return attention_macs(first, second, rest[0])
    return matrix_macs(first, output)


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

    def __init__(
        self, load: Callable[[], Counted], device: str, scratch: str, work: Mapping[str, int] | None
    ) -> None:
        self._load, self._device, self._scratch, self._work = load, device, scratch, work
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
            steps = [_step(*pair, ran) for pair in runtime_nodes(model, self._device, self._work)]
            path = Path(self._scratch, "graph.xml")
            openvino.serialize(model, str(path))
            graph = (".xml", path.read_bytes())
        rows = [
            [1000 * us[places[step.kernel.name]] if step.count else 0 for step in steps]
            for us in self._readings
        ]
        return Recording(steps, rows, graph)


def _step(node: Any, kernel: Kernel, ran: set[str]) -> Step:
    # The last layer goes by the name of the model's output, so any of these may be a tensor's.
    names = _listed_names(node)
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
        opaque=kernel.op.lower() in WITH_BODIES,
    )


def _tensor(value: Any) -> tuple[str, list[str]]:
    shape = value.get_partial_shape()
    dims = [str(size) for size in shape] if shape.rank.is_static else ["..."]
    return value.get_element_type().get_type_name(), dims
