"""The scripts that `tune` writes, on real engines. Those on fakes are with their adapters."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.engine_contract import INPUTS, Subject, arrays
from support.engine_models import contract_model, make_environment, noise, outputs_of, write_onnx
from support.scripts import (
    assert_script_keeps_the_contract,
    load_script,
    reversed_contract,
    write_script,
)

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.messages import WriteLoader
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port
from inferdyno.worker.discovery import write_loader

NAMED_PORTS = [("onnxruntime", "onnx"), ("openvino", "ir"), ("litert", "tflite")]


@pytest.mark.parametrize(("engine", "format"), NAMED_PORTS)
def test_ports_are_matched_by_name(tmp_path, engine, format):
    assert_script_keeps_the_contract(Subject(engine, contract_model(tmp_path, format), format))


@pytest.mark.parametrize(("engine", "format"), NAMED_PORTS)
def test_a_pick_for_shapes_in_turn_takes_each(tmp_path, engine, format):
    artifact, target = reversed_contract(Subject(engine, contract_model(tmp_path, format), format))
    predict = load_script(artifact, replace(target, any_shape=True, threads=2))
    for rows in (2, 5, 2):
        a = noise(rows, 8)
        np.testing.assert_allclose(predict({"a": a, "b": noise(rows, 4)})[0], a + a)


def test_torchscript_that_was_saved_while_training_is_evaluated(tmp_path):
    import torch

    torch.jit.save(torch.jit.script(torch.nn.Dropout(0.5)), tmp_path / "m.pt")
    artifact = Artifact(str(tmp_path / "m.pt"), "torchscript", "fp32", INPUTS[:1])
    (output,) = load_script(artifact, Target("torch"))(arrays())
    np.testing.assert_array_equal(output, arrays()["a"])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_an_exported_program_computes_what_was_measured(tmp_path, precision):
    import torch

    class Masked(torch.nn.Module):
        """Has what `model.to` misses: a plain tensor, a cast, and float32's lowest value."""

        def __init__(self):
            super().__init__()
            self.layer, self.mix = torch.nn.Linear(8, 4), torch.from_numpy(noise(4, 4))

        def forward(self, a, *, b):
            mask = (b > 0).to(torch.float32) * torch.finfo(torch.float32).min
            return (self.layer(a) + mask).softmax(-1) @ self.mix

    path, inputs = tmp_path / "m.pt2", arrays()
    a, b = map(torch.from_numpy, inputs.values())
    torch.export.save(torch.export.export(Masked(), (a,), {"b": b}), path)
    artifact = Artifact(str(path), "pt2", "fp32", INPUTS)
    (output,) = load_script(artifact, Target("torch", precision=precision))(inputs)
    assert np.isfinite(output).all()
    np.testing.assert_array_equal(output, outputs_of("torch", path, inputs, precision=precision)[0])


def test_a_plugin_has_no_script():
    with pytest.raises(UnsupportedError, match="no script for iree"):
        write_loader(WriteLoader(Artifact("m.onnx", "onnx", "fp32", INPUTS), Target("iree")))


@pytest.mark.large
def test_tvm(tmp_path):
    python = make_environment(tmp_path / "env", sys.executable, "apache-tvm==0.27.0.post1", "onnx")

    def outputs(artifact):
        files = write_script(artifact, Target("tvm")), tmp_path / "x.npz", tmp_path / "y.npz"
        np.savez(files[1], **arrays())
        subprocess.run([python, "-I", *files], check=True)
        with np.load(files[2]) as stored:
            return list(stored.values())

    subject = Subject("tvm", contract_model(tmp_path, "onnx"), "onnx")
    subject.assert_outputs(outputs(reversed_contract(subject)[0])[::-1], **arrays())
    lone = write_onnx(tmp_path / "m.onnx", "g (float[N,8] a) => (float[N,8] y) {y = Neg(a)}")
    (negated,) = outputs(Artifact(str(lone), "onnx", "fp32", INPUTS[:1], (Port("y"),)))
    np.testing.assert_array_equal(negated, -arrays()["a"])
