"""One contract for every engine: here, in other environments, and on accelerators.

The CPU must work. An absent accelerator is skipped, unless `INFERDYNO_TEST_DEVICES` names it.
"""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
from support.devices import go_without, names_of, required_devices
from support.engine_contract import CHECKS, Subject
from support.engine_models import assert_contract_in, make_environment, run_in

from inferdyno.engines import registry
from inferdyno.spec.errors import UnavailableError

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "iree-engine"
every_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@every_check
@pytest.mark.parametrize(
    ("engine", "format", "precision"),
    [
        ("onnxruntime", "onnx", "fp32"),
        ("openvino", "ir", "fp32"),
        ("openvino", "onnx", "fp32"),
        ("openvino", "tflite", "fp32"),
        ("litert", "tflite", "fp32"),
        ("torch", "pt2", "fp32"),
        ("torch", "pt2", "bf16"),
        ("torch", "torchscript", "fp32"),
        ("torch", "torchscript", "fp16"),
    ],
)
def test_on_the_cpu(tiny, engine, format, precision, check):
    check(Subject(engine, tiny(format), format, precision=precision))


def on(mark, engine, format, device, precision="fp32"):
    return pytest.param(engine, format, device, precision, marks=getattr(pytest.mark, mark))


ACCELERATORS = [
    on("gpu", "onnxruntime", "onnx", "cuda"),
    on("gpu", "onnxruntime", "onnx", "tensorrt"),
    on("gpu", "onnxruntime", "onnx", "migraphx"),
    on("gpu", "onnxruntime", "onnx", "openvino-gpu"),
    on("windows", "onnxruntime", "onnx", "dml"),
    on("macos", "onnxruntime", "onnx", "gpu"),
    on("gpu", "openvino", "onnx", "gpu"),
    on("gpu", "openvino", "onnx", "npu", "fp16"),
    on("gpu", "litert", "tflite", "gpu"),
    on("gpu", "torch", "pt2", "cuda"),
    on("gpu", "torch", "pt2", "xpu"),
    on("macos", "torch", "pt2", "mps"),
    on("gpu", "tensorrt", "onnx", "cuda"),
]


def test_every_required_device_has_a_contract_test():
    """A misspelt name would require nothing."""
    places = (row.values for row in ACCELERATORS)
    known = {name for engine, _, device, _ in places for name in names_of(engine, device)}
    assert {name for name in required_devices() if name.rpartition(":")[2] != "cpu"} <= known


@pytest.mark.parametrize(("engine", "format", "device", "precision"), ACCELERATORS)
def test_on_an_accelerator(tiny, engine, format, device, precision):
    if importlib.util.find_spec(registry.find(engine).traits.module) is None:
        go_without(engine, device, "The engine is not installed.")
    subject = Subject(engine, tiny(format), format, device, precision, counts_work=False)
    try:
        with subject.load():
            pass
    except UnavailableError as error:
        go_without(engine, device, str(error))
    for check in CHECKS:
        check(subject)


@pytest.mark.large
def test_onnxruntime_1_19_under_python_3_8(tiny, tmp_path):
    pythons = [*Path.home().glob(".pyenv/versions/3.8*/bin/python"), shutil.which("python3.8")]
    if pythons[0] is None:
        pytest.skip("Python 3.8 is not installed")
    python = make_environment(tmp_path, str(pythons[0]), "onnxruntime==1.19.2")
    assert_contract_in(python, Subject("onnxruntime", tiny("onnx"), "onnx"))
    listing = (
        "from inferdyno.engines.registry import *\n"
        "for name in names(): print(find(name).traits.name)"
    )
    assert run_in(python, "-c", listing).split() == registry.names()


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux wheel includes OpenVINO")
def test_the_openvino_provider(tiny, tmp_path):
    python = make_environment(tmp_path, sys.executable, "onnxruntime-openvino==1.24.1")
    subject = Subject("onnxruntime", tiny("onnx"), "onnx", "openvino-cpu", counts_work=False)
    assert_contract_in(python, subject)


@pytest.mark.large
def test_tvm(tiny, tmp_path):
    python = make_environment(tmp_path, sys.executable, "apache-tvm==0.27.0.post1", "onnx")
    subject = Subject("tvm", tiny("onnx"), "onnx")
    assert_contract_in(python, subject)
    script = f"from support.engine_contract import *\nwith {subject!r}.load() as m: print(m.actual)"
    assert "code='untuned'" in run_in(python, "-X", "utf8", "-c", script)


@pytest.mark.large
def test_the_example_plugin(tiny, tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    python = make_environment(tmp_path / "env", sys.executable, str(source))
    assert_contract_in(python, Subject("iree", tiny("onnx"), "onnx", counts_work=False))
