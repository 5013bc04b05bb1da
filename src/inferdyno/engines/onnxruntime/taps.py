"""The tensors between ONNX Runtime's kernels.

More outputs in the model would undo fusions. So they are added to the graph that the engine saves
once it has optimised, which is then loaded as it stands.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from inferdyno.engines import onnx_wire as wire
from inferdyno.engines.interface import Arrays
from inferdyno.engines.onnxruntime import session as sessions
from inferdyno.engines.onnxruntime.saved_graph import Node, read_graphs
from inferdyno.engines.taps import Keep, Tapper
from inferdyno.engines.tensors import match_ports
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_BLOCKED = "com.microsoft.nchwc"
_COPIES = ("Cast", "DequantizeLinear", "QuantizeLinear", "ReorderInput", "ReorderOutput")
_FLOATS = ("tensor(float)", "tensor(float16)", "tensor(double)")
# The place among a kernel's inputs of its result's scale, which its zero point follows.
_SCALE_AT = {
    "QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"), 3),
    **dict.fromkeys(("QLinearSigmoid", "QLinearSoftmax"), 3),
}  # fmt: skip
_KEEP_SCALE = (
    "Flatten", "Gather", "MaxPool", "NhwcMaxPool", "Pad", "Reshape", "Resize", "Slice", "Split",
    "Squeeze", "Transpose", "Unsqueeze",
)  # fmt: skip


def tapper(artifact: Artifact, target: Target, scratch: str, every: int) -> Tapper:
    """For the providers whose graphs can be saved."""
    import onnxruntime

    path = Path(scratch, "optimised.onnx")

    def saving(options: Any) -> None:
        options.optimized_model_filepath = str(path)
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "weights")

    def as_saved(options: Any) -> None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False

    session = sessions.open_session(artifact, target, saving)
    inputs = _in_order(artifact.inputs, session.get_inputs())
    outputs = _in_order(artifact.outputs, session.get_outputs())
    del session
    (nodes,) = read_graphs(path.read_bytes())
    taps, more = _exposed(nodes, inputs, outputs, every)
    with path.open("ab") as file:
        file.write(wire.field(7, more))
    saved = replace(artifact, path=str(path))
    session = sessions.open_session(saved, target, as_saved)
    fetched = [each.name for each in session.get_outputs() if each.type in _FLOATS]
    fetched = [name for name in fetched if name in taps]
    blocked = _blocked(nodes)

    def run(arrays: Arrays, keep: Keep) -> list[Any]:
        feed = {
            name: array.astype(object) if array.dtype.kind == "U" else array
            for name, array in zip(inputs, arrays.values())
        }
        values = session.run([*outputs, *fetched], feed)
        for name, tensor in zip(fetched, values[len(outputs) :]):
            keep([taps[name]], _unblocked(tensor) if name in blocked else tensor)
        return list(values[: len(outputs)])

    return run


def _in_order(ports: Any, tensors: Sequence[Any]) -> list[str]:
    return [tensors[index].name for index in match_ports(ports, [(t.name,) for t in tensors])]


def _exposed(
    nodes: Sequence[Node], inputs: Sequence[str], outputs: Sequence[str], every: int
) -> tuple[dict[str, str], bytes]:
    """Each new output with the tensor that it stands for, and what the graph must gain."""
    scales: dict[str, tuple[str, ...]] = {}
    written: list[str] = []
    varying = set(inputs)
    for node in nodes:
        if node.op in _SCALE_AT and any(own := node.reads[_SCALE_AT[node.op] :][:2]):
            scales[node.writes[0]] = own
        elif node.op in _KEEP_SCALE and node.reads[0] in scales:
            kept = node.writes if node.op == "Split" else node.writes[:1]
            scales.update(dict.fromkeys(kept, scales[node.reads[0]]))
        if node.bodies or (node.op != "Shape" and not varying.isdisjoint(node.reads)):
            varying.update(filter(None, node.writes))
            if node.op not in _COPIES:
                written += (name for name in node.writes if name and name not in outputs)
    rounded = _rounded_for_all(nodes)
    taps, more = {}, []
    for name in (rounded.get(name, name) for name in written[::every]):
        tap = f"{name}/inferdyno" if name in scales else name
        if name in scales:
            more.append(wire.graph_node("DequantizeLinear", (name, *scales[name]), tap))
        taps[tap] = name
        more.append(wire.graph_output(tap))
    return taps, b"".join(more)


def _rounded_for_all(nodes: Sequence[Node]) -> dict[str, str]:
    """For a tensor that float kernels too read only once it is rounded: the rounded one.

    A residual sum would otherwise be blamed for the rounding that was meant for a product.
    """
    readers: defaultdict[str, set[str]] = defaultdict(set)
    for node in (node for node in nodes if node.op != "Shape"):
        for name in node.reads:
            readers[name].add(node.op)
    return {
        node.reads[0]: node.writes[0]
        for node in nodes
        if node.op == "QuantizeLinear"
        and readers[node.reads[0]] == {node.op}
        and "DequantizeLinear" in readers[node.writes[0]]
    }


def _blocked(nodes: Sequence[Node]) -> set[str]:
    """The tensors whose channels lie in blocks. Ordinary operators pass that layout on."""
    blocked: set[str] = set()
    for node in nodes:
        if node.op != "ReorderOutput" and (node.domain == _BLOCKED or blocked & {*node.reads}):
            blocked.update(filter(None, node.writes))
    return blocked


def _unblocked(tensor: Any) -> Any:
    if tensor.ndim != 4:
        return tensor
    batch, _, height, width = tensor.shape
    blocks = tensor.reshape(batch, -1, height, width, _block_size())
    return blocks.transpose(0, 1, 4, 2, 3).reshape(tensor.shape)


@functools.lru_cache(maxsize=None)
def _block_size() -> int:
    """It depends on the CPU, and shows in how far the engine pads four channels."""
    import onnxruntime

    graph = wire.graph_node("ReorderInput", ["x"], "y", _BLOCKED) + wire.field(2, "probe")
    graph += wire.graph_input("x", wire.FLOAT) + wire.graph_output("y", wire.FLOAT)
    opsets = wire.field(8, wire.field(2, 13), wire.field(1, _BLOCKED) + wire.field(2, 1))
    model = wire.field(1, 7) + wire.field(7, graph) + opsets
    session = onnxruntime.InferenceSession(model, providers=[sessions.CPU])
    return int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
