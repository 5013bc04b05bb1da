"""The Core ML adapter: against a fake Mac, on a real package anywhere, and on a real Mac."""

import json
import platform
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import fake_coreml
from support.engine_contract import CHECKS, MACS, Subject, arrays
from support.engine_models import assert_contract_in, make_environment, run_in
from support.profiling import nodes_of, record, tied
from support.scripts import assert_script_keeps_the_contract

from inferdyno.engines import registry
from inferdyno.engines.coreml import adapter as coreml
from inferdyno.spec.errors import UnavailableError, UnsupportedError

WRITE_PACKAGE = """
import json, sys
import coremltools as ct
from coremltools.converters.mil import Builder as mb
from inferdyno.engines.coreml_plan import program_work
from support.engine_contract import WEIGHTS

@mb.program(input_specs=[mb.TensorSpec((2, 8)), mb.TensorSpec((2, 4))])
def program(a, b):
    return mb.sub(x=mb.relu(x=mb.matmul(x=a, y=WEIGHTS)), y=b, name="y"), mb.add(x=a, y=a, name="z")

precision = ct.precision.FLOAT16 if sys.argv[2] == "fp16" else ct.precision.FLOAT32
ct.convert(program, compute_precision=precision, skip_model_load=True).save(sys.argv[1])
print(json.dumps([w for w in program_work(ct.utils.load_spec(sys.argv[1])).values() if w[1]]))
"""


@pytest.fixture
def mac(monkeypatch, tmp_path):
    fake = fake_coreml.Mac()
    fake.version = "15.1"
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(coreml, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(platform, "mac_ver", lambda: (fake.version, ("", "", ""), "arm64"))
    for name, module in fake.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return fake


@pytest.fixture
def subject(tmp_path):
    def make(device, precision="fp16"):
        package = tmp_path / f"{precision}.mlpackage"
        package.mkdir(exist_ok=True)
        (package / "type").write_text({"fp16": "10", "fp32": "11"}[precision])
        return Subject("coreml", str(package), "mlpackage", device, precision, precision)

    return make


def test_a_profile_is_the_plans_estimate_with_its_devices(mac, subject, tiny):
    mac.cpu_only = {"relu"}
    with subject("ane").load() as loaded:
        recording = record(loaded, arrays())
    assert recording.estimated
    assert recording.ns[0] == [0.7, 0.1, 0.2, 0]
    assert [step.kernel.device for step in recording.steps] == ["ane", "cpu", "ane", "ane"]
    assert recording.steps[0].shapes == "float16[2, 8], float16[8, 4], float16[2, 4]"
    found = tied(recording.steps, nodes_of(tiny("onnx"), arrays()), names_kept=False)
    assert [nodes for _, nodes in found] == ["MatMul_0", "Relu_1", "Sub_2", "Add_3"]


@pytest.mark.parametrize(("version", "reason"), [("14.3", "14.4"), ("15.1", "no costs")])
def test_no_profile_is_made_up_where_the_plan_has_no_costs(mac, subject, version, reason):
    mac.version, mac.costs = version, {}
    with subject("cpu").load() as loaded, pytest.raises(UnsupportedError, match=reason):
        record(loaded, arrays())


@pytest.mark.skipif(sys.platform == "darwin", reason="this is a Mac")
def test_elsewhere_it_says_that_it_needs_macos(subject):
    for attempt in (registry.find("coreml").describe, subject("cpu").load):
        with pytest.raises(UnavailableError, match="needs macOS"):
            attempt()


@pytest.mark.parametrize("target", [("cpu", "fp32"), ("gpu", "fp32"), ("ane", "fp16")])
def test_contract_with_one_compilation(mac, subject, target):
    for check in CHECKS:
        check(subject(*target))
    assert len(mac.compiled) == 1


def test_placement_follows_the_plan(mac, subject):
    mac.cpu_only = {"relu"}
    with subject("ane").load() as loaded:
        assert loaded.actual.device == "ane"
        kernels = loaded.kernels(loaded.put(arrays()))
    assert [kernel.device for kernel in kernels] == ["ane", "cpu", "ane", "ane"]
    mac.cpu_only = {"matmul", "relu", "sub", "add"}
    with subject("ane").load() as loaded:
        assert loaded.actual.device == "cpu"


def test_an_old_system_has_no_plan_and_no_hints(mac, subject):
    mac.version = "13.6"
    with subject("gpu").load() as loaded:
        assert [notice.code for notice in loaded.actual.notices] == ["placement-unverified"]
        assert loaded.kernels(loaded.put(arrays())) is None
    with pytest.raises(UnsupportedError, match="fast_prediction"):
        subject("gpu").load(options={"fast_prediction": "true"})


def test_hints_are_passed_on(mac, subject):
    subject("gpu").load(options={"fast_prediction": "true"})
    assert mac.hints == [{"specializationStrategy": fake_coreml.Strategy.FastPrediction}]


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", {}),
        ("gpu", {"fast_prediction": "true", "low_precision_accumulation": "true"}),
        ("ane", {}),
    ],
)
def test_the_script_loads_what_the_adapter_loaded(mac, subject, device, options):
    measured = replace(subject(device), options=options)
    with measured.load():
        assert_script_keeps_the_contract(measured)
    assert mac.hints[1] == mac.hints[0]
    assert mac.units[1] is mac.units[0]


def test_the_neural_engine_needs_fp16_and_the_hardware(mac, subject):
    with pytest.raises(UnsupportedError, match="no fp32"):
        subject("ane", "fp32").load()
    mac.devices.remove(fake_coreml.ANE)
    with pytest.raises(UnavailableError, match="only cpu, gpu"):
        subject("ane").load()


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("coreml"), sys.executable, "coremltools==9.0")


@pytest.mark.large
@pytest.mark.skipif(sys.platform == "win32", reason="coremltools has no Windows wheel")
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_work_is_read_from_a_real_package(python, tmp_path, precision):
    printed = run_in(python, "-c", WRITE_PACKAGE, str(tmp_path / "m.mlpackage"), precision)
    assert json.loads(printed.splitlines()[-1]) == [[precision, MACS]]


@pytest.mark.large
@pytest.mark.macos
@pytest.mark.skipif(sys.platform != "darwin", reason="Core ML needs macOS")
def test_contract_on_a_real_mac(python, tmp_path):
    path = str(tmp_path / "m.mlpackage")
    run_in(python, "-c", WRITE_PACKAGE, path, "fp32")
    # Core ML keeps a model this small on the CPU, whichever device it is offered.
    assert_contract_in(python, Subject("coreml", path, "mlpackage", counts_work=False))
