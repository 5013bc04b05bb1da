"""Compiles the package for this Mac, and loads it on the measured compute units."""

from __future__ import annotations

import numpy as np

from inferdyno.engines.coreml.adapter import UNITS, hints_for, port_features
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_BODY = """\
import tempfile

import coremltools as ct

# An application that keeps the compiled model at one path loads it faster the second time.
folder = tempfile.TemporaryDirectory()
compiled = str(Path(folder.name, "model.mlmodelc"))
ct.utils.compile_model(MODEL, compiled)
hints = {hints}
model = ct.models.CompiledMLModel(compiled, ct.ComputeUnit.{units}, optimization_hints=hints)
inputs = {inputs!r}

def run(feeds):
    outputs = model.predict({{
        name: np.atleast_1d(array).astype(dtype, copy=False)
        for (name, dtype), array in zip(inputs, feeds)
    }})
    return [outputs[name] for name in {outputs!r}]

run.folder = folder  # It is deleted when `run` is.
return run"""


def loader(artifact: Artifact, target: Target) -> str:
    import coremltools as ct

    inputs, outputs = port_features(ct.utils.load_spec(artifact.path), artifact)
    hints = ", ".join(
        f"{key!r}: {value if isinstance(value, bool) else f'ct.{value}'}"
        for key, value in hints_for(target).items()
    )
    return _BODY.format(
        hints=f"{{{hints}}}" if hints else None,
        units=UNITS[target.device],
        inputs=[(name, np.dtype(dtype).name) for name, dtype in inputs],
        outputs=outputs,
    )
