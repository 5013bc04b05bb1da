"""ONNX Runtime's kernels, read from its profiles, and their places in the optimised graph."""

from __future__ import annotations

import bisect
import itertools
import json
import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Tuple

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.onnxruntime import session as sessions
from inferdyno.engines.onnxruntime.saved_graph import Node, nodes_for, read_graphs, untaken
from inferdyno.engines.profiling import HOST_TIMES, Recording, shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs, product_macs
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel, Target
from inferdyno.spec.workload import Artifact

_Event = Dict[str, Any]
_Place = Tuple[str, ...]
"""A kernel's name, after those of the nodes around it. Names may repeat from graph to graph."""

_SUFFIX = "_kernel_time"
_DETAILS = (
    "op_name", "provider", "node_index", "graph_index", "input_type_shape", "output_type_shape",
)  # fmt: skip
_PRECISIONS = {
    "float": "fp32", "double": "fp64", "float16": "fp16", "bfloat16": "bf16", "int8": "int8",
    "uint8": "int8",
}  # fmt: skip
_NO_ARITHMETIC = frozenset((
    "Cast", "DequantizeLinear", "DynamicQuantizeLinear", "Flatten", "Identity", "If", "Loop",
    "MemcpyFromHost", "MemcpyToHost", "QuantizeLinear", "ReorderInput", "ReorderOutput", "Reshape",
    "Scan", "Shape", "Squeeze", "Unsqueeze",
))  # fmt: skip
# These take floats, and quantize them inside.
_DYNAMIC_INT8 = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger", "QLinearConv")
_PRODUCTS = (
    "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul",
    "MatMulNBits",
)  # fmt: skip
_TRANSPOSING_PRODUCTS = ("Gemm", "FusedGemm", "QGemm", "FusedMatMul")
_ADDED = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")
_CONTROL = ("If", "Loop", "Scan")
_DTYPES = {"float": "float32", "double": "float64"}
_LARGEST_GRAPH = 16 << 20
"""Versions before 1.16 cannot leave the weights out."""


def read_kernels(path: str, target: Target) -> list[Kernel]:
    """The kernels in a profile of one call, in the order in which they started."""
    nodes, _ = _kernel_events(path)
    kernels = [_kernel_of(event, target) for event in sorted(nodes, key=lambda event: event["ts"])]
    if any(_is_subgraph(event["args"]) for event in nodes):
        # A subgraph hides its precision and its work, and the remainder would pass for the whole.
        return [replace(kernel, precision=None, macs=0) for kernel in kernels]
    if any(kernel.op == "MatMulNBits" for kernel in kernels):
        # It takes floats, whether it multiplies them as they are or rounds them to int8 first.
        return [replace(kernel, precision=None) for kernel in kernels]
    return kernels


def _is_subgraph(details: dict[str, Any]) -> bool:
    """Whether an event with these arguments is of many nodes that a provider compiled."""
    if details["provider"] == sessions.ROUTES["dml"].provider:
        return bool(details["op_name"].startswith("DmlFusedNode"))
    return details["provider"] not in (sessions.CPU, sessions.CUDA)


def _kernel_of(event: _Event, target: Target) -> Kernel:
    """From one of the profile's events."""
    details = event["args"]
    op = details["op_name"]
    # Each tensor is one {type: shape} pair.
    inputs = [pair for tensor in details.get("input_type_shape", ()) for pair in tensor.items()]
    outputs = [pair for tensor in details.get("output_type_shape", ()) for pair in tensor.items()]
    kind, index = settings.split_device(target, sessions.ROUTES)
    provider = details["provider"]
    devices = {sessions.CPU: "cpu", sessions.CUDA: settings.device_name("cuda", index)}
    device = devices.get(provider, target.device)
    if provider == sessions.ROUTES[kind].provider:
        device = target.device
    return Kernel(
        name=event["name"][: -len(_SUFFIX)],
        op=op,
        device=device,
        precision=_precision(op, [dtype for dtype, _ in inputs]),
        macs=_macs(op, [shape for _, shape in inputs], outputs[0][1]) if outputs else 0,
        duration_ns=int(event["dur"]) * 1000,
    )


def _precision(op: str, dtypes: list[str]) -> str | None:
    if op in _NO_ARITHMETIC:
        return None
    if op in _DYNAMIC_INT8:
        return "int8"
    return next((_PRECISIONS[dtype] for dtype in dtypes if dtype in _PRECISIONS), None)


