"""The tensors between OpenVINO's kernels. Only a layer that ends a kernel becomes an output."""

from __future__ import annotations

from typing import Any, Iterator

from inferdyno.engines.openvino.layers import runtime_nodes

_COPIES = ("reorder", "convert", "fakequantize", "quantize")
_BYTES = ("i8", "u8")
_DEQUANTIZING = ("Convert", "Subtract", "Multiply")


def kernel_ends(model: Any, graph: Any, device: str) -> list[Any]:
    """Values of `model`, in order. `graph` is the runtime model that it was compiled into."""
    layers = [op for op in model.get_ordered_ops() if op.get_type_name() != "Result"]
    places = {op.get_name(): place for place, op in enumerate(layers)}
    named = {n: op for op in layers for value in op.outputs() for n in value.get_names()}
    named.update((op.get_friendly_name(), op) for op in layers)
    ends = set()
    for node, kernel in runtime_nodes(graph, device):
        facts = node.get_rt_info()
        listed = facts["originalLayersNames"].astype(str) if "originalLayersNames" in facts else ""
        own = [places[named[n].get_name()] for n in listed.split(",") if n in named]
        if own and kernel.op.lower() not in _COPIES:
            rounds = node.get_output_element_type(0).get_type_name() in _BYTES
            last = _past_rounding(layers[max(own)]) if rounds else layers[max(own)]
            ends.add(places[last.get_name()])
    values = (value for place in sorted(ends) for value in layers[place].outputs())
    return [value for value in values if value.get_element_type().is_real()]


def _readers(op: Any) -> Iterator[Any]:
    return (each.get_node() for each in op.output(0).get_target_inputs())


def _past_rounding(op: Any) -> Any:
    """The layer that gives real values again, where `op` ends in a rounding to bytes."""
    if op.get_type_name() != "FakeQuantize":
        op = next((each for each in _readers(op) if each.get_type_name() == "FakeQuantize"), op)
    if op.get_type_name() not in ("FakeQuantize", "Convert", "Subtract"):
        return op
    # ONNX's pair becomes FakeQuantize, Convert to bytes, Convert back, Subtract and Multiply.
    while op.get_type_name() != "Multiply":
        wanted = ("Convert",) if op.get_type_name() == "FakeQuantize" else _DEQUANTIZING
        following = next((each for each in _readers(op) if each.get_type_name() in wanted), None)
        if following is None:
            break
        op = following
    return op


def expose(model: Any, values: list[Any], kind: Any) -> list[list[str]]:
    """Make these the model's last outputs, and return each one's names.

    They get `kind`, the type in which the kernels compute. Asked for fp32, the engine would compute
    the layers before each of them in fp32 too.
    """
    from openvino import opset8

    names = [[*value.get_names(), value.get_node().get_friendly_name()] for value in values]
    model.add_results([opset8.result(opset8.convert(value, kind)) for value in values])
    return names
