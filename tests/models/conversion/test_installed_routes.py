"""One small real conversion for each route that needs an environment of its own."""

import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.conversion import (
    node,
    noise,
    onnx_model,
    provide,
    residual_network,
    run_on,
    workload_of,
)

from inferdyno.features.admin.api import env_add
from inferdyno.models.conversion.converter import Converter
from inferdyno.models.conversion.exports import export_architecture
from inferdyno.spec.errors import UnsupportedError, UsageError

pytestmark = [pytest.mark.route, pytest.mark.usefixtures("own_environments")]

CONVOLUTION_TYPES = """
import coremltools, json, sys
spec = coremltools.utils.load_spec(sys.argv[1])
(block,) = spec.mlProgram.functions["main"].block_specializations.values()
types = [op.outputs[0].type.tensorType.dataType for op in block.operations if op.type == "conv"]
print(json.dumps([coremltools.proto.MIL_pb2.DataType.Name(t) for t in types]))
"""


@pytest.fixture(scope="module")
def own_environments(tmp_path_factory):
    """Other tests rely on the converters being absent."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERDYNO_ENVS", str(tmp_path_factory.mktemp("converters")))
        yield


def test_litert_torch_in_fp32_and_int8(tmp_path):
    env_add("litert-torch")
    workload = workload_of(residual_network(), tmp_path)
    reference = run_on("onnxruntime", workload)
    with Converter() as converter:
        plain, quantized = (provide(converter, workload, "litert", p) for p in ("fp32", "int8"))
    assert [port.axes for port in (*plain.inputs, *plain.outputs)] == [
        (0, 2, 3, 1),
        None,
        (0, 2, 3, 1),
    ]
    outcome = run_on("litert", workload, plain)
    assert outcome.error_against(reference) < 1e-5
    assert outcome.kernels[0].op == "CONV_2D"
    outcome = run_on("litert", workload, quantized)
    assert outcome.convolutions("int8") == 3
    assert outcome.error_against(reference) < 0.1


def test_onnx2tf_takes_what_the_table_lacks(tmp_path):
    env_add("litert-torch")
    env_add("onnx2tf")
    nodes = [node("Conv", "x w", "a", pads=[1] * 4), node("Selu", "a"), node("Tanh", "rows", "z")]
    inputs = {"x": noise(1, 8, 8, 8), "rows": noise(1, 5, 5)}
    workload = workload_of(onnx_model(nodes, inputs, {"w": noise(8, 8, 3, 3) / 8}, "y z"), tmp_path)
    with Converter() as converter:
        with pytest.raises(UnsupportedError, match="no Selu"):
            provide(converter, workload, "torch")
        artifact = provide(converter, workload, "litert")
    assert artifact.converter.startswith("onnx2tf (")
    assert (
        run_on("litert", workload, artifact).error_against(run_on("onnxruntime", workload)) < 1e-5
    )


def test_core_ml_computes_in_the_precision_asked_for(tmp_path):
    python = env_add("coreml").python
    workload = workload_of(residual_network(), tmp_path)
    with Converter() as converter:
        for precision, stored in (("fp32", "FLOAT32"), ("fp16", "FLOAT16")):
            artifact = provide(converter, workload, "coreml", precision)
            printed = subprocess.check_output([python, "-c", CONVOLUTION_TYPES, artifact.path])
            assert json.loads(printed) == [stored] * 3
            ports = [(port.shape, port.dtype) for port in artifact.outputs]
            assert ports == [((1, 10), "float32"), ((1, 8, 8, 8), "float32")]


def export(source, **options):
    env_add("timm")
    defaults = {"weights": None, "random_weights": "weights" not in options, "seed": 0}
    return export_architecture(source, shapes={"input": (1, 3, 64, 64)}, **defaults | options)


@pytest.mark.parametrize("source", ["timm:resnet10t", "torchvision:mobilenet_v3_small"])
def test_random_weights_give_outputs_that_follow_the_input(source):
    path = export(source)
    assert export(source, announce=pytest.fail) == path
    program = torch.export.load(path)
    assert program.graph_signature.user_inputs == ("input",)
    assert all(w.any() for name, w in program.state_dict.items() if name.endswith("weight"))
    a, b = (program.module()(torch.from_numpy(noise(1, 3, 64, 64, seed=s))) for s in (1, 2))
    assert (a - b).norm() / a.norm() > 0.05


def test_a_weights_file_may_have_its_own_classes_but_no_code(tmp_path):
    source = "torchvision:squeezenet1_1"
    random = torch.export.load(export(source)).state_dict
    state = {name.removeprefix("model."): weight.detach() for name, weight in random.items()}
    state |= {name: weight[:7].clone() for name, weight in state.items() if "classifier" in name}
    torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "w.pth")
    save_file(state, tmp_path / "w.safetensors")
    for file in ("w.pth", "w.safetensors"):
        loaded = torch.export.load(export(source, weights=tmp_path / file)).state_dict
        assert all(np.array_equal(loaded[f"model.{k}"].detach(), v) for k, v in state.items())
    with pytest.raises(UsageError, match="for another architecture"):
        export("torchvision:resnet18", weights=tmp_path / "w.pth")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module.pth")
    with pytest.raises(UsageError, match="not a file of weights alone"):
        export(source, weights=tmp_path / "module.pth")


def test_a_misspelt_architecture_gets_a_suggestion():
    with pytest.raises(UsageError, match="Try: resnet18"):
        export("torchvision:resnet_18")


def test_nncf_makes_its_three_recipes_for_both_engines(tmp_path):
    env_add("nncf")
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "b"), node("MatMul", "b v")]
    weights = {"w": noise(64, 64) / 8, "v": noise(64, 64, seed=1) / 8}
    workload = workload_of(onnx_model(nodes, {"x": noise(1, 16, 64)}, weights), tmp_path)
    reference = run_on("onnxruntime", workload)
    with Converter() as converter:
        for recipe in ("nncf", "smoothed", "weights"):
            artifact = provide(converter, workload, "openvino", "int8", recipe=recipe)
            assert artifact.converter == "nncf (3.4.0)"
            for engine in ("onnxruntime", "openvino"):
                assert 1e-4 < run_on(engine, workload, artifact).error_against(reference) < 0.1
