"""The routes that need nothing beyond the development environment, on the real engines."""

from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support.conversion import (
    node,
    noise,
    onnx_model,
    provide,
    residual_network,
    run_on,
    workload_of,
)

from inferdyno.models.conversion.converter import Converter
from inferdyno.models.conversion.exports import export_module
from inferdyno.spec.errors import UnsupportedError, UsageError
from inferdyno.spec.workload import Feed


@pytest.fixture(scope="module")
def converter():
    with Converter() as shared:
        yield shared


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    return workload_of(residual_network(), tmp_path_factory.mktemp("模型 folder"))


@pytest.fixture(scope="module")
def reference(residual):
    return run_on("onnxruntime", residual)


class TwoHeads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout()
        self.body = torch.nn.Sequential(*layers, torch.nn.ReLU6(inplace=True))

    def forward(self, image, gain):
        features = self.body(image)
        return features * gain, features.mean((2, 3))


def test_onnx_to_torch_matches_and_keeps_node_names(converter, residual, reference):
    artifact = provide(converter, residual, "torch")
    assert run_on("torch", residual, artifact).error_against(reference) < 1e-5
    assert artifact.converter == f"onnx-to-torch (torch {torch.__version__})"
    calls = [n for n in torch.export.load(artifact.path).graph.nodes if n.op == "call_function"]
    assert calls[0].meta["custom"] == {"onnx_nodes": ["/stem/Conv"]}
    assert len(calls) == len(residual_network().graph.node)


def test_free_shapes_unread_inputs_and_external_weights(converter, tmp_path):
    nodes = [
        node("MatMul", "x w", "product"),
        node("Shape", "product", "shape"),
        node("Reshape", "product shape"),
        node("Identity", "y", "again"),
    ]
    inputs = {"x": noise(1, 64), "unread": noise(2)}
    model = onnx_model(nodes, inputs, {"w": noise(64, 8)}, "y again")
    for value in (model.graph.input[0], *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.graph.ClearField("value_info")
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source" / "m.onnx", save_as_external_data=True, location="m.data")
    before = {file: file.read_bytes() for file in (tmp_path / "source").iterdir()}
    for batch in (1, 3):
        workload = workload_of(tmp_path / "source" / "m.onnx", tmp_path, {"x": (batch, 64)})
        expected = run_on("onnxruntime", workload)
        for engine, precision, limit in (("torch", "fp32", 1e-5), ("onnxruntime", "int8", 0.05)):
            artifact = provide(converter, workload, engine, precision)
            assert run_on(engine, workload, artifact).error_against(expected) < limit
    assert {file: file.read_bytes() for file in (tmp_path / "source").iterdir()} == before


def test_a_missing_operator_is_named_and_remembered(converter, tmp_path):
    workload = workload_of(onnx_model([node("Hardmax", "x")], {"x": noise(2, 3)}), tmp_path)
    with pytest.raises(UnsupportedError, match="table has no Hardmax"):
        provide(converter, workload, "torch")
    with Converter() as later, pytest.raises(UnsupportedError, match="table has no Hardmax"):
        provide(later, workload, "torch", announce=pytest.fail)


def test_fp16_has_fp16_weights_between_float_ports(converter, residual, reference):
    artifact = provide(converter, residual, "onnxruntime", "fp16")
    onnx.checker.check_model(artifact.path)
    weights = onnx.load(artifact.path).graph.initializer
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}
    assert 0 < run_on("onnxruntime", residual, artifact).error_against(reference) < 5e-3


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "torch"])
def test_int8_runs_every_convolution_in_int8(converter, residual, reference, engine):
    artifact = provide(converter, residual, engine, "int8")
    outcome = run_on(engine, residual, artifact)
    assert outcome.convolutions("int8") == 3
    assert 1e-4 < outcome.error_against(reference) < 0.1
    assert [notice.code for notice in artifact.notices] == ["uncalibrated"]


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_ranges_come_from_the_calibration_file(converter, residual, reference, engine, tmp_path):
    def error_when_calibrated_on(samples):
        np.savez(tmp_path / "c.npz", image=samples)
        artifact = provide(converter, residual, engine, "int8", calibration=tmp_path / "c.npz")
        assert artifact.notices == ()
        return run_on(engine, residual, artifact).error_against(reference)

    (real,) = map(np.load, residual.input_files)
    assert error_when_calibrated_on(np.concatenate([real / 100, real])) < 0.1
    assert error_when_calibrated_on(real / 100) > 0.25


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_a_float_model_is_never_handed_back_as_int8(converter, engine, tmp_path):
    workload = workload_of(onnx_model([node("Tanh", "x")], {"x": noise(2, 3)}), tmp_path)
    with pytest.raises(UnsupportedError, match=r"no convolution or .* to quantize"):
        provide(converter, workload, engine, "int8")


