"""Reads ONNX Runtime's own format, a flatbuffer of an optimised ONNX graph, in ONNX's terms.

Fields are read by their places in ort.fbs, since the generated reader imports the engine.
"""

from __future__ import annotations

import graphlib
from pathlib import Path

import onnx
from onnx import AttributeProto, helper

from inferdyno.models.formats import onnx_file
from inferdyno.models.graph import Graph, MalformedError
from inferdyno.spec.flat_tables import FAULTS, FlatTable

_TENSOR_TYPE, _SEQUENCE_TYPE = 1, 2
_FIXED_DIMENSION = 1


def read(path: Path) -> Graph:
    return onnx_file.describe(as_onnx(path), path)


def as_onnx(path: Path) -> onnx.ModelProto:
    """For reading only: it has the engine's fused operators, and lacks what no reader uses."""
    data = path.read_bytes()
    if data[4:8] != b"ORTM":
        raise MalformedError("it lacks the format's mark")
    try:
        model = FlatTable.root(data).table(1)
        return onnx.ModelProto(
            ir_version=model.number(0, "q"),
            opset_import=[
                helper.make_opsetid(o.text(0), o.number(1, "q")) for o in model.tables(1)
            ],
            graph=_graph(model.table(7)),
        )
    except FAULTS as error:
        raise MalformedError("its tables lead outside the file") from error


def _graph(graph: FlatTable) -> onnx.GraphProto:
    values = {value.text(0): value for value in graph.tables(1)}
    return onnx.GraphProto(
        initializer=map(_tensor, graph.tables(0)),
        node=map(_node, _in_order(graph.tables(2))),
        input=(_value(values[name]) for name in graph.texts(5)),
        output=(_value(values[name]) for name in graph.texts(6)),
    )


def _in_order(nodes: list[FlatTable]) -> list[FlatTable]:
    """The file lists a fused node last, after those that read it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.texts(9) if name}
    needs = {
        index: [makers[name] for name in (*node.texts(8), *node.texts(12)) if name in makers]
        for index, node in enumerate(nodes)
    }
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _node(node: FlatTable) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=node.text(0),
        domain=node.text(2),
        op_type=node.text(5),
        input=node.texts(8),
        output=node.texts(9),
        attribute=map(_attribute, node.tables(10)),
    )


def _attribute(attribute: FlatTable) -> AttributeProto:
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


def _tensor(tensor: FlatTable) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.text(0),
        dims=tensor.numbers(2, "q"),
        data_type=tensor.number(3, "i"),
        raw_data=tensor.raw(4) or None,
    )


def _value(value: FlatTable) -> onnx.ValueInfoProto:
    made = onnx.ValueInfoProto(name=value.text(0))
    kind = value.table(2).number(1, "B") if value.has(2) else None
    if kind == _TENSOR_TYPE:
        tensor = value.table(2).table(2)
        shape = [_dimension(dim) for dim in tensor.table(1).tables(0)] if tensor.has(1) else None
        made.type.CopyFrom(helper.make_tensor_type_proto(tensor.number(0, "i"), shape))
    elif kind:
        (made.type.sequence_type if kind == _SEQUENCE_TYPE else made.type.map_type).SetInParent()
    return made


def _dimension(dimension: FlatTable) -> int | str | None:
    size = dimension.table(0)
    return size.number(1, "q") if size.number(0, "b") == _FIXED_DIMENSION else size.text(2) or None
