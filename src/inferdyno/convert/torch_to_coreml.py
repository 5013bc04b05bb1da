"""An exported PyTorch program to a Core ML package, through coremltools. It works on Linux too."""

from __future__ import annotations

from typing import Any

import coremltools as ct
import numpy as np
import torch

from inferdyno.convert.serving import Converted, Job, root_cause
from inferdyno.convert.torch_files import Flat, blank_inputs, load_program, results_of
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.workload import Port


def convert(job: Job) -> Converted:
    """Compute is in the job's precision. Floats go in and out as float32, the rest as int32."""
    inputs = blank_inputs(job)
    program = torch.export.export(Flat(load_program(job)), inputs).run_decompositions({})

    def declared(name: str, tensor: Any, **shape: Any) -> Any:
        dtype = np.float32 if tensor.is_floating_point() else np.int32
        return ct.TensorType(name=name, dtype=dtype, **shape)

    try:
        model = ct.convert(
            program,
            inputs=[declared(f"input_{i}", x, shape=x.shape) for i, x in enumerate(inputs)],
            outputs=[declared(f"output_{i}", y) for i, y in enumerate(results_of(program))],
            convert_to="mlprogram",
            # Left to itself, coremltools computes in fp16.
            compute_precision={"fp32": ct.precision.FLOAT32, "fp16": ct.precision.FLOAT16}[
                job.precision
            ],
            minimum_deployment_target=ct.target.macOS13,
            skip_model_load=True,
        )
    except NotImplementedError as error:
        raise UnsupportedError(f"coremltools lacks an operator: {root_cause(error)}") from error
    model.save(str(job.folder / "model.mlpackage"))
    description = model.get_spec().description
    inputs, outputs = (tuple(map(_port, side)) for side in (description.input, description.output))
    return Converted("model.mlpackage", inputs, outputs)


def _port(feature: Any) -> Port:
    array = feature.type.multiArrayType
    dtype = array.ArrayDataType.Name(array.dataType).lower()
    return Port(feature.name, tuple(array.shape), dtype)
