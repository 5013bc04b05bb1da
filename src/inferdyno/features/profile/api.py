"""`inferdyno profile`: which layers and devices take the time?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import msgspec

from inferdyno.features.profile.files import is_profile_file, read_profiles
from inferdyno.features.profile.render.exports import write_profile_files
from inferdyno.host.conditions import is_virtual
from inferdyno.measuring.inputs import ModelUnderTest, prepare_models
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, ModelOptions, check_options
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import is_module, source_text
from inferdyno.models.graph import Graph, Shape
from inferdyno.models.sources import open_model
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.layers import NODES_FILE, SourceNode
from inferdyno.spec.plan import Goal, Plan
from inferdyno.spec.results import Run
from inferdyno.spec.target import Notice
from inferdyno.store.writer import RunWriter

_MODEST_GOAL = Goal(half_width=0.1, min_processes=3, give_up_s=4.0)
"""The unprofiled latency is only a yardstick here. `run` and `compare` measure it closely."""


def _on_one_request(tested: ModelUnderTest) -> ModelUnderTest:
    """A kernel's time means little without its shapes, so of a set only request 0 is run."""
    workload = tested.workload
    if workload.requests is None or workload.requests.count == 1:
        return replace(tested, workload=replace(workload, requests=None))
    message = f"Of the {workload.requests.given:,} requests, one of middling length was profiled."
    notices = [
        n for n in workload.notices if n.code not in (Code.REQUESTS_SAMPLED, Code.REQUESTS_CUT)
    ]
    alone = replace(workload, requests=None, notices=(*notices, Notice(Code.ONE_REQUEST, message)))
    return replace(tested, workload=alone)


def with_source_nodes(plan: Plan, writer: RunWriter) -> Plan:
    """Returns the plan as it is. They are read now, while the files are those that were hashed."""
    for index, workload in enumerate(plan.workloads if plan.method.profile != "never" else ()):
        graph = open_model(writer.path / workload.source.path).graph
        shapes = {port.name: port.shape or () for port in workload.source.inputs}
        path = writer.scratch / NODES_FILE.format(workload=index)
        path.write_bytes(msgspec.json.encode(source_nodes(graph, shapes)))
    return plan


def profile(*sources: AnyPath | Any, errors: bool = False, **options: Unpack[ModelOptions]) -> Run:
    """Profile models on every target, or read the profiles that other tools wrote.

    Models are named as for `run`; with none, a built-in ResNet-18 runs. The kernels are in
    `Run.profiles`. `Run.differences` sets each model's other targets against its first, and on
    each target, the other models against the first. With `errors`, `Run.errors` names the layers
    that add each target's error against the reference, also where that makes it a mismatch.

    Raises UsageError for bad input, and Interrupted on Ctrl-C. A case that fails is a result.
    """
    settings = check_options(options, ModelOptions)
    texts = tuple(map(source_text, sources))
    files = [str(s) for s in sources if s is not None and not is_module(s) and is_profile_file(s)]
    if files and len(files) < len(sources):
        model = next(text for text in texts if text not in files)
        raise UsageError(
            f"{files[0]} is taken for another tool's profile, and {model} for a model. "
            "Give only models, or only profiles."
        )
    if files and errors:
        raise UsageError(
            f"--errors is for profiling a model, and {files[0]} is read as another profiler's "
            "file. Leave it out."
        )
    if files:
        return read_profiles(files, settings.ignoring("no model is run", "example_inputs"))

    def make_plan(planner: Planner) -> Plan:
        for tested in prepare_models(sources or [None], settings, planner.writer):
            # With the whole set, a row is a mismatch here whenever it is one in `run`.
            planner.add_rivals(tested if errors else _on_one_request(tested), settings)
        method = settings.method(profile="always", probe_s=0.5, canary=is_virtual(), errors=errors)
        return with_source_nodes(planner.finish(method, _MODEST_GOAL), planner.writer)

    request = Request("profile", settings, texts, {"errors": errors})
    return measure(request, make_plan, export=write_profile_files)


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
        work, selects = macs.get(step.outputs[0]) or 0, step.kind in ("rank", "filter")
        nodes.append(SourceNode(name, step.op, reads, tensors, varies, work, selects))
    return nodes
