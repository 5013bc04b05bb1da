"""A model's operators under their own names, which a profile's kernels are tied to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from inferdyno.models.graph import Graph, Shape
from inferdyno.spec.layers import SourceNode

_STORED = ("Constant", "Const", "Parameter", "Result", "const")


def source_nodes(graph: Graph, shapes: Mapping[str, Shape]) -> list[SourceNode]:
    """At these input shapes. Empty for a format whose graph is not read, such as TorchScript."""
    macs = graph.trace(shapes, {}).macs_by_output if graph.trace else {}
    nodes: list[SourceNode] = []
    makers: dict[str, int] = {}
    uses: Counter[str] = Counter()
    for step in graph.flow.operators:
        if step.op in _STORED or not step.outputs:
            continue
        uses[step.name] += 1
        name = step.name if uses[step.name] == 1 else f"{step.name}#{uses[step.name]}"
        reads = tuple(dict.fromkeys(makers[each] for each in step.inputs if each in makers))
        tensors = tuple(filter(None, step.tensor_names or step.outputs))
        varies = not graph.flow.varying.isdisjoint(step.outputs)
        makers.update(dict.fromkeys(filter(None, step.outputs), len(nodes)))
        nodes.append(
            SourceNode(name, step.op, reads, tensors, varies, macs.get(step.outputs[0]) or 0)
        )
    return nodes