def _macs(op: str, inputs: list[list[int]], output: list[int]) -> int:
    if not inputs or not inputs[0]:
        return 0
    first = inputs[0]
    if op in _PRODUCTS:
        return product_macs(output, first[-1])
    if op in _TRANSPOSING_PRODUCTS:
        return matrix_macs(first, output)
    # Scales, zero points and biases lie between the operands, and have lower ranks.
    weights = next((shape for shape in inputs[1:] if len(shape) == len(first)), None)
    if op in _CONVOLUTIONS and weights:
        return filter_macs(output, weights, weights[0])
    if op == "ConvTranspose" and weights:
        return filter_macs(first, weights, weights[0])
    if op in ("Attention", "QAttention", "MultiHeadAttention") and len(inputs) > 2:
        if len(inputs[1]) == 2:
            projections = filter_macs(first, inputs[1], first[-1])
            return projections + 2 * math.prod(output) * first[-2]
        if len(inputs[1]) == len(inputs[2]) == len(first):
            return attention_macs(first, inputs[1], inputs[2])
    return 0


class SessionProfiler:
    """`bind` makes the adapter's own caller for a session, so that calls are made as when timed."""

    def __init__(
        self,
        artifact: Artifact,
        target: Target,
        arrays: Arrays,
        scratch: str,
        bind: Callable[[Any], Any],
    ) -> None:
        self._target, self._graph_path = target, Path(scratch, "graph.onnx")

        def configure(options: Any) -> None:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(scratch, "profile")
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            # A graph in which a provider has compiled nodes cannot be saved.
            if target.device.partition(":")[0] in ("cpu", "cuda"):
                options.optimized_model_filepath = str(self._graph_path)
                key = "session.optimized_model_external_initializers_file_name"
                options.add_session_config_entry(key, "weights")

        self._session = sessions.open_session(artifact, target, configure)
        self._loaded = bind(self._session)
        self._inputs = self._loaded.put(arrays)

    def run(self, _: None) -> object:
        return self._loaded.run(self._inputs)

    def read(self) -> None:
        """The engine keeps its events until the end."""

    def finish(self) -> Recording:
        calls = _calls(*_kernel_events(self._session.end_profiling()))
        # A branch may run in some calls only.
        events = dict(pair for call in reversed(calls) for pair in _placed(call))
        counts = Counter(place for place, _ in _placed(calls[-1]))
        content = self._graph_path.read_bytes() if self._graph_path.exists() else b""
        kernels = {place: _kernel_of(event, self._target) for place, event in events.items()}
        nodes, members = _nodes_at(kernels, content), self._members(list(events.values()))
        steps = [
            _step(kernels[at], event, nodes[at], members.get(event["name"], ()), counts[at] or 1)
            for at, event in events.items()
        ]
        # These claim their own source nodes, which would otherwise pass for fused into others.
        idle = [
            replace(
                _named(Step(Kernel(node.name, node.op, "cpu"), count=0), node), reads=(), writes=()
            )
            for node in untaken(nodes.values())
        ]
        rows = []
        for call in calls:
            times = dict.fromkeys(events, 0.0)
            for place, event in _placed(call):
                times[place] += _own_us(event) * 1000
            rows.append([*times.values(), *[0.0] * len(idle)])
        queued = self._target.device.partition(":")[0] in ("cuda", "dml")
        return Recording(
            [*steps, *idle],
            rows,
            (".onnx", content) if 0 < len(content) <= _LARGEST_GRAPH else None,
            notices=(HOST_TIMES,) if queued else (),
        )

    def _members(self, events: list[_Event]) -> dict[str, tuple[str, ...]]:
        """The nodes in each subgraph that a provider compiled. Both are in the order made."""
        assignments = getattr(self._session, "get_provider_graph_assignment_info", list)
        members: dict[str, tuple[str, ...]] = {}
        fused = sorted((e for e in events if _is_subgraph(e["args"])), key=_node_index)
        for provider in {event["args"]["provider"] for event in fused}:
            own = [event["name"] for event in fused if event["args"]["provider"] == provider]
            parts = [part for part in assignments() if part.ep_name == provider]
            if len(parts) == len(own):
                for name, part in zip(own, parts):
                    members[name] = tuple(node.name for node in part.get_nodes())
        return members


