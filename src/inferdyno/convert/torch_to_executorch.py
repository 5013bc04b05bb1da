"""An exported PyTorch program to an ExecuTorch file, with all that XNNPACK takes delegated."""

from __future__ import annotations

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from inferdyno.convert.serving import Converted, Job
from inferdyno.convert.torch_files import Flat, blank_inputs, load_program, port_for, results_of


def convert(job: Job) -> Converted:
    """The file knows its tensors only by their order, which is the source's."""
    inputs = blank_inputs(job)
    with torch.no_grad():
        program = torch.export.export(Flat(load_program(job)), inputs)
    outputs = tuple(port_for(f"output_{n}", y) for n, y in enumerate(results_of(program)))
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    with open(job.folder / "model.pte", "wb") as file:
        lowered.to_executorch().write_to_file(file)
    return Converted("model.pte", job.inputs, outputs)
