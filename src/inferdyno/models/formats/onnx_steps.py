"""An ONNX graph as the steps that `flow` follows, with branches and loop bodies laid inline."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import TensorProto, numpy_helper

from inferdyno.models.flow import Kind, Step
from inferdyno.models.formats.onnx_nodes import LAYOUT_OPS, attribute, constant_tensor, subgraphs

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("Shape", "Size"), "shape"),
    **dict.fromkeys(("TopK", "ArgMax", "ArgMin", "Hardmax"), "rank"),
    **dict.fromkeys(("NonZero", "NonMaxSuppression", "Unique"), "filter"),
    **dict.fromkeys(("EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"), "filter"),
    **dict.fromkeys(("BeamSearch", "GreedySearch", "Sampling"), "filter"),
}
_SAME_SHAPE = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_GATHERS = ("Gather", "GatherElements", "GatherBlockQuantized")
_SCATTERS = ("Scatter", "ScatterElements")
_FIRST_SIZE = {"Range": 0, "ConstantOfShape": 0, "Expand": 1, "Tile": 1}
"""From this input on, values decide how much the operator makes."""


def steps_of(graph: onnx.GraphProto) -> list[Step]:
    return list(_Lister().graph(graph))


class _Lister:
    def __init__(self) -> None:
        self._dims: dict[str, list[int]] = {}
        self._numbers: dict[str, int] = {}

    def graph(self, graph: onnx.GraphProto) -> Iterator[Step]:
        for value in (*graph.input, *graph.value_info):
            self._dims[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for tensor in graph.initializer:
            self._note(tensor.name, tensor)
        for index, node in enumerate(graph.node):
            if (constant := constant_tensor(node)) is not None:
                self._note(node.output[0], constant)
            elif (number := attribute(node, "value_int")) is not None:
                self._numbers[node.output[0]] = number
            elif node.op_type in _SAME_SHAPE and node.input and node.input[0] in self._dims:
                self._dims[node.output[0]] = self._dims[node.input[0]]
            name = node.name or f"{node.op_type}_{index}"
            yield from (self._nested if subgraphs(node) else self._plain)(node, name)

    def _note(self, name: str, tensor: TensorProto) -> None:
        self._dims[name] = list(tensor.dims)
        whole = tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
        stored = len(tensor.raw_data) in (4, 8) or tensor.int32_data or tensor.int64_data
        if whole and all(size == 1 for size in tensor.dims) and stored:
            self._numbers[name] = int(numpy_helper.to_array(tensor).item())

    def _rows(self, table: str, axis: int = 0) -> int | None:
        dims = self._dims.get(table, [])
        return max(dims[axis], 0) or None if -len(dims) <= axis < len(dims) else None

    def _plain(self, node: onnx.NodeProto, name: str) -> Iterator[Step]:
        op, inputs, outputs = node.op_type, list(node.input), list(node.output)
        yield Step(op, _KINDS.get(op, "other"), inputs, outputs, name=name)
        if op in LAYOUT_OPS or op in ("Cast", "CastLike", "Clip", "Pad", "Abs", *_GATHERS):
            yield Step(op, "view", inputs[:1], outputs)
        elif op in ("Concat", "Where", "Min", "Max"):
            yield Step(op, "view", inputs[1:] if op == "Where" else inputs, outputs)
        if op in _FIRST_SIZE:
            yield Step(op, "control", inputs[_FIRST_SIZE[op] :], [])
        if len(inputs) < 2:
            return
        first, second = inputs[:2]
        if op in _GATHERS or op in _SCATTERS:
            axis = attribute(node, "axis", attribute(node, "gather_axis", 0))
            yield Step(op, "lookup", [second], [], self._rows(first, axis))
        elif op == "OneHot":
            yield Step(op, "lookup", [first], [], self._numbers.get(second))
        elif op in ("EmbedLayerNormalization", "QEmbedLayerNormalization") and len(inputs) > 2:
            yield Step(op, "lookup", [first], [], self._rows(inputs[2]))
        elif op in ("Div", "Mod"):
            yield Step(op, "divide", [second], [])
        elif op == "Equal":
            yield Step(op, "equals", [first], [], self._numbers.get(second))
            yield Step(op, "equals", [second], [], self._numbers.get(first))
        elif op == "Compress":
            yield Step(op, "filter", [second], outputs)
        elif op in ("Add", "Sub") and second in self._numbers:
            sign = 1 if op == "Add" else -1
            yield Step(op, "view", [first], outputs, sign * self._numbers[second])
        elif op == "Add" and first in self._numbers:
            yield Step(op, "view", [second], outputs, self._numbers[first])

    def _nested(self, node: onnx.NodeProto, name: str) -> Iterator[Step]:
        op, inputs = node.op_type, list(node.input)
        deciding = {"If": inputs, "Loop": inputs[:2]}.get(op, [])
        results = []
        for graph in subgraphs(node):
            formal = [value.name for value in graph.input]
            for outer, inner in zip(reversed(inputs), reversed(formal), strict=False):
                yield Step(op, "view", [outer], [inner])
            yield from self.graph(graph)
            results += [value.name for value in graph.output]
            if op == "If":
                for value, outer in zip(graph.output, node.output, strict=False):
                    yield Step(op, "view", [value.name, outer], [outer])
        if op == "Loop":
            deciding = deciding + results[:1]
        yield Step(op, "control", deciding, [])
        yield Step(op, _KINDS.get(op, "other"), inputs + results, list(node.output), name=name)