def _node_index(event: _Event) -> int:
    return int(event["args"].get("node_index", event["args"].get("graph_index", 0)))


def _kernel_events(path: str) -> tuple[list[_Event], list[int]]:
    """The kernels, each listed when it ended, and the times at which the calls began."""
    shared: dict[str, dict[str, Any]] = {}

    def slim(item: dict[str, Any]) -> dict[str, Any]:
        """Every call repeats a kernel's details, which are most of the file."""
        if "op_name" not in item:
            return item
        details = {key: item[key] for key in _DETAILS if key in item}
        return shared.setdefault(repr(details), details)

    with open(path, encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False, object_hook=slim)
    kernels = [e for e in events if e.get("cat") == "Node" and e["name"].endswith(_SUFFIX)]
    return kernels, sorted(event["ts"] for event in events if event["name"] == "model_run")


def _calls(events: list[_Event], starts: list[int]) -> list[list[_Event]]:
    """Each call's outermost kernels. Those in a branch or a loop go under its key `inner`."""
    threads: defaultdict[int, list[_Event]] = defaultdict(list)
    for event in events:
        ended = threads[event["tid"]]
        if event["args"]["op_name"] in _CONTROL:
            first = len(ended)
            while first and ended[first - 1]["ts"] >= event["ts"]:
                first -= 1
            event["inner"], ended[first:] = ended[first:], []
        ended.append(event)
    calls: list[list[_Event]] = [[] for _ in starts]
    for event in sorted(itertools.chain(*threads.values()), key=lambda event: event["ts"]):
        calls[bisect.bisect_right(starts, event["ts"]) - 1].append(event)
    return calls


def _own_us(event: _Event) -> float:
    """The gaps between inner kernels are mostly the profiler's, and no kernel's, as outside."""
    inner = event.get("inner")
    span = inner[-1]["ts"] + inner[-1]["dur"] - inner[0]["ts"] if inner else 0
    return float(max(event["dur"] - span, 0))


def _placed(events: list[_Event], around: _Place = ()) -> Iterator[tuple[_Place, _Event]]:
    """With those inside them, each before the node that ran it, as the source lists them."""
    for event in events:
        place = (*around, event["name"])
        yield from _placed(event.get("inner", ()), place)
        yield place, event


def _nodes_at(kernels: dict[_Place, Kernel], model: bytes) -> dict[_Place, Node]:
    scopes: defaultdict[_Place, list[_Place]] = defaultdict(list)
    for place in sorted(kernels, key=len):
        scopes[place[:-1]].append(place)
    nodes: dict[_Place, Node] = {}
    for around, places in scopes.items():
        graphs = nodes[around].bodies if around else read_graphs(model)
        nodes.update(zip(places, nodes_for([kernels[place] for place in places], graphs)))
    return nodes


def _step(kernel: Kernel, event: _Event, node: Node, members: tuple[str, ...], count: int) -> Step:
    details = event["args"]
    if _is_subgraph(details):  # The type of its inputs says nothing of its arithmetic.
        kernel = replace(kernel, precision=None)
    tensors = (*details.get("input_type_shape", ()), *details.get("output_type_shape", ()))
    shapes = shapes_text(
        (_DTYPES.get(kind, kind), dims) for tensor in tensors for kind, dims in tensor.items()
    )
    if kernel.op in _ADDED:
        return Step(kernel, shapes, count, reads=node.reads, writes=node.writes, added=True)
    step = _named(Step(kernel, shapes, count), node)
    return replace(step, nodes=members or step.nodes)


def _named(step: Step, node: Node) -> Step:
    """With the names that tie it to the source, and to other steps."""
    name = re.sub(r"(_token_\d+|_nhwc)+$", "", node.name)
    # A kernel in the blocked layout is named after the tensor that it made before its last fusions.
    blocked = re.fullmatch(r"(.+?)(_bn|_mul)?_nchwc", name)
    then = ["Add"] if blocked and step.kernel.op == "Conv" and any(node.reads[3:]) else []
    then += [node.activation] if blocked and node.activation else []
    return replace(
        step,
        nodes=() if blocked or not name else (name,),
        tensors=(blocked[1], f"{blocked[1]}{blocked[2] or ''}") if blocked else node.writes,
        then=tuple(then),
        reads=tuple(filter(None, node.reads)),
        writes=tuple(filter(None, node.writes)),
    )
