"""Reads the JSON graph in a `torch.export` archive."""

from __future__ import annotations

import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from inferdyno.models.flow import Kind, Step, follow
from inferdyno.models.formats.pt2_sizes import size_of, symbol_of
from inferdyno.models.formats.torch_archive import member_has_denormals, open_archive, read_member
from inferdyno.models.graph import (
    OTHER_CONVOLUTION,
    Array,
    Convolution,
    Dim,
    Graph,
    Input,
    MalformedError,
    Shape,
    Trace,
    attention_macs,
    commonest_precision,
    dtype_precision,
    einsum_macs,
    fixed_shape,
    total_macs,
)
from inferdyno.spec.errors import UsageError
from inferdyno.spec.workload import Port

# ScalarType in torch/_export/serde/schema.py.
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16",
}  # fmt: skip
_PROGRAM = re.compile(r"(^|/)(models/[^/]+|serialized_exported_program)\.json$")
_CONVOLUTION = re.compile(r"_?(conv[123]d|convolution|conv_transpose[123]d)")
_ATTENTION = re.compile(r"_?scaled_dot_product_\w*attention\w*")
_MATMULS = ("linear", "matmul", "mm", "bmm", "mv", "dot", "_int_mm")
_ADDED_MATMULS = ("addmm", "baddbmm", "addmv")
_UNCOUNTED = re.compile(r"lstm|gru|rnn|bilinear$|tensordot|addbmm|_dot$|attention|_layer_fwd")
_VIEWS = (
    "to", "_to_copy", "type_as", "view", "reshape", "_unsafe_view", "flatten", "squeeze",
    "unsqueeze", "permute", "transpose", "t", "expand", "slice", "select", "contiguous", "clone",
    "alias",
)  # fmt: skip
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("sym_size", "sym_numel", "zeros_like", "ones_like", "new_ones"), "shape"),
    **dict.fromkeys(("topk", "argmax", "argmin", "argsort", "sort"), "rank"),
    **dict.fromkeys(("nonzero", "nms", "masked_select", "unique_dim", "_unique2"), "filter"),
    **dict.fromkeys(("cond", "while_loop"), "control"),
}


@dataclass(frozen=True)
class _Node:
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    arguments: Mapping[str, Any]
    opaque: bool
    """It holds products that are not counted, or may do."""
    name: str
    """Its module's path and its operator, or in the top module the graph's own name for it."""


