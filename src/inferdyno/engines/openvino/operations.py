"""An OpenVINO model layer by layer, each compiled by itself for the CPU."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from inferdyno.engines.taps import Operation, Operations
from inferdyno.spec.errors import UnsupportedError

_PROPERTIES = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": "1",
    "ENABLE_CPU_PINNING": "NO",
}


def operations(core: Any, model: Any, inputs: Sequence[int], outputs: Sequence[int]) -> Operations:
    """It takes `model` apart. Work on weights alone stays with the layer that reads it."""
    if model.get_sinks():
        raise UnsupportedError("The model keeps a state, so its layers cannot run one by one.")
    sources = [_name(model.input(index)) for index in inputs]
    ends = [_name(model.get_results()[index].input_value(0)) for index in outputs]
    made, nodes = set(sources), []
    for op in model.get_ordered_ops():
        fed = [port for port in op.inputs() if _name(port.get_source_output()) in made]
        if fed and op.get_type_name() != "Result":
            reads = tuple(_name(port.get_source_output()) for port in fed)
            writes = tuple(map(_name, op.outputs()))
            piece = _Piece(core, op, [port.get_index() for port in fed])
            nodes.append(
                Operation(op.get_friendly_name(), op.get_type_name(), reads, writes, piece.run)
            )
            made.update(writes)
    return Operations(sources, ends, nodes)


def _name(value: Any) -> str:
    return f"{value.get_node().get_name()}#{value.get_index()}"


class _Piece:
    """It is compiled for the shapes of its latest call."""

    def __init__(self, core: Any, op: Any, fed: Sequence[int]) -> None:
        self._core, self._op, self._fed = core, op, fed
        self._shapes: list[tuple[int, ...]] = []
        self._compiled: Any = None

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        import openvino
        from openvino import opset8

        shapes = [value.shape for value in values]
        if shapes != self._shapes:
            parameters = []
            for index, shape in zip(self._fed, shapes):
                port = self._op.input(index)
                parameters.append(opset8.parameter(list(shape), port.get_element_type()))
                port.replace_source_output(parameters[-1].output(0))
            piece = openvino.Model(self._op.outputs(), parameters)
            piece.validate_nodes_and_infer_types()
            self._compiled = self._core.compile_model(piece, "CPU", _PROPERTIES)
            self._shapes = shapes
        results = self._compiled([np.array(value, order="C") for value in values])
        return [results[port] for port in self._compiled.outputs]
