"""Reads the specification in a Core ML package, which is a folder."""

from __future__ import annotations

import importlib
import importlib.util
import json
import math
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from inferdyno.host.extras import install_command
from inferdyno.models.flow import Kind, Step, follow
from inferdyno.models.graph import (
    Array,
    Dim,
    Graph,
    Input,
    MalformedError,
    Shape,
    Trace,
    attention_macs,
    commonest_precision,
    fixed_shape,
    total_macs,
)
from inferdyno.spec.errors import UsageError
from inferdyno.spec.workload import Port

# ArrayDataType in FeatureTypes.proto, and DataType in MIL.proto.
_DTYPES = {65568: "float32", 65600: "float64", 65552: "float16", 131104: "int32", 131080: "int8"}
_PRECISIONS = {10: "fp16", 13: "bf16"}
_PRODUCTS = ("conv", "conv_transpose", "linear", "matmul", "scaled_dot_product_attention")
_UNCOUNTED = ("lstm", "gru", "rnn", "einsum", "conv_quantized", "custom_layer")
_VIEWS = ("cast", "reshape", "squeeze", "expand_dims", "transpose", "slice_by_index", "identity")
_KINDS: dict[str, Kind] = {
    "shape": "shape",
    **dict.fromkeys(("topk", "reduce_argmax", "reduce_argmin", "argsort"), "rank"),
    **dict.fromkeys(("non_zero", "non_maximum_suppression"), "filter"),
    **dict.fromkeys(("while_loop", "cond"), "control"),
}
_PROTO_PACKAGE = "_inferdyno_coreml_proto"
# A blob starts with a mark, its type, its size and where its bytes are.
_BLOB_HEADER = struct.Struct("<IIQQ")


