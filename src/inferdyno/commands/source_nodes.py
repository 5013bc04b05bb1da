"""Leaves each model's nodes where the profiled pass finds them."""

from __future__ import annotations

import msgspec

from inferdyno.models.nodes import source_nodes
from inferdyno.models.sources import open_model
from inferdyno.spec.layers import NODES_FILE
from inferdyno.spec.plan import Plan
from inferdyno.store.writer import RunWriter


def with_source_nodes(plan: Plan, writer: RunWriter) -> Plan:
    """Returns the plan as it is. They are read now, while the files are those that were hashed."""
    for index, workload in enumerate(plan.workloads if plan.method.profile != "never" else ()):
        graph = open_model(writer.path / workload.source.path).graph
        shapes = {port.name: port.shape or () for port in workload.source.inputs}
        path = writer.scratch / NODES_FILE.format(workload=index)
        path.write_bytes(msgspec.json.encode(source_nodes(graph, shapes)))
    return plan
