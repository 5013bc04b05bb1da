"""An exported program or a TorchScript module to ONNX, through PyTorch's own exporters."""

from __future__ import annotations

import os

import onnx
import torch

from inferdyno.convert.onnx_files import LARGEST_SINGLE_FILE
from inferdyno.convert.serving import Converted, Job, root_cause
from inferdyno.convert.torch_files import Flat, blank_inputs, load_program
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.workload import Port

_OPSET = 20  # The first with Gelu.


def convert(job: Job) -> Converted:
    """The file has the job's shapes, whatever the source left free."""
    path = str(job.folder / "model.onnx")
    if job.format == "torchscript":
        module = torch.jit.load(job.path, map_location="cpu").eval()
        # This exporter runs the module, so indices and masks must be valid.
        inputs = tuple(torch.from_numpy(array) for array in job.samples()[0])
        options = {"dynamo": False}
    else:
        module, inputs = Flat(load_program(job)), blank_inputs(job)
        options = {"dynamo": True, "external_data": os.path.getsize(job.path) > LARGEST_SINGLE_FILE}
    names = [port.name for port in job.inputs]
    try:
        torch.onnx.export(module, inputs, path, input_names=names, opset_version=_OPSET, **options)
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(f"torch.onnx cannot export it: {root_cause(error)}") from error
    graph = onnx.load(path, load_external_data=False).graph
    unread = [name for name in names if name not in {value.name for value in graph.input}]
    if unread:
        raise UnsupportedError(f"torch.onnx dropped input '{unread[0]}', which nothing reads")
    return Converted("model.onnx", job.inputs, tuple(Port(value.name) for value in graph.output))