@dataclass(frozen=True)
class _Operation:
    op: str
    arguments: Mapping[str, str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    precision: str
    nested: bool


def read(path: Path) -> Graph:
    spec_path = _find_spec(path)
    try:
        spec = _model_class().FromString(spec_path.read_bytes())
    except DecodeError as error:
        raise MalformedError(f"{spec_path.name} does not parse") from error
    if not spec.description.output or not spec.WhichOneof("Type"):
        raise MalformedError(f"{spec_path.name} describes no model with outputs")
    inputs = tuple(
        _input(each, path) for each in spec.description.input if not each.type.isOptional
    )
    outputs = tuple(
        Port(each.name, None, _DTYPES.get(each.type.multiArrayType.dataType))
        for each in spec.description.output
    )
    main = spec.mlProgram.functions["main"]
    block = main.block_specializations[main.opset]
    operations = [_operation(each) for each in block.operations]
    values = [*main.inputs, *(value for each in block.operations for value in each.outputs)]
    shapes = {value.name: shape for value in values if (shape := _shape(value)) is not None}
    files = {file: 0 for file in (path / "Data").rglob("*") if file.is_file()}
    return Graph(
        inputs,
        outputs,
        _precision(operations, shapes),
        follow(
            list(_steps(operations, shapes)),
            [port.name for port in inputs],
            [port.name for port in outputs],
        ),
        partial(_trace, operations, shapes),
        {**files, **_weight_files(block, spec_path.parent)},
    )


def _find_spec(path: Path) -> Path:
    try:
        manifest = json.loads((path / "Manifest.json").read_bytes())
        relative = Path(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise MalformedError("it is not a folder with a valid Manifest.json") from error
    if relative.anchor or ".." in relative.parts or not (path / "Data" / relative).is_file():
        raise MalformedError(f"it lacks Data/{relative.as_posix()}")
    return path / "Data" / relative


def _model_class() -> Any:
    """Loads coremltools' protobuf modules alone: the package itself imports PyTorch and more."""
    if _PROTO_PACKAGE not in sys.modules:
        found = importlib.util.find_spec("coremltools")
        if found is None or found.origin is None:
            raise UsageError(f"Core ML models need an extra. Run: {install_command('coreml')}")
        package = ModuleType(_PROTO_PACKAGE)
        package.__path__ = [str(Path(found.origin).parent / "proto")]
        sys.modules[_PROTO_PACKAGE] = package
    return importlib.import_module(f"{_PROTO_PACKAGE}.Model_pb2").Model


def _input(feature: Any, path: Path) -> Input:
    array = feature.type.multiArrayType
    if array.dataType not in _DTYPES:
        kind = str(feature.type.WhichOneof("Type")).removesuffix("Type")
        raise UsageError(
            f"The input {feature.name!r} of {path.name} has the type {kind}, which inferdyno "
            "cannot feed. Convert the model with a TensorType input."
        )
    choices = [{span.lowerBound, span.upperBound} for span in array.shapeRange.sizeRanges] or [
        set(sizes)
        for sizes in zip(*(each.shape for each in array.enumeratedShapes.shapes), strict=False)
    ]
    dims: list[Dim] = [min(sizes) if len(sizes) == 1 else None for sizes in choices]
    return Input(feature.name, tuple(dims or array.shape), _DTYPES[array.dataType])


def _operation(operation: Any) -> _Operation:
    bound = {
        key: [each.name for each in value.arguments] for key, value in operation.inputs.items()
    }
    dtype = operation.outputs[0].type.tensorType.dataType if operation.outputs else None
    return _Operation(
        operation.type,
        {key: names[0] for key, names in bound.items() if names},
        [name for names in bound.values() for name in names],
        [value.name for value in operation.outputs],
        _PRECISIONS.get(dtype or 0, "fp32"),
        bool(operation.blocks),
    )


def _shape(value: Any) -> Shape | None:
    dims = value.type.tensorType.dimensions
    return fixed_shape([dim.constant.size if dim.HasField("constant") else None for dim in dims])


def _weight_files(block: Any, folder: Path) -> dict[Path, int]:
    """Each file of weights, with where its last blob ends."""
    needed: dict[Path, int] = {}
    for operation in block.operations:
        bound = [each.value for group in operation.inputs.values() for each in group.arguments]
        for value in (*operation.attributes.values(), *bound):
            if value.HasField("blobFileValue"):
                relative = Path(value.blobFileValue.fileName.removeprefix("@model_path/"))
                if relative.anchor or ".." in relative.parts:
                    raise MalformedError(f"its weights, {relative}, lie outside it")
                file = folder / relative
                needed[file] = max(needed.get(file, 0), value.blobFileValue.offset)
    return {file: _blob_end(file, offset) for file, offset in needed.items()}


def _blob_end(file: Path, offset: int) -> int:
    if not file.is_file() or file.stat().st_size < offset + _BLOB_HEADER.size:
        return offset + _BLOB_HEADER.size
    with file.open("rb") as stream:
        stream.seek(offset)
        _, _, size, start = _BLOB_HEADER.unpack(stream.read(_BLOB_HEADER.size))
    return int(start + size)


def _steps(operations: Sequence[_Operation], shapes: Mapping[str, Shape]) -> Iterator[Step]:
    for each in operations:
        name = "".join(each.outputs[:1])
        yield Step(each.op, _KINDS.get(each.op, "other"), each.inputs, each.outputs, name=name)
        # The converter wraps negative indices with a select, whose `a` is the index unchanged.
        source = each.arguments.get("a" if each.op == "select" else "x", "")
        if each.op in (*_VIEWS, "select"):
            yield Step(each.op, "view", [source], each.outputs)
        elif each.op == "gather" and len(table := shapes.get(source, ())) == 2:
            yield Step(each.op, "lookup", [each.arguments["indices"]], [], table[0])


def _precision(operations: Sequence[_Operation], shapes: Mapping[str, Shape]) -> str:
    dequantized = {name for each in operations if each.op == "dequantize" for name in each.outputs}
    products = [each for each in operations if each.op in _PRODUCTS]
    others = [each for each in operations if each.op not in ("const", *_VIEWS)]
    return commonest_precision(
        (
            "int8" if each.arguments.get("x") in dequantized else each.precision,
            _macs(each, shapes) or 1,
        )
        for each in products or others
    )


def _trace(
    operations: Sequence[_Operation],
    shapes: Mapping[str, Shape],
    _shapes: Mapping[str, Shape],
    _values: Mapping[str, Array],
) -> Trace:
    """Only what the file fixes: flexible shapes are not followed through the program."""
    return Trace(total_macs(_macs(each, shapes) for each in operations), output_shapes=shapes)


def _macs(operation: _Operation, shapes: Mapping[str, Shape]) -> int | None:
    if operation.op not in _PRODUCTS:
        return None if operation.nested or operation.op in _UNCOUNTED else 0
    try:
        given = {key: shapes[name] for key, name in operation.arguments.items() if name}
        output = shapes[operation.outputs[0]]
        match operation.op:
            case "scaled_dot_product_attention":
                return attention_macs(given["query"], given["key"][-2], output)
            case "matmul":
                # Whether or not x is transposed, its last two axes hold rows times inner size.
                x, rows = given["x"], output[-2 if len(given["y"]) > 1 else -1 :][:1]
                inner = math.prod(x[-2:]) // (math.prod(rows) if len(x) > 1 else 1)
                return math.prod(output) * inner
            case "conv_transpose":
                return math.prod(given["x"]) * math.prod(given["weight"][1:])
        return math.prod(output) * math.prod(given["weight"][1:])
    except (LookupError, ZeroDivisionError):
        return None
