"""The tensors between LiteRT's operators, and a TFLite file operator by operator."""

from __future__ import annotations

import copy
import struct
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from inferdyno.engines.signatures import content_to_run
from inferdyno.engines.taps import Operation, Operations

_OUTPUTS_SLOT = 8
"""Of a subgraph's table, by schema.fbs."""


def _content(path: str) -> bytearray:
    return bytearray(content_to_run(path) or Path(path).read_bytes())


def write_exposed(path: str, tensors: Sequence[int], destination: str) -> None:
    """A copy with these as its last outputs. Asking to preserve tensors would turn XNNPACK off."""
    from ai_edge_litert import schema_py_generated as schema

    content = _content(path)
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    outputs = [*map(graph.Outputs, range(graph.OutputsLength())), *tensors]
    at, padding = graph._tab.Pos + graph._tab.Offset(_OUTPUTS_SLOT), bytes(-len(content) % 4)
    struct.pack_into("<I", content, at, len(content) + len(padding) - at)
    with open(destination, "wb") as file:
        file.writelines((content, padding, np.array([len(outputs), *outputs], "<i4").tobytes()))


def real_values(values: Any, details: dict[str, Any]) -> Any:
    """Of a tensor with the interpreter's `details`."""
    scale, zero_point = details["quantization"]
    quantized = scale and values.dtype.kind in "iu"
    return (values.astype(np.float32) - zero_point) * np.float32(scale) if quantized else values


def operations(path: str, inputs: Sequence[int], outputs: Sequence[int]) -> Operations:
    """Quantized tensors pass between them as real values."""
    from ai_edge_litert import schema_py_generated as schema

    content = _content(path)
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # The weights lie after the tables.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    graph, made, nodes = model.subgraphs[0], set(inputs), []
    ops = {code: op for op, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        op = ops.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM")
        reads = [int(index) for index in dict.fromkeys(operator.inputs) if index in made]
        writes = [int(index) for index in operator.outputs]
        name = b"".join(graph.tensors[i].name or b"" for i in writes[:1]).decode(errors="replace")
        run = _Piece(model, operator, reads).run
        nodes.append(Operation(name or op, op, _keys(reads), _keys(writes), run))
        made.update(writes)
    return Operations(_keys(inputs), _keys(outputs), nodes)


def _keys(tensors: Sequence[int]) -> tuple[str, ...]:
    return tuple(f"%{index}" for index in tensors)


class _Piece:
    """A model of one operator, which is loaded on its first call."""

    def __init__(self, model: Any, operator: Any, reads: Sequence[int]) -> None:
        self._model, self._operator, self._reads = model, operator, reads
        self._interpreter: Any = None

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        interpreter = self._interpreter = self._interpreter or self._open()
        inputs = interpreter.get_input_details()
        for details, value in zip(inputs, values):
            interpreter.resize_tensor_input(details["index"], value.shape)
        interpreter.allocate_tensors()
        for details, value in zip(inputs, values):
            scale, zero_point = details["quantization"]
            stored = value
            if scale and value.dtype.kind == "f" and np.dtype(details["dtype"]).kind in "iu":
                limits = np.iinfo(details["dtype"])
                stored = np.clip(np.rint(value / scale) + zero_point, limits.min, limits.max)
            interpreter.set_tensor(details["index"], np.array(stored, details["dtype"], order="C"))
        interpreter.invoke()
        results = interpreter.get_output_details()
        return [real_values(interpreter.get_tensor(each["index"]), each) for each in results]

    def _open(self) -> Any:
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema
        from ai_edge_litert.interpreter import Interpreter

        whole, operator = self._model, copy.copy(self._operator)
        model, graph = schema.ModelT(), schema.SubGraphT()
        model.version, model.buffers, model.subgraphs = whole.version, [schema.BufferT()], [graph]
        model.operatorCodes, operator.opcodeIndex = [whole.operatorCodes[operator.opcodeIndex]], 0
        places, graph.tensors = {-1: -1}, []
        for index in dict.fromkeys((*operator.inputs, *operator.outputs)).keys() - {-1}:
            tensor = copy.copy(whole.subgraphs[0].tensors[index])
            model.buffers.append(whole.buffers[tensor.buffer])
            places[index], tensor.buffer = len(graph.tensors), len(model.buffers) - 1
            graph.tensors.append(tensor)
        operator.inputs = [places[index] for index in operator.inputs]
        operator.outputs = graph.outputs = [places[index] for index in operator.outputs]
        graph.inputs, graph.operators = [places[index] for index in self._reads], [operator]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return Interpreter(model_content=bytes(builder.Output()), num_threads=1)
