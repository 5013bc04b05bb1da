"""ONNX to an exported PyTorch program, through our own operator table."""

from __future__ import annotations

import torch

from inferdyno.convert.onnx_files import load_static
from inferdyno.convert.serving import Converted, Job
from inferdyno.convert.torch_files import blank_inputs, port_for, results_of, save_program
from inferdyno.convert.torch_ops.network import Network


def convert(job: Job) -> Converted:
    """Each call in the program lists its ONNX nodes in `meta["custom"]["onnx_nodes"]`."""
    model = load_static(job)
    inputs = blank_inputs(job)
    outputs = [port.name for port in job.outputs or model.graph.output]
    network = Network(model, {port.name: x for port, x in zip(job.inputs, inputs)}, outputs)
    program = torch.export.export(network.eval(), inputs, strict=False)
    steps = dict(network.named_children())
    for call in program.graph.nodes:
        for path, _ in call.meta.get("nn_module_stack", {}).values():
            if path in steps:
                call.meta["custom"] = {"onnx_nodes": list(steps[path].node.names)}
        call.meta.pop("stack_trace", None)
    save_program(program, job.folder / "model.pt2")
    return Converted(
        "model.pt2",
        tuple(map(port_for, program.graph_signature.user_inputs, inputs)),
        tuple(map(port_for, outputs, results_of(program))),
    )