def test_a_module_goes_to_onnx_and_to_int8(converter, tmp_path):
    module = TwoHeads()
    path = export_module(module, {"image": noise(1, 3, 6, 6), "gain": torch.ones(1)})
    assert all(part.training for part in module.modules())
    assert path == export_module(TwoHeads(), {"image": noise(1, 3, 6, 6), "gain": torch.ones(1)})
    workload = workload_of(path, tmp_path)
    expected = run_on("torch", workload)
    wanted = module.eval()(*(torch.from_numpy(np.load(file)) for file in workload.input_files))
    np.testing.assert_allclose(expected.outputs[0], wanted[0].detach(), atol=1e-6)
    for engine, precision, limit in (("onnxruntime", "fp32", 1e-5), ("torch", "int8", 0.1)):
        artifact = provide(converter, workload, engine, precision)
        assert run_on(engine, workload, artifact).error_against(expected) < limit


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_goes_to_onnx(converter, tmp_path):
    torch.jit.script(TwoHeads().eval()).save(tmp_path / "heads.pt")
    workload = workload_of(tmp_path / "heads.pt", tmp_path, {"image": (1, 3, 6, 6), "gain": (1,)})
    outcome = run_on("onnxruntime", workload, provide(converter, workload, "onnxruntime"))
    assert outcome.error_against(run_on("torch", workload)) < 1e-5


def test_a_module_that_cannot_be_exported_is_the_users_mistake():
    with pytest.raises(UsageError, match="cannot export TwoHeads"):
        export_module(TwoHeads(), torch.zeros(1, 3, 6, 6))


class Cache:
    def __init__(self, keys):
        self.layers, self.owner, self.kind = [SimpleNamespace(keys=keys)], self, Cache


class Outputs(OrderedDict):
    """Registered, as transformers' are, only in the process that exports."""


class LikeTransformers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = TwoHeads().body

    def forward(self, image=None, shift=None, gain=None, use_cache=False):
        features = self.layer(image * gain + shift)
        return Outputs(
            logits=features.mean((2, 3)), past=Cache(features + 1) if use_cache else None
        )


def test_a_librarys_own_output_types_and_caches_become_tensors(tmp_path):
    inputs = {
        "gain": torch.full((1,), 2.0),
        "image": torch.ones(1, 3, 6, 6),
        "shift": torch.ones(1),
    }
    module = LikeTransformers()
    program = torch.export.load(export_module(module, {**inputs, "use_cache": True}))
    assert program.graph_signature.user_inputs == tuple(inputs)
    found, wanted = program.module()(**inputs), module.eval()(**inputs, use_cache=True)
    assert (type(found), type(wanted)) == (dict, Outputs)
    assert torch.equal(found["logits"], wanted["logits"])
    assert torch.equal(*found["past"], wanted["past"].layers[0].keys)


def test_onnx_from_a_program_keeps_modules_names_and_its_free_sizes(converter, tmp_path):
    free = ({0: torch.export.Dim.DYNAMIC},)
    network = torch.nn.Sequential(OrderedDict(body=TwoHeads().body)).eval()
    program = torch.export.export(network, (torch.ones(2, 3, 6, 6),), dynamic_shapes=free)
    torch.export.save(program, tmp_path / "net.pt2")
    fixed = workload_of(tmp_path / "net.pt2", tmp_path)
    varying = replace(fixed, rotation=(Feed(fixed.source.inputs, fixed.input_files),))
    for workload, batch in ((replace(fixed, has_free_dims=False), 1), (fixed, 0), (varying, 0)):
        artifact = provide(converter, workload, "onnxruntime")
        graph = onnx.load(artifact.path).graph
        assert [node.name for node in graph.node] == ["body.0", "body.3"]
        assert graph.input[0].type.tensor_type.shape.dim[0].dim_value == batch
    session = onnxruntime.InferenceSession(artifact.path)
    (found,) = session.run(None, {"input": noise(3, 3, 6, 6)})
    np.testing.assert_allclose(found, network(torch.tensor(noise(3, 3, 6, 6))).detach(), atol=1e-5)