@dataclass(frozen=True)
class _Program:
    nodes: Sequence[_Node]
    tensors: Mapping[str, Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    limits: Mapping[str, int]
    """The largest size that each symbol was exported for."""


def read(path: Path) -> Graph:
    with open_archive(path) as archive:
        members = sorted(name for name in archive.namelist() if _PROGRAM.search(name))
        if not members:
            raise MalformedError("it holds no program saved by torch.export.save")
        program = _parse(json.loads(read_member(archive, members[0])))
        outputs = tuple(
            Port(name, _shape(program.tensors[name], {}), _dtype(program, name))
            if name in program.tensors
            else Port(name)
            for name in program.outputs
        )
        return Graph(
            _inputs(program, path),
            outputs,
            _precision(program),
            follow(list(_steps(program)), program.inputs, program.outputs),
            partial(_trace, program),
            denormal_weights=tuple(_denormal_weights(path, archive)),
        )


def _parse(document: Any) -> _Program:
    graph, signature = document["graph_module"]["graph"], document["graph_module"]["signature"]
    inputs = [
        name
        for spec in signature["input_specs"]
        for name in _tensor_names(spec.get("user_input", {}))
    ]
    results = [spec["user_output"] for spec in signature["output_specs"] if "user_output" in spec]
    outputs = [
        next(_tensor_names(result), f"output_{index}")
        for index, result in enumerate(results)
        if "as_none" not in result["arg"]
    ]
    tensors: dict[str, Any] = {}
    nodes = list(_nodes(graph, tensors))
    ranges = document.get("range_constraints", {})
    limits = {name: span["max_val"] for name, span in ranges.items() if span.get("max_val")}
    return _Program(nodes, tensors, inputs, outputs, limits)


def _nodes(graph: Any, tensors: dict[str, Any]) -> Iterator[_Node]:
    """Also collects every tensor's description."""
    tensors.update(graph["tensor_values"])
    for node in graph["nodes"]:
        space, _, rest = node["target"].removeprefix("torch.ops.").partition(".")
        op = rest.partition(".")[0]
        arguments = {each["name"]: each["arg"] for each in node["inputs"]}
        inputs, outputs = list(_tensor_names(node["inputs"])), list(_tensor_names(node["outputs"]))
        bodies = [each["arg"]["as_graph"] for each in node["inputs"] if "as_graph" in each["arg"]]
        inner: dict[str, Any] = {}
        nested = [each for body in bodies for each in _nodes(body["graph"], inner)]
        known = space in ("aten", "prims", "quantized_decomposed", "higher_order", "_operator")
        opaque = (not known and op not in _KINDS and bool(outputs)) or _is_uncounted(op)
        if op.startswith("wrap_with_"):  # A no_grad or autocast block, which runs exactly once.
            tensors.update({name: meta for name, meta in inner.items() if name not in tensors})
            yield from nested
        elif any(each.opaque or _is_product(each.op) for each in nested):
            opaque = True
        # Modules are listed from the outermost, each as key,path,class.
        modules = (node.get("metadata") or {}).get("nn_module_stack", "")
        path = "".join(modules.rpartition(";")[2].split(",")[1:2])
        name = f"{path}/{op}" if path else "".join(outputs[:1])
        yield _Node(op, inputs, outputs, arguments, opaque, name)


def _tensor_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "as_tensor" in value:
        yield value["as_tensor"]["name"]
    elif isinstance(value, dict) and "as_tensors" in value:
        yield from (each["name"] for each in value["as_tensors"])
    elif isinstance(value, dict | list) and "as_graph" not in value:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensor_names(each)


def _dtype(program: _Program, name: str) -> str | None:
    return _DTYPES.get(program.tensors[name]["dtype"])


def _shape(tensor: Any, symbols: Mapping[str, int]) -> Shape | None:
    return fixed_shape([size_of(size, symbols) for size in tensor["sizes"]])


def _inputs(program: _Program, path: Path) -> tuple[Input, ...]:
    """The file keeps symbols such as `s27` rather than the user's names, so two are given back."""
    names: dict[str, str] = {}
    inputs = []
    for name in program.inputs:
        sizes = program.tensors[name]["sizes"]
        if (dtype := _dtype(program, name)) is None:
            raise UsageError(
                f"The input {name!r} of {path.name} has a type that inferdyno cannot feed. "
                "Export the model with a plain input type."
            )
        dims: list[Dim] = []
        for axis, size in enumerate(sizes):
            if (symbol := symbol_of(size)) is None:
                dims.append(size_of(size, {}))
                continue
            is_tokens = axis == 1 and len(sizes) == 2 and dtype in ("int32", "int64")
            plain = "batch" if axis == 0 else "sequence" if is_tokens else symbol
            dims.append(names.setdefault(symbol, symbol if plain in names.values() else plain))
        inputs.append(Input(name, tuple(dims), dtype))
    return tuple(inputs)


def _steps(program: _Program) -> Iterator[Step]:
    for node in program.nodes:
        gives_indices = node.op in ("max", "min") and len(node.outputs) == 2
        yield Step(node.op, _KINDS.get(node.op, "other"), node.inputs, node.outputs, name=node.name)
        if gives_indices:
            yield Step(node.op, "rank", node.inputs, node.outputs[1:])
        elif node.op in _VIEWS:
            yield Step(node.op, "view", node.inputs[:1], node.outputs)
        elif node.op in ("embedding", "embedding_bag", "index_select", "gather", "index"):
            places = node.arguments.get("indices", {}).get("as_optional_tensors", [{}])
            if len(node.inputs) == 2 and "as_none" not in places[0]:
                axis = node.arguments.get("dim", {}).get("as_int", 0)
                rows = size_of(program.tensors[node.inputs[0]]["sizes"][axis], {})
                yield Step(node.op, "lookup", node.inputs[1:], [], rows)


def _is_product(op: str) -> bool:
    named = op in (*_MATMULS, *_ADDED_MATMULS, "einsum")
    return named or bool(_CONVOLUTION.fullmatch(op) or _ATTENTION.fullmatch(op))


def _is_uncounted(op: str) -> bool:
    return bool(_UNCOUNTED.search(op)) and not _is_product(op) and not op.startswith("upsample")


def _factors(node: _Node) -> Sequence[str]:
    return node.inputs[1:3] if node.op in _ADDED_MATMULS else node.inputs[:2]


def _precision(program: _Program) -> str:
    examples = {
        name: tuple(
            size.get("as_int") or (size.get("as_expr", {}).get("hint") or {}).get("as_int", 1)
            for size in tensor["sizes"]
        )
        for name, tensor in program.tensors.items()
    }
    dequantized: set[str] = set()
    work = []
    for node in program.nodes:
        passed_on = node.op in _VIEWS and dequantized.intersection(node.inputs[:1])
        if node.op.startswith("dequantize") or passed_on:
            dequantized.update(node.outputs)
        elif _is_product(node.op):
            factors = _factors(node)
            precision = dtype_precision(_dtype(program, factors[0]))
            is_int8 = dequantized.issuperset(factors)
            work.append(("int8" if is_int8 else precision, _macs(node, examples) or 1))
    floats = [
        dtype for name in program.tensors if "float" in (dtype := _dtype(program, name) or "")
    ]
    return commonest_precision(work or [(dtype_precision(dtype), 1) for dtype in floats])


def _trace(program: _Program, shapes: Mapping[str, Shape], _: Mapping[str, Array]) -> Trace:
    symbols = {
        symbol: size
        for name in program.inputs
        for declared, size in zip(program.tensors[name]["sizes"], shapes[name], strict=True)
        if (symbol := symbol_of(declared))
    }
    found = {
        name: shape
        for name, tensor in program.tensors.items()
        if (shape := _shape(tensor, symbols)) is not None
    }
    return Trace(
        total_macs(_macs(node, found) for node in program.nodes),
        all(size <= program.limits.get(symbol, size) for symbol, size in symbols.items()),
        {name: found[name] for name in program.outputs if name in found},
        {node.outputs[0]: _macs(node, found) for node in program.nodes if node.outputs},
        [_convolution(node, found) for node in program.nodes if _CONVOLUTION.fullmatch(node.op)],
    )


def _is_transposed(node: _Node) -> bool:
    return "transpose" in node.op or bool(node.arguments.get("transposed", {}).get("as_bool"))


def _convolution(node: _Node, shapes: Mapping[str, Shape]) -> Convolution:
    tensors = [shapes.get(name, ()) for name in (*node.inputs[:2], *node.outputs[:1])]
    if _is_transposed(node) or len(tensors) < 3:
        return OTHER_CONVOLUTION
    x, weight, y = tensors
    strides, dilations = (
        node.arguments.get(name, {}).get("as_ints", [1]) for name in ("stride", "dilation")
    )
    return Convolution(x, weight, y, strides, dilations)


def _macs(node: _Node, shapes: Mapping[str, Shape]) -> int | None:
    if not _is_product(node.op):
        return None if node.opaque else 0
    try:
        if node.op == "einsum":
            equation = node.arguments["equation"]["as_string"]
            return einsum_macs(equation, [shapes[name] for name in node.inputs])
        x, weights = (shapes[name] for name in _factors(node))
        output = shapes[node.outputs[0]]
    except LookupError:
        return None
    if _ATTENTION.fullmatch(node.op):
        return attention_macs(x, weights[-2], output)
    if _CONVOLUTION.fullmatch(node.op):
        return math.prod(x if _is_transposed(node) else output) * math.prod(weights[1:])
    return math.prod(output) * x[-1]


def _denormal_weights(path: Path, archive: zipfile.ZipFile) -> Iterator[str]:
    for listing in archive.namelist():
        if listing.endswith(("_weights_config.json", "_constants_config.json")):
            for name, entry in json.loads(read_member(archive, listing))["config"].items():
                if entry["use_pickle"] or _DTYPES.get(entry["tensor_meta"]["dtype"]) != "float32":
                    continue
                member = archive.getinfo(f"{listing.rpartition('/')[0]}/{entry['path_name']}")
                if member_has_denormals(path, member):
                    yield name
