"""The tensors between OpenVINO's kernels. Only a layer that ends a kernel becomes an output."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

from inferdyno.engines.openvino.layers import runtime_nodes

_COPIES = ("reorder", "convert", "fakequantize", "quantize")
_MOVES = ("Reshape", "Transpose")
_BYTES, _HALVES = ("i8", "u8"), ("bf16", "f16")
_DEQUANTIZING = ("Convert", "Subtract", "Multiply")


class _Kernel(NamedTuple):
    op: str
    layers: list[Any]
    """Those of the model that it names, in order."""
    writes: str
    """The type of its result."""


def expose(model: Any, compiled: Any, device: str, every: int) -> list[list[str]]:
    """Make what the kernels of `compiled` write the model's last outputs. Returns their names."""
    from openvino import opset8

    layers = [op for op in model.get_ordered_ops() if op.get_type_name() != "Result"]
    kernels = list(_kernels(layers, compiled.get_runtime_model(), device))
    claimed = {op.get_name() for kernel in kernels for op in kernel.layers}
    ends = {_end_of(kernel, claimed).get_name(): kernel.writes for kernel in kernels}
    convolutions = (kernel for kernel in kernels if kernel.op == "convolution")
    sums = {op.get_name() for k in convolutions for op in k.layers if op.get_type_name() == "Add"}
    values = [value for op in layers if op.get_name() in ends for value in op.outputs()]
    values = [value for value in values if not _only_moves_on(value, claimed)]
    names = []
    for value in [value for value in values if value.get_element_type().is_real()][::every]:
        if (tap := _before_overwriting(value, sums)) is not None:
            names.append([*value.get_names(), value.get_node().get_friendly_name()])
            # Asked for fp32, the engine would compute the layers before it in fp32 too.
            kind = ends[value.get_node().get_name()]
            wanted = opset8.convert(tap, kind if kind in _HALVES else "f32")
            model.add_results([opset8.result(wanted)])
    return names


def _kernels(layers: list[Any], graph: Any, device: str) -> Iterator[_Kernel]:
    """Those that do more than copy."""
    places = {n: i for i, op in enumerate(layers) for out in op.outputs() for n in out.get_names()}
    places.update((op.get_friendly_name(), place) for place, op in enumerate(layers))
    for node, kernel in runtime_nodes(graph, device):
        facts = node.get_rt_info()
        listed = facts["originalLayersNames"].astype(str) if "originalLayersNames" in facts else ""
        own = sorted(places[name] for name in listed.split(",") if name in places)
        if own and kernel.op.lower() not in _COPIES:
            writes = node.get_output_element_type(0).get_type_name()
            yield _Kernel(kernel.op.lower(), [layers[place] for place in own], writes)


def _reader(op: Any, *kinds: str) -> Any:
    readers = (each.get_node() for each in op.output(0).get_target_inputs())
    return next((each for each in readers if each.get_type_name() in kinds), None)


def _end_of(kernel: _Kernel, claimed: set[str]) -> Any:
    """The layer that gives the kernel's result as real values."""
    last = kernel.layers[-1]
    bias = _reader(last, "Add") if last.get_type_name() == "MatMul" else None
    if bias is not None and bias.get_name() not in claimed:  # A product does not name its bias.
        last = bias
    if kernel.writes in _BYTES and (following := _reader(last, "FakeQuantize")) is not None:
        last = following
    rounding = last.input_value(0).get_node() if last.get_type_name() == "Convert" else last
    # ONNX's pair becomes FakeQuantize, Convert to bytes, Convert back, Subtract and Multiply.
    while rounding.get_type_name() == "FakeQuantize" and last.get_type_name() != "Multiply":
        kinds = ("Convert",) if last.get_type_name() == "FakeQuantize" else _DEQUANTIZING
        if (following := _reader(last, *kinds)) is None:
            break
        last = following
    return last


def _only_moves_on(value: Any, claimed: set[str]) -> bool:
    """Whether its one reader is a kernel that only moves it, and that is tapped in its place.

    With a second reader there, OpenVINO 2026.5 applies an int8 product's scale twice.
    """
    readers = [each.get_node() for each in value.get_target_inputs()]
    return [op.get_type_name() in _MOVES and op.get_name() in claimed for op in readers] == [True]


def _before_overwriting(value: Any, sums: set[str]) -> Any:
    """The value, or a copy of it that keeps its fused sum. None where no copy can.

    A convolution adds its result into the other term of a residual sum, but only if all else that
    reads that term leads to the convolution. So those readers and the tap get a 1x1 pooling of it.
    """
    from openvino import opset1

    readers = list(value.get_target_inputs())
    others = [each for each in readers if each.get_node().get_name() not in sums]
    if len(others) == len(readers):
        return value
    if not others:
        return None
    ones = [1] * (len(value.get_partial_shape()) - 2)
    copy = opset1.max_pool(value, ones, [0] * len(ones), [0] * len(ones), ones).output(0)
    for reader in others:
        reader.replace_source_output(copy)
    return copy
