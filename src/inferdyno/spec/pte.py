"""What an ExecuTorch file's `forward` takes, gives and runs. Its runtime does not say.

The numbers are places in ExecuTorch's program.fbs, and in schema.fbs of its XNNPACK backend.
"""

from __future__ import annotations

import math
import mmap
import struct
from typing import Any, Iterator, NamedTuple, Sequence

from inferdyno.spec.flat_tables import FlatTable

METHOD = "forward"
XNNPACK = "XnnpackBackend"

_INT, _BOOL, _DOUBLE, _TENSOR = 2, 3, 4, 5
_NUMBERS = {_INT: "q", _BOOL: "?", _DOUBLE: "d"}
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_IN_A_SEGMENT = 1
_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
    7: "float64", 11: "bool", 15: "bfloat16",
}  # fmt: skip
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
_LEFT_OPERAND = {"aten::mm": 0, "aten::bmm": 0, "aten::linear": 0, "aten::addmm": 1}

_XNN_PRECISIONS = {
    1: "fp32", 2: "fp16", 3: "int8", 4: "int8", 9: "int8", 11: "int8", 13: "fp32", 14: "bf16",
}  # fmt: skip
_XNN_PRODUCTS = {
    2: ("FullyConnected", (0, 1, 3)),
    7: ("Conv2d", (15, 16, 18)),
    13: ("DepthwiseConv2d", (15, 16, 18)),
    37: ("BatchMatrixMultiply", (0, 1, 2)),
    39: ("ConvTranspose2d", (15, 16, 18)),
}
"""Each one's name, and the fields of its input, its weights and its output."""
_XNN_QUANTIZED_VALUE = 2


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    """Where a size is free, its upper bound."""
    dtype: str | None
    order: tuple[int, ...]
    """Its axes in memory, the outermost first."""


class Operator(NamedTuple):
    name: str
    backend: str | None
    """The delegate that runs it; None for the runtime's own, portable kernels."""
    precision: str | None = None
    macs: int = 0


class Method(NamedTuple):
    inputs: Sequence[Any]
    """Each is a `Tensor`, or the value that export fixed."""
    outputs: Sequence[Any]
    operators: Sequence[Operator]
    """In order. A delegate other than XNNPACK is one."""


def read_method(path: str) -> Method | None:
    """None if there is no `forward`. Raises one of `flat_tables.FAULTS` for a damaged file."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[4:6] != b"ET":
            raise ValueError("it lacks the format's mark")
        program = FlatTable.root(data)
        # An extended header says where the flatbuffer's segments start.
        base = struct.unpack_from("<Q", data, 24)[0] if data[8:10] == b"eh" else 0
        segments = [(base + s.number(0, "Q"), s.number(1, "Q")) for s in program.tables(4)]
        if any(size and start + size > len(data) for start, size in segments):
            raise ValueError("its weights run past the end of the file")
        plan = next((each for each in program.tables(1) if each.text(0) == METHOD), None)
        if plan is None:
            return None

        def delegated(delegate: FlatTable) -> Iterator[Operator]:
            if (backend := delegate.text(0)) != XNNPACK:
                return iter([Operator(backend, backend)])
            place, index = delegate.table(1).number(0, "b"), delegate.table(1).number(1, "I")
            if place == _IN_A_SEGMENT:
                return _xnnpack_operators(data, segments[index][0])
            return _xnnpack_operators(program.tables(3)[index].raw(0), 0)

        values = [_value(each) for each in plan.tables(2)]
        names, delegates = [each.text(0) for each in plan.tables(6)], plan.tables(7)
        operators: list[Operator] = []
        for step in (step for chain in plan.tables(5) for step in chain.tables(2)):
            kind, call = step.number(0, "B"), step.table(1)
            if kind == _KERNEL_CALL:
                arguments = [values[index] for index in call.numbers(1, "i")]
                operators.append(_portable(names[call.number(0, "i")], arguments))
            elif kind == _DELEGATE_CALL:
                operators += delegated(delegates[call.number(0, "i")])
        inputs, outputs = ([values[i] for i in plan.numbers(field, "i")] for field in (3, 4))
        return Method(inputs, outputs, operators)


def _value(value: FlatTable) -> Any:
    kind = value.number(0, "B")
    if kind == _TENSOR:
        tensor = value.table(1)
        dtype = _DTYPES.get(tensor.number(0, "b"))
        return Tensor(tensor.numbers(2, "i"), dtype, tensor.numbers(3, "B"))
    if kind not in _NUMBERS:
        return None
    return {_INT: int, _BOOL: bool, _DOUBLE: float}[kind](value.table(1).number(0, _NUMBERS[kind]))


def _portable(name: str, arguments: Sequence[Any]) -> Operator:
    """The last argument is the result."""
    macs = 0
    if name == "aten::convolution":
        is_transposed = arguments[6]
        positions = arguments[0 if is_transposed else -1]
        macs = math.prod(positions.shape) * math.prod(arguments[1].shape[1:])
    elif name in _LEFT_OPERAND:
        macs = math.prod(arguments[-1].shape) * arguments[_LEFT_OPERAND[name]].shape[-1]
    dtype = next((each.dtype for each in arguments if isinstance(each, Tensor)), None)
    return Operator(name, None, _PRECISIONS.get(dtype or ""), macs)


def _xnnpack_operators(data: Any, start: int) -> Iterator[Operator]:
    """Its tensors have their channels last."""
    if data[start + 4 : start + 6] == b"XH":  # A header, which says where the graph starts.
        start += struct.unpack_from("<I", data, start + 10)[0]
    graph, tensors = FlatTable.root(data, start), {}
    for value in graph.tables(2):
        tensor = value.table(1)
        tensor = tensor.table(0) if value.number(0, "B") == _XNN_QUANTIZED_VALUE else tensor
        tensors[tensor.number(6, "I")] = tensor
    for node in graph.tables(1):
        if (product := _XNN_PRODUCTS.get(node.number(0, "B"))) is None:
            yield Operator("XNNPACK operator", XNNPACK)
            continue
        name, fields = product
        operands = [tensors[node.table(1).number(field, "I")] for field in fields]
        given, weights, made = (each.numbers(2, "I") for each in operands)
        if "Conv" in name:
            positions = given if name == "ConvTranspose2d" else made
            macs = math.prod(positions[:-1]) * math.prod(weights)
        else:
            macs = math.prod(made) * given[-1]
        yield Operator(name, XNNPACK, _XNN_PRECISIONS.get(operands[0].number(0, "h")), macs)
