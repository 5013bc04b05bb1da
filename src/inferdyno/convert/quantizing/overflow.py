"""The layers whose int8 kernels overflow on this CPU.

x86 without VNNI sums pairs of products in 16 bits, which full-range weights can exceed. 7-bit
weights cannot, and are as fast, but round twice as coarsely.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from inferdyno.convert.onnx_files import save
from inferdyno.convert.quantizing.source import WEIGHTED, Source, session_of

_SAMPLES = 16


class _Graph:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.maker = {name: node for node in model.graph.node for name in node.output}
        self.reader = {name: node for node in model.graph.node for name in node.input}

    def dequantizer(self, name: str) -> Any:
        node = self.maker.get(name)
        return node if node is not None and node.op_type == "DequantizeLinear" else None

    def is_kernel(self, node: Any) -> bool:
        """Whether it multiplies quantized activations by stored, quantized weights."""
        factors = list(map(self.dequantizer, node.input[:2])) if node.op_type in WEIGHTED else []
        return [f and f.input[0] in self.stored for f in factors] == [False, True]

    def value(self, name: str) -> Any:
        return numpy_helper.to_array(self.stored[name]).astype(np.float64)


class _Kernel:
    """One layer cut out of the model, once as the engine runs it and once simulated in float."""

    def __init__(self, graph: _Graph, node: Any) -> None:
        dequantizers = list(filter(None, map(graph.dequantizer, node.input)))
        nodes, self.input = [*dequantizers, node], dequantizers[0].input[0]
        after = graph.reader.get(node.output[0])
        if after is not None and after.op_type == "QuantizeLinear":
            nodes += [after, graph.reader[after.output[0]]]
        needed = {name for each in nodes for name in each.input} & graph.stored.keys()
        cut = helper.make_graph(
            nodes,
            node.name,
            [helper.make_tensor_value_info(self.input, onnx.TensorProto.UINT8, None)],
            [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
            [graph.stored[name] for name in needed],
        )
        versions = {"opset_imports": graph.model.opset_import, "ir_version": graph.model.ir_version}
        self._model = helper.make_model(cut, **versions).SerializeToString()
        self._scale, self._zero = map(graph.value, dequantizers[0].input[1:3])
        weights, steps = graph.stored[dequantizers[1].input[0]], dequantizers[1].input[1]
        self.axis = next((a.i for a in dequantizers[1].attribute if a.name == "axis"), None)
        terms = np.prod(weights.dims) / graph.value(steps).size
        self._rounding = terms * np.mean(graph.value(steps) ** 2) / 12

    def overflows(self, inputs: list[Any]) -> bool:
        """Whether the kernel departs from its simulation by more than 8-bit weights are rounded."""
        real, simulated = session_of(self._model), session_of(self._model, fused=False)
        departure = rounding = 0.0
        for values in inputs:
            (got,), (wanted,) = (s.run(None, {self.input: values}) for s in (real, simulated))
            departure += float(np.mean((got - wanted) ** 2))
            rounding += self._rounding * np.mean(((values - self._zero) * self._scale) ** 2)
        return departure > rounding


def _is_whole(graph: _Graph, node: Any) -> bool:
    """A bias that is computed cannot be cut out with its layer."""
    biases = (graph.dequantizer(name) or name for name in filter(None, node.input[2:]))
    return all((b if isinstance(b, str) else b.input[0]) in graph.stored for b in biases)


def overflowing(quantized: Any, source: Source) -> dict[str, int | None]:
    """Those layers, each with the axis of its weights' channels, judged on several samples."""
    graph = _Graph(quantized)
    nodes = [n for n in quantized.graph.node if graph.is_kernel(n) and _is_whole(graph, n)]
    kernels = {node.name: _Kernel(graph, node) for node in nodes}
    if not (names := list(dict.fromkeys(kernel.input for kernel in kernels.values()))):
        return {}
    quantized.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    save(quantized, tapped := source.job.scratch / "tapped.onnx")
    session = session_of(tapped, fused=False)
    given = [dict(zip(names, session.run(names, feed))) for feed in source.feeds[:_SAMPLES]]
    return {n: k.axis for n, k in kernels.items() if k.overflows([one[k.input] for one in given])}
