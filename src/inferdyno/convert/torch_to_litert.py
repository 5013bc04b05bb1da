"""An exported PyTorch program to TFLite, through litert-torch."""

from __future__ import annotations

import re

import litert_torch
import torch

from inferdyno.convert.serving import Converted, Job, root_cause
from inferdyno.convert.tflite_files import open_checked, port_for
from inferdyno.convert.torch_files import Flat, blank_inputs, load_program, results_of
from inferdyno.spec.errors import UnsupportedError

_WANTS_CHANNELS_LAST = re.compile(r"aten\.(conv2d|convolution|conv_transpose2d|\w+_pool2d)")


def convert(job: Job) -> Converted:
    """Images go in and out channels-last, as they would in a model made for LiteRT."""
    program = load_program(job)
    spatial = any(_WANTS_CHANNELS_LAST.match(str(node.target)) for node in program.graph.nodes)
    module = Flat(program, channels_last=spatial)
    blanks = blank_inputs(job)
    input_axes = [module.axes_of(x) for x in blanks]
    output_axes = [module.axes_of(y) for y in results_of(program)]
    inputs = tuple(x.permute(a).contiguous() if a else x for x, a in zip(blanks, input_axes))
    path = job.folder / "model.tflite"
    try:
        with torch.no_grad():
            litert_torch.convert(module, inputs).export(str(path))
    except RuntimeError as error:
        if "Lowering not found" not in str(error):
            raise
        raise UnsupportedError(f"litert-torch lacks an operator: {root_cause(error)}") from error
    signature = open_checked(path).get_signature_runner()
    given, made = signature.get_input_details(), signature.get_output_details()
    return Converted(
        path.name,
        tuple(port_for(given[f"args_{i}"], axes) for i, axes in enumerate(input_axes)),
        tuple(port_for(made[f"output_{i}"], axes) for i, axes in enumerate(output_axes)),
    )
