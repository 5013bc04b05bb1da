"""`selftest --hardware` on pretend accelerators, each with one fault."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.mocks import make_mock_environment

import inferdyno
from inferdyno.features.hardware import api
from inferdyno.features.hardware.render import report_text
from inferdyno.host.provenance import describe_machine
from inferdyno.spec.hardware import DeviceTest, HardwareTest
from inferdyno.spec.plan import Failure


@pytest.fixture(scope="module")
def devices_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    make_mock_environment(folder)
    (points,) = folder.rglob("entry_points.txt")
    points.write_text("[inferdyno.engines]\ndevices = fake_devices:Devices\n")
    return folder


@pytest.fixture
def selftest(cli, devices_env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "ACCELERATOR_BATCH", 2)
    flags = ("selftest", "--hardware", "--env", devices_env, "--engine", "devices")
    return lambda *more: cli(*flags, *more)


def test_each_fault_fails_its_own_check(selftest, devices_env):
    status, out, _ = selftest("--json")
    document = json.loads(out)
    devices = {each["device"]: each for each in document["devices"]}
    failed = {
        name: [check["name"] for check in each["checks"] if not check["passed"]]
        for name, each in devices.items()
        if each["status"] == "failed"
    }
    assert failed == {
        "wrong": ["outputs"],
        "drifts": ["outputs"],
        "falls-back": ["read-back"],
        "returns-early": ["waiting", "clock"],
        "slow-clock": ["clock"],
        "dies": [],
    }
    assert (status, devices["sound"]["precision"], devices["half"]["precision"]) == (
        1,
        "fp32",
        "fp16",
    )
    assert "status 3" in devices["dies"]["reason"]
    report = Path(document["report"]).read_text("utf-8")
    assert "Devices: 2 passed, 6 failed." in report
    assert str(devices_env) not in report


def test_a_real_engine_passes_on_the_cpu(cli, tmp_path):
    flags = ("--hardware", "--engine", "onnxruntime", "--device", "cpu")
    status, out, _ = cli("selftest", *flags, "--run-dir", tmp_path / "run")
    assert (status, re.findall(r"^  \S+ +(ok|unknown)", out, re.M)) == (0, ["ok"] * 3 + ["unknown"])


@pytest.mark.parametrize(("device", "is_told"), [("cpu", True), ("cuda", False)])
def test_a_gpu_that_no_engine_used_is_not_hidden_by_a_pass(device, is_told):
    machine = replace(describe_machine(), accelerators=("NVIDIA L4",))
    passed = DeviceTest("torch", "default", "2", device, "", "passed")
    report = report_text(HardwareTest(machine, (passed,), ""))
    assert ("Only the CPU was checked." in report) == is_told


def test_an_engine_that_cannot_run_is_listed_once_for_all_its_environments():
    traits = SimpleNamespace(name="coreml")
    offers = [SimpleNamespace(traits=traits, environment=SimpleNamespace(name=n)) for n in "ab"]
    engines = SimpleNamespace(describe=lambda _: Failure("unavailable", "It needs macOS."))
    assert [test.status for test in api._tests(None, engines, offers, None)] == ["not checked"]


def test_a_device_that_is_not_there_is_no_pass(devices_env, tmp_path):
    target = {"env": devices_env, "engine": "devices", "device": "cuda"}
    test = inferdyno.selftest(hardware=True, run_dir=tmp_path, **target)
    assert (test.devices, test.exit_status) == ((), 4)
    assert "No such device was found" in Path(test.report).read_text("utf-8")


def test_the_flags_of_the_other_test_are_refused(selftest):
    status, _, message = selftest("--trials", 3)
    assert (status, "--trials" in message) == (2, True)
    with pytest.raises(inferdyno.UsageError, match="takes no --time"):
        inferdyno.selftest(hardware=True, time=1)
