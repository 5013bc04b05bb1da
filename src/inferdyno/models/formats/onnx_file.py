"""Reads an ONNX file. External weights are sampled, never loaded."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper

from inferdyno.models.flow import follow
from inferdyno.models.formats.denormals import file_has_denormals, has_denormals
from inferdyno.models.formats.onnx_nodes import attribute, declared_shape, subgraphs
from inferdyno.models.formats.onnx_precision import precision_of
from inferdyno.models.formats.onnx_steps import steps_of
from inferdyno.models.formats.onnx_trace import trace
from inferdyno.models.graph import SMALL, Dim, Graph, Input, MalformedError
from inferdyno.spec.errors import UsageError
from inferdyno.spec.side_files import stays_beside
from inferdyno.spec.workload import Port

_DTYPES = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    **{
        TensorProto.DataType.Value(name.upper()): name
        for name in (
            "float16", "bfloat16", "bool", "string", "complex64", "complex128", "int8", "int16",
            "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        )
    },
}  # fmt: skip
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def read(path: Path) -> Graph:
    return describe(_parse(path), path)


def describe(model: onnx.ModelProto, path: Path) -> Graph:
    """Drops the weights of `model`, which came from `path`."""
    side_files: dict[Path, int] = {}
    denormal = []
    for tensor in _tensors(model):
        if _inspect_weight(tensor, path, side_files):
            denormal.append(tensor.name)
    # Parsing again frees the weights: protobuf keeps a cleared field until its message goes.
    model = _inline(onnx.ModelProto.FromString(model.SerializeToString()))
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    _name_recurrent_dims(graph)
    inputs = tuple(
        _input(value, path)
        for value in graph.input
        if value.name not in weights and not value.type.HasField("optional_type")
    )
    outputs = tuple(
        Port(value.name, declared_shape(value.type), _DTYPES.get(value.type.tensor_type.elem_type))
        for value in graph.output
    )
    return Graph(
        inputs,
        outputs,
        precision_of(model, inputs),
        follow(steps_of(graph), [port.name for port in inputs], [port.name for port in outputs]),
        partial(trace, model),
        side_files,
        tuple(denormal),
        # Before version 4, every weight had to be listed so, and was a constant all the same.
        tuple(v.name for v in graph.input if v.name in weights and model.ir_version >= 4),
        properties={entry.key: entry.value for entry in model.metadata_props},
    )


def _name_recurrent_dims(graph: onnx.GraphProto) -> None:
    """A recurrent layer says which axis of its input is the batch: usually the second."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    for node in graph.node:
        if node.op_type in ("RNN", "GRU", "LSTM") and not attribute(node, "layout"):
            axes = {0: ("sequence", "batch"), 5: ("", "batch"), 6: ("", "batch")}
            for place, tensor in enumerate(node.input):
                for dim, name in zip(inputs.get(tensor, ()), axes.get(place, ()), strict=False):
                    if name and _dim(dim) is None:
                        dim.dim_param = name


def _parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > 2**31:
        raise MalformedError("no ONNX file is over 2 GB, as larger weights are stored beside it")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise MalformedError("it does not parse") from error
    # A file cut between two fields still parses. The operator sets come after the graph.
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        raise MalformedError("it lacks a graph with outputs, or an operator set")
    # Protobuf hands back bytes for a name that is not valid UTF-8.
    if not all(isinstance(name, str) for name in _names(model.graph)):
        raise MalformedError("a name in it is not text")
    return model


def _names(graph: onnx.GraphProto) -> Iterator[object]:
    for value in (*graph.input, *graph.output):
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for tensor in graph.initializer:
        yield from (tensor.name, *(entry.value for entry in tensor.external_data))
    for node in graph.node:
        yield from (node.op_type, node.domain, *node.input, *node.output)
        for inner in subgraphs(node):
            yield from _names(inner)


def _inline(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError):
        return model  # Its functions then count as unknown operators.


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    pending = [model.graph.node, *(function.node for function in model.functions)]
    yield from model.graph.initializer
    while pending:
        for node in pending.pop():
            yield from (each.t for each in node.attribute if each.HasField("t"))
            for graph in subgraphs(node):
                yield from graph.initializer
                pending.append(graph.node)


def _inspect_weight(tensor: TensorProto, path: Path, side_files: dict[Path, int]) -> bool:
    """Note its side file and drop its data, unless it is small. True if it holds denormals."""
    count = math.prod(tensor.dims)
    is_float = tensor.data_type == TensorProto.FLOAT
    if tensor.data_location == TensorProto.EXTERNAL:
        file, offset, length = _external_span(tensor, path)
        side_files[file] = max(side_files.get(file, 0), offset + length)
        # Tracing needs the small ones, which may be shapes.
        if count <= SMALL and 0 < length <= 8 * SMALL and _reaches(file, offset + length):
            with file.open("rb") as stream:
                stream.seek(offset)
                tensor.raw_data = stream.read(length)
            tensor.data_location = TensorProto.DEFAULT
        return is_float and file_has_denormals(file, offset, count)
    denormal = False
    if is_float:
        raw = tensor.raw_data
        denormal = has_denormals(
            np.frombuffer(raw, "<f4", len(raw) // 4)
            if raw
            else np.array(tensor.float_data[:: count // SMALL | 1], np.float32)
        )
    if count > SMALL:
        for name in _DATA_FIELDS:
            tensor.ClearField(name)
    return denormal


def _reaches(file: Path, end: int) -> bool:
    return file.is_file() and file.stat().st_size >= end


def _external_span(tensor: TensorProto, path: Path) -> tuple[Path, int, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if not Path(location).parts or not stays_beside(location):
        raise UsageError(
            f"{path} looks for its weights at {location!r}, outside its own folder. "
            "Save it again with the weights beside it."
        )
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not (offset.isdecimal() and length.isdecimal() and len(offset) < 19):
        raise MalformedError(f"the weight {tensor.name!r} has no valid offset and length")
    if "length" not in entries and tensor.data_type in _DTYPES:
        itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        return path.parent / location, int(offset), math.prod(tensor.dims) * itemsize
    return path.parent / location, int(offset), int(length)


def _input(value: onnx.ValueInfoProto, path: Path) -> Input:
    tensor = value.type.tensor_type
    if tensor.elem_type not in _DTYPES:
        kind = str(value.type.WhichOneof("value")).removesuffix("_type")
        if kind == "tensor" and tensor.elem_type in TensorProto.DataType.values():
            kind = TensorProto.DataType.Name(tensor.elem_type).lower()
        raise UsageError(
            f"The input {value.name!r} of {path.name} has the type {kind}, which inferdyno cannot "
            "feed. Export the model with plain tensors as inputs."
        )
    dims = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(value.name, dims, _DTYPES[tensor.elem_type])


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    # Some exporters give every free dimension the same placeholder, which ties none of them.
    return None if dim.dim_param in ("", "?", "None", "-1") else str(dim.dim_param)
