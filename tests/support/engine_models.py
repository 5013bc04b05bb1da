"""Small real models for the engine tests, and short ways to load them."""

import contextlib
import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
from support import engine_contract
from support.engine_contract import CHECKS, WEIGHTS, arrays

import inferdyno
from inferdyno.engines import registry
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port

FORMATS = {".onnx": "onnx", ".xml": "ir", ".tflite": "tflite", ".pt2": "pt2", ".pt": "torchscript"}


def write_onnx(path, graph, opset=17, **weights):
    """`graph` is in ONNX's text syntax."""
    domains = f'"": {opset}' + "".join(f', "{d}": 1' for d in ("ai.onnx.ml", "acme") if d in graph)
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{domains}]> {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)
    return path


def write_torch(path, module, *example):
    import torch

    tensors = tuple(torch.from_numpy(array.copy()) for array in example)
    with open(path, "wb") as file:
        if path.suffix == ".pt2":
            torch.export.save(torch.export.export(module.eval(), tensors), file)
        else:
            torch.jit.save(torch.jit.trace(module.eval(), tensors), file)
    return path


def contract_model(folder, format):
    """The contract's model, under a name with a space and Chinese letters."""
    suffix = next(suffix for suffix, name in FORMATS.items() if name == format)
    path = folder / f"模型 tiny{suffix}"
    if not path.exists():
        {"onnx": _onnx, "ir": _ir, "tflite": _tflite}.get(format, _torch)(path)
    return str(path)


def _onnx(path):
    graph = """g (float[N,8] a, float[N,4] b) => (float[N,4] y, float[N,8] z)
        { p = MatMul(a, w)  r = Relu(p)  y = Sub(r, b)  z = Add(a, a) }"""
    return write_onnx(path, graph, w=WEIGHTS)


def _ir(path):
    import openvino

    model = openvino.Core().read_model(contract_model(path.parent, "onnx"))
    openvino.save_model(model, str(path), compress_to_fp16=False)


def _tflite(path):
    from support.tflite_models import Graph

    graph = Graph()
    a, z = (graph.tensor(name, (-1, 8)) for name in "az")
    b, r, y = (graph.tensor(name, (-1, 4)) for name in "bry")
    weights = graph.constant("w", WEIGHTS.T)
    relu = {"fusedActivationFunction": 1}
    graph.operator("FULLY_CONNECTED", [a, weights, -1], [r], "FullyConnectedOptions", **relu)
    graph.operator("SUB", [r, b], [y], "SubOptions")
    graph.operator("ADD", [a, a], [z], "AddOptions")
    graph.sign({"first": b, "second": a}, {"left": z, "right": y})
    graph.save(path, [a, b], [y, z])


def _torch(path):
    import torch

    class Tiny(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.from_numpy(WEIGHTS))

        def forward(self, a, b):
            return torch.relu(a @ self.weights) - b, a + a

    write_torch(path, Tiny(), *arrays().values())


def load(engine, path, inputs, *, stored="fp32", dtypes=None, **target):
    """A context manager. `inputs` maps names to arrays; `dtypes` overrides their ports' types."""
    dtypes = {
        **{k: "string" if v.dtype.kind == "U" else v.dtype.name for k, v in inputs.items()},
        **(dtypes or {}),
    }
    ports = tuple(Port(name, array.shape, dtypes[name]) for name, array in inputs.items())
    artifact = Artifact(str(path), FORMATS[Path(path).suffix], stored, ports)
    target = Target(engine, **{"precision": stored, **target})
    return contextlib.closing(registry.find(engine).load(artifact, target))


def outputs_of(engine, path, inputs, **more):
    """The outputs of a second call, when whatever the first one left is reused."""
    with load(engine, path, inputs, **more) as loaded:
        bound = loaded.put(inputs)
        loaded.run(bound)
        return loaded.get(loaded.run(bound))


def kernels_of(engine, path, inputs, **more):
    with load(engine, path, inputs, **more) as loaded:
        return loaded.kernels(loaded.put(inputs))


def work_by_precision(kernels):
    work = {}
    for kernel in kernels:
        if kernel.macs:
            work[kernel.precision] = work.get(kernel.precision, 0) + kernel.macs
    return work


def noise(*shape):
    return np.random.default_rng(3).standard_normal(shape).astype(np.float32)


def make_environment(folder, python, *requirements):
    """The Python of a new virtual environment."""
    import uv

    variables = (
        {"UV_FIND_LINKS": os.environ["PIP_FIND_LINKS"]} if "PIP_FIND_LINKS" in os.environ else {}
    )
    made = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    for arguments in (
        ("venv", "--python", python, str(folder)),
        ("pip", "install", "--python", made, *requirements),
    ):
        subprocess.run([uv.find_uv_bin(), *arguments], check=True, env={**variables, **os.environ})
    return made


def run_in(python, *arguments):
    """What another Python prints, with this package and the test support on its path."""
    folders = Path(inferdyno.__file__).parents[1], Path(__file__).parents[1]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    done = subprocess.run([python, *arguments], capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_contract_in(python, subject):
    printed = run_in(python, "-m", engine_contract.__name__, json.dumps(asdict(subject)))
    assert printed.count("passed ") == len(CHECKS)
