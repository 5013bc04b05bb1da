"""Reads ONNX Runtime's own format, a flatbuffer of an optimised ONNX graph, in ONNX's terms.

Fields are read by their places in ort.fbs, since the generated reader imports the engine.
"""

from __future__ import annotations

import graphlib
import struct
from pathlib import Path
from typing import Any

import onnx
from flatbuffers.table import Table
from onnx import AttributeProto, helper

from inferdyno.models.formats import onnx_file
from inferdyno.models.graph import Graph, MalformedError

_TENSOR_TYPE, _SEQUENCE_TYPE = 1, 2
_FIXED_DIMENSION = 1


class _Table:
    """An absent field reads as zero or as empty."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data, self._table = data, Table(data, start)

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def number(self, field: int, kind: str) -> Any:
        place = self._place(field)
        return struct.unpack_from(f"<{kind}", self._data, place)[0] if place else 0

    def numbers(self, field: int, kind: str) -> tuple[Any, ...]:
        start, length = self._vector(field)
        return struct.unpack_from(f"<{length}{kind}", self._data, start)

    def raw(self, field: int) -> bytes:
        start, length = self._vector(field)
        if start + length > len(self._data):
            raise MalformedError("its contents run past the end of the file")
        return self._data[start : start + length]

    def text(self, field: int) -> str:
        return self.raw(field).decode()

    def texts(self, field: int) -> list[str]:
        return [self._table.String(place).decode() for place in self._items(field)]

    def table(self, field: int) -> _Table:
        if not self.has(field):
            raise MalformedError("a part of its graph is missing")
        return _Table(self._data, self._table.Indirect(self._place(field)))

    def tables(self, field: int) -> list[_Table]:
        return [_Table(self._data, self._table.Indirect(place)) for place in self._items(field)]

    def _place(self, field: int) -> int:
        offset = self._table.Offset(4 + 2 * field)
        return int(offset and self._table.Pos + offset)

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def _items(self, field: int) -> range:
        start, length = self._vector(field)
        return range(start, start + 4 * length, 4)


def read(path: Path) -> Graph:
    return onnx_file.describe(as_onnx(path), path)


def as_onnx(path: Path) -> onnx.ModelProto:
    """For reading only: it has the engine's fused operators, and lacks what no reader uses."""
    data = path.read_bytes()
    if data[4:8] != b"ORTM":
        raise MalformedError("it lacks the format's mark")
    try:
        model = _Table(data, struct.unpack_from("<I", data)[0]).table(1)
        return onnx.ModelProto(
            ir_version=model.number(0, "q"),
            opset_import=[
                helper.make_opsetid(o.text(0), o.number(1, "q")) for o in model.tables(1)
            ],
            graph=_graph(model.table(7)),
        )
    except (struct.error, LookupError, ValueError, TypeError) as error:
        raise MalformedError("its tables lead outside the file") from error


def _graph(graph: _Table) -> onnx.GraphProto:
    values = {value.text(0): value for value in graph.tables(1)}
    return onnx.GraphProto(
        initializer=map(_tensor, graph.tables(0)),
        node=map(_node, _in_order(graph.tables(2))),
        input=(_value(values[name]) for name in graph.texts(5)),
        output=(_value(values[name]) for name in graph.texts(6)),
    )


def _in_order(nodes: list[_Table]) -> list[_Table]:
    """The file lists a fused node last, after those that read it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.texts(9) if name}
    needs = {
        index: [makers[name] for name in (*node.texts(8), *node.texts(12)) if name in makers]
        for index, node in enumerate(nodes)
    }
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _node(node: _Table) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=node.text(0),
        domain=node.text(2),
        op_type=node.text(5),
        input=node.texts(8),
        output=node.texts(9),
        attribute=map(_attribute, node.tables(10)),
    )


def _attribute(attribute: _Table) -> AttributeProto:
    kind = attribute.number(2, "i")
    return AttributeProto(
        name=attribute.text(0),
        type=kind,
        f=attribute.number(3, "f") if kind == AttributeProto.FLOAT else None,
        i=attribute.number(4, "q") if kind == AttributeProto.INT else None,
        s=attribute.raw(5) if kind == AttributeProto.STRING else None,
        t=_tensor(attribute.table(6)) if kind == AttributeProto.TENSOR else None,
        g=_graph(attribute.table(7)) if kind == AttributeProto.GRAPH else None,
        floats=attribute.numbers(8, "f"),
        ints=attribute.numbers(9, "q"),
        strings=(text.encode() for text in attribute.texts(10)),
    )


def _tensor(tensor: _Table) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.text(0),
        dims=tensor.numbers(2, "q"),
        data_type=tensor.number(3, "i"),
        raw_data=tensor.raw(4) or None,
    )


def _value(value: _Table) -> onnx.ValueInfoProto:
    made = onnx.ValueInfoProto(name=value.text(0))
    kind = value.table(2).number(1, "B") if value.has(2) else None
    if kind == _TENSOR_TYPE:
        tensor = value.table(2).table(2)
        shape = [_dimension(dim) for dim in tensor.table(1).tables(0)] if tensor.has(1) else None
        made.type.CopyFrom(helper.make_tensor_type_proto(tensor.number(0, "i"), shape))
    elif kind:
        (made.type.sequence_type if kind == _SEQUENCE_TYPE else made.type.map_type).SetInParent()
    return made


def _dimension(dimension: _Table) -> int | str | None:
    size = dimension.table(0)
    return size.number(1, "q") if size.number(0, "b") == _FIXED_DIMENSION else size.text(2) or None
