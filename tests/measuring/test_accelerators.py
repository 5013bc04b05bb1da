"""What the planner chooses for accelerators, from engines that only describe themselves."""

import pytest
from support.conversion import residual_network

import inferdyno
from inferdyno.measuring.engines import Engines
from inferdyno.measuring.planner import Planner
from inferdyno.spec.plan import Method
from inferdyno.spec.target import Device, EngineInfo

DEVICES = (
    Device("cpu"), Device("cuda"), Device("cuda:1"), Device("tensorrt", only_when_named=True),
    Device("gpu", only_when_named=True), Device("gpu:1"),
)  # fmt: skip


@pytest.fixture
def plan(tmp_path, monkeypatch):
    plans, finish = [], Planner.finish
    monkeypatch.setattr(Engines, "describe_all", lambda *_: None)
    monkeypatch.setattr(Engines, "describe", lambda *_: EngineInfo("1", DEVICES))
    monkeypatch.setattr(Planner, "finish", lambda *a: plans.append(finish(*a)) or plans[-1])
    (model := tmp_path / "m.onnx").write_bytes(residual_network().SerializeToString())

    def planned(engine="onnxruntime", **flags):
        inferdyno.run(model, engine=engine, dry_run=True, **flags)
        return plans[-1]

    return planned


def test_only_the_first_device_of_each_kind_is_used_and_gets_longer_turns(plan):
    made = plan()
    assert [case.target.device for case in made.cases] == ["cpu", "cuda", "gpu:1"]
    assert made.method.rewarm_s >= 10 * Method().rewarm_s
    assert made.method.slice_s >= 3 * Method().slice_s
    assert plan(device="cpu").method.slice_s == Method().slice_s


def test_tensorrt_gets_an_int8_file_of_its_own(plan):
    made = plan(["onnxruntime", "tensorrt"], device=["cuda", "tensorrt"], precision="int8")
    routes = {(c.target.engine, c.target.device): c.artifact.converter for c in made.cases[:3]}
    assert routes == {
        ("onnxruntime", "cuda"): "onnx-to-int8",
        ("onnxruntime", "tensorrt"): "onnx-to-symmetric-int8",
        ("tensorrt", "cuda"): "onnx-to-symmetric-int8",
    }
    refused = plan(device="tensorrt", precision="int8", recipe="dynamic").cases[0].refusal
    assert "Use --recipe static or mixed" in refused.reason
