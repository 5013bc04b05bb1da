"""An ONNX file node by node, each in a session of its own on the CPU."""

from __future__ import annotations

import os
from typing import Any, Iterator, Sequence

import numpy as np

from inferdyno.engines import onnx_wire as wire
from inferdyno.engines.onnxruntime.session import CPU
from inferdyno.engines.taps import Operation, Operations

_ELEMENTS = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7,
    "object": 8, "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
_WEIGHTS_APART = 4
"""Before this version of the format, weights had to be listed as inputs."""


def operations(path: str, inputs: Sequence[str], outputs: Sequence[str]) -> Operations:
    """A branch or a loop is one node."""
    model = wire.mapped(path)
    graph = next(wire.fields(model, 7))
    version = max(model[1] if model[0] == 1 << 3 else 0, _WEIGHTS_APART)
    head = wire.field(1, version) + b"".join(wire.field(n, *wire.fields(model, n)) for n in (8, 25))
    weights = {"".join(wire.texts(dense, 8)): (5, dense) for dense in wire.fields(graph, 5)}
    for sparse in wire.fields(graph, 15):
        weights["".join(wire.texts(next(wire.fields(sparse, 1)), 8))] = (15, sparse)
    made, nodes = set(inputs), []
    for index, node in enumerate(wire.fields(graph, 1)):
        op, names = "".join(wire.texts(node, 4)), list(dict.fromkeys(_names_read(node)))
        reads = tuple(name for name in names if name in made)
        writes = tuple(filter(None, wire.texts(node, 2)))
        parts = [(1, node), *(weights[n] for n in names if n in weights and n not in made)]
        piece = _Piece(head, parts, reads, writes, os.path.dirname(path))
        name = "".join(wire.texts(node, 3)) or f"{op}_{index}"
        nodes.append(Operation(name, op, reads, writes, piece.run))
        made.update(writes)
    return Operations(inputs, outputs, nodes)


def _names_read(node: memoryview) -> Iterator[str]:
    """A body may read any tensor from around it."""
    yield from wire.texts(node, 1)
    for attribute in wire.fields(node, 5):
        for body in wire.fields(attribute, 6):
            for inner in wire.fields(body, 1):
                yield from _names_read(inner)


def _as_fed(value: Any) -> Any:
    if isinstance(value, list):
        return value
    return np.asarray(value, object if value.dtype.kind == "U" else None, order="C")


class _Piece:
    """It is loaded on its first call, whose values give its inputs' types."""

    def __init__(
        self,
        head: bytes,
        parts: Sequence[tuple[int, memoryview]],
        reads: Sequence[str],
        writes: Sequence[str],
        folder: str,
    ) -> None:
        self._head, self._parts, self._folder = head, parts, folder
        self._reads, self._writes = reads, writes
        self._session: Any = None

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        feed = dict(zip(self._reads, map(_as_fed, values)))
        self._session = self._session or self._open(feed)
        return list(self._session.run(None, feed))

    def _open(self, feed: dict[str, Any]) -> Any:
        import onnxruntime

        graph = [wire.field(2, "node"), *(wire.field(*part) for part in self._parts)]
        for name, value in feed.items():
            sequence = isinstance(value, list)
            dtype = (value[0].dtype.name if value else "float32") if sequence else value.dtype.name
            graph.append(wire.graph_input(name, _ELEMENTS[dtype], sequence=sequence))
        graph += map(wire.graph_output, self._writes)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Each of hundreds of sessions would keep threads and an arena of its own.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, self._folder)
        model = self._head + wire.field(7, b"".join(graph))
        return onnxruntime.InferenceSession(model, options, [CPU], enable_fallback=False)
