"""The optimised graph that ONNX Runtime saves, read without the onnx package.

The numbers are those of the fields in onnx.proto.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Collection, Iterator, NamedTuple, Sequence

from inferdyno.engines.onnx_wire import fields, texts
from inferdyno.spec.target import Kernel


class Node(NamedTuple):
    name: str
    op: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    activation: str | None = None
    bodies: tuple[Sequence[Node], ...] = ()
    """The branches of an If, or the body of a Loop or a Scan."""
    domain: str = ""


def read_graphs(model: bytes) -> list[Sequence[Node]]:
    """The model's one graph; none if `model` is empty."""
    return [_graph(graph) for graph in fields(memoryview(model), 7)]


def nodes_for(kernels: Sequence[Kernel], graphs: Sequence[Sequence[Node]]) -> list[Node]:
    """By name, in any of the graphs. Nodes with none are saved in the order in which they run."""
    ran, names = Counter(kernel.op for kernel in kernels), {kernel.name for kernel in kernels}

    def misfit(graph: Sequence[Node]) -> int:
        listed = Counter(node.op for node in graph)
        strangers = sum(bool(node.name) and node.name not in names for node in graph)
        return sum(((listed - ran) + (ran - listed)).values()) + strangers

    unnamed: defaultdict[str, list[Node]] = defaultdict(list)
    taken: Sequence[Node] = min(graphs, key=misfit) if graphs else ()
    named = {node.name: node for graph in (*graphs, taken) for node in graph if node.name}
    for node in reversed(taken):
        if not node.name:
            unnamed[node.op].append(node)
    return [
        named.get(kernel.name)
        or (unnamed[kernel.op].pop() if unnamed[kernel.op] else Node(kernel.name, kernel.op))
        for kernel in kernels
    ]


def untaken(ran: Collection[Node]) -> Iterator[Node]:
    """The nodes, at any depth, of the branches in which none of these lies."""
    known = set(map(id, ran))
    pending = [body for node in ran for body in node.bodies if known.isdisjoint(map(id, body))]
    while pending:
        for node in pending.pop():
            pending += node.bodies
            yield node


def _graph(proto: memoryview) -> list[Node]:
    return [_node(node) for node in fields(proto, 1)]


def _node(proto: memoryview) -> Node:
    attributes = list(fields(proto, 5))
    activations = (
        text
        for attribute in attributes
        if texts(attribute, 1) == ("activation",)
        for text in texts(attribute, 4)
    )
    bodies = tuple(_graph(body) for attribute in attributes for body in fields(attribute, 6))
    name, op, domain = ("".join(texts(proto, number)) for number in (3, 4, 7))
    reads, writes = texts(proto, 1), texts(proto, 2)
    return Node(name, op, reads, writes, next(activations, None), bodies, domain)
