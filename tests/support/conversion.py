"""Small models to convert, and running what comes out on the real engines."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from inferdyno.engines import registry
from inferdyno.host.environments import own_environment
from inferdyno.models.sources import open_model
from inferdyno.models.workloads import make_workloads
from inferdyno.spec.target import Target
from inferdyno.worker.arrays import comparable_outputs, read_inputs


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def node(op, inputs, outputs="y", **attributes):
    """Tensors are named in one string, with `-` for an omitted one."""
    names = [[name.strip("-") for name in text.split()] for text in (inputs, outputs)]
    return helper.make_node(op, *names, **attributes)


def onnx_model(nodes, inputs, constants=None, outputs="y", opset=20):
    """`inputs` maps names to arrays of the right shape and type."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


def residual_network(seed=0):
    """Three convolutions and a product. Its 1x8x8x8 tensors have the same shape in any layout."""
    same = {"pads": [1] * 4, "kernel_shape": [3, 3]}
    nodes = [
        node("Conv", "image w1", "a", name="/stem/Conv", **same),
        node("BatchNormalization", "a scale bias bias scale", "b"),
        node("Relu", "b", "c"),
        node("Conv", "c w2 bias", "d", **same),
        node("Add", "d c", "e"),
        node("Relu", "e", "f"),
        node("Conv", "f w3 bias", "features", **same),
        node("MaxPool", "features", "g", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "g", "h"),
        node("Gemm", "h head", "logits", transB=1),
    ]
    constants = {f"w{i}": noise(8, 8, 3, 3, seed=seed + i) / 8 for i in (1, 2, 3)}
    constants |= {"scale": 1 + noise(8) ** 2, "bias": noise(8) / 4, "head": noise(10, 128) / 8}
    return onnx_model(nodes, {"image": noise(1, 8, 8, 8)}, constants, "logits features")


def workload_of(model, folder, shapes=None):
    """`model` is a file, or an ONNX model to save."""
    if isinstance(model, onnx.ModelProto):
        data = model.SerializeToString()
        model = folder / f"{hashlib.sha256(data).hexdigest()[:8]}.onnx"
        model.write_bytes(data)
    options = {"shapes": shapes or {}, "dims": {}, "input_data": None, "seed": 0, "folder": folder}
    return make_workloads([open_model(model)], **options)[0]


def provide(converter, workload, engine, precision="fp32", **overrides):
    defaults = {
        "formats": registry.find(engine).traits.formats,
        "casts": (),
        "environment": own_environment(),
        "calibration": None,
        "timeout_s": 600,
        "log_folder": Path(workload.input_files[0]).parent / "logs",
        "announce": lambda _: None,
    }
    return converter.provide(workload, precision=precision, **defaults | overrides)[0]


@dataclass(frozen=True)
class Outcome:
    outputs: list
    kernels: list

    def error_against(self, reference):
        """The worst output's relative L2 error."""
        assert [y.shape for y in self.outputs] == [y.shape for y in reference.outputs]
        pairs = zip(self.outputs, reference.outputs, strict=True)
        return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])

    def convolutions(self, precision):
        return sum(
            "conv" in k.op.lower() and k.macs > 0 and k.precision == precision for k in self.kernels
        )


def run_on(engine, workload, artifact=None):
    """As a worker would, through the ports."""
    artifact = artifact or workload.source
    loaded = registry.find(engine).load(artifact, Target(engine, precision=artifact.precision))
    try:
        inputs = loaded.put(
            read_inputs(workload.input_files, workload.source.inputs, artifact.inputs)
        )
        outputs = comparable_outputs(loaded.get(loaded.run(inputs)), artifact.outputs)
        return Outcome(list(outputs.values()), loaded.kernels(inputs) or [])
    finally:
        loaded.close()
