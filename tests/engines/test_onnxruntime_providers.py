"""ONNX Runtime's providers, against a strict fake of builds that have them."""

import json
import os
import platform
from pathlib import Path

import onnxruntime
import pytest
from support.engine_contract import CHECKS, Subject, arrays
from support.engine_models import kernels_of
from support.scripts import assert_script_keeps_the_contract

from inferdyno.engines import registry
from inferdyno.spec.errors import UnavailableError, UnsupportedError

CPU = "CPUExecutionProvider"
BOOLEAN, NUMBER = ("True", "False"), ("0", "1")
ACCEPTED = {
    "CUDA": {"device_id": NUMBER, "use_tf32": NUMBER},
    "Tensorrt": {"device_id": NUMBER, "trt_fp16_enable": BOOLEAN, "trt_int8_enable": BOOLEAN},
    "Dml": {"device_id": NUMBER},
    "MIGraphX": {"device_id": NUMBER, "migraphx_fp16_enable": NUMBER},
    "CoreML": {
        "ModelFormat": ("MLProgram",),
        "MLComputeUnits": ("CPUAndGPU", "CPUAndNeuralEngine"),
    },
    "OpenVINO": {
        "device_type": ("CPU", "GPU", "NPU"),
        "precision": ("FP32", "FP16"),
        "num_of_threads": NUMBER,
    },
}


class Build:
    """Every provider, with two GPUs. The CPU does the arithmetic, and is shown doing Relu."""

    def __init__(self):
        self.starts, self.asked, self.memory = True, [], set()

    def session_class(build):
        class Session(onnxruntime.InferenceSession):
            def __init__(self, model, options, providers, enable_fallback):
                assert not enable_fallback
                for name, given in providers:
                    build.check(name.removesuffix("ExecutionProvider"), given, options)
                build.asked = providers
                self.first = providers[0][0] if build.starts else CPU
                options.graph_optimization_level = (
                    onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                )
                super().__init__(model, options, [CPU])

            def get_providers(self):
                return [self.first, CPU]

            def end_profiling(self):
                path = Path(super().end_profiling())
                events = json.loads(path.read_text())
                for event in events:
                    if event["args"].get("op_name", "Relu") != "Relu":
                        event["args"]["provider"] = self.first
                path.write_text(json.dumps(events))
                return str(path)

        return Session

    def check(self, provider, given, options):
        for key, value in given.items():
            if value not in ACCEPTED[provider].get(key, ()):
                raise RuntimeError(f"Invalid provider option {key}={value}")
        assert provider != "Dml" or not options.enable_mem_pattern

    def on_the_host(self, function):
        def moved(*arguments):
            self.memory.add(arguments[-2:])
            return function(*arguments[:-2], "cpu", 0)

        return moved


@pytest.fixture
def build(monkeypatch):
    fake = Build()
    providers = [f"{name}ExecutionProvider" for name in (*ACCEPTED, "CPU")]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", fake.session_class())
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    for owner, name in (
        (onnxruntime.OrtValue, "ortvalue_from_numpy"),
        (onnxruntime.IOBinding, "bind_output"),
    ):
        monkeypatch.setattr(owner, name, fake.on_the_host(getattr(owner, name)))
    return fake


@pytest.mark.parametrize(
    ("device", "memory"),
    [
        ("cuda", ("cuda", 0)),
        ("cuda:1", ("cuda", 1)),
        ("tensorrt", ("cuda", 0)),
        ("dml", ("cpu", 0)),
        ("migraphx", ("cpu", 0)),
        ("gpu", ("cpu", 0)),
        ("openvino-gpu", ("cpu", 0)),
    ],
)
def test_contract(build, tiny, device, memory):
    for check in CHECKS:
        check(Subject("onnxruntime", tiny("onnx"), "onnx", device, counts_work=False))
    assert build.memory == {memory}


@pytest.mark.parametrize(
    ("device", "setting"),
    [("ane", ("MLComputeUnits", "CPUAndNeuralEngine")), ("openvino-npu", ("precision", "FP16"))],
)
def test_contract_on_devices_that_have_only_fp16(build, tiny, device, setting):
    for check in CHECKS:
        check(
            Subject("onnxruntime", tiny("onnx"), "onnx", device, "fp16", "fp16", counts_work=False)
        )
    Subject("onnxruntime", tiny("onnx"), "onnx", device, "fp16", "fp16").load()
    assert setting in build.asked[0][1].items()


def test_only_devices_that_start_are_listed(build, tiny):
    def listed():
        return [device.name for device in registry.find("onnxruntime").describe().devices]

    assert listed() == [
        "cpu", "cuda", "cuda:1", "tensorrt", "tensorrt:1", "dml", "dml:1", "migraphx", "migraphx:1",
        "gpu", "ane", "openvino-cpu", "openvino-gpu", "openvino-npu",
    ]  # fmt: skip
    build.starts = False
    assert listed() == ["cpu"]
    with pytest.raises(UnavailableError, match="would run on CPUExecutionProvider"):
        Subject("onnxruntime", tiny("onnx"), "onnx", "cuda").load()


def test_fp32_is_not_tf32(build, tiny):
    Subject("onnxruntime", tiny("onnx"), "onnx", "cuda").load()
    assert build.asked == [("CUDAExecutionProvider", {"device_id": "0", "use_tf32": "0"})]
    Subject("onnxruntime", tiny("onnx"), "onnx", "tensorrt").load()
    assert build.asked[1][1]["use_tf32"] == os.environ["NVIDIA_TF32_OVERRIDE"] == "0"


@pytest.mark.parametrize("device", ["cuda:1", "tensorrt"])
def test_the_script_has_the_measured_providers_or_stops(build, tiny, device):
    subject = Subject("onnxruntime", tiny("onnx"), "onnx", device)
    assert_script_keeps_the_contract(subject)
    shipped = build.asked, os.environ["NVIDIA_TF32_OVERRIDE"]
    subject.load()
    assert shipped == (build.asked, os.environ["NVIDIA_TF32_OVERRIDE"])
    build.starts = False
    with pytest.raises(RuntimeError, match="did not start"):
        assert_script_keeps_the_contract(subject)


def test_provider_options(build, tiny):
    subject = Subject("onnxruntime", tiny("onnx"), "onnx", "cuda")
    subject.load(options={"provider.use_tf32": "1"})
    assert build.asked[0][1]["use_tf32"] == "1"
    for key in ("provider.turbo", "provider.device_id", "provider.trt_fp16_enable"):
        with pytest.raises(UnsupportedError, match=key):
            subject.load(options={key: "1"})


def test_a_split_graph_shows_each_kernel_on_its_device(build, tiny):
    kernels = kernels_of("onnxruntime", tiny("onnx"), arrays(), device="cuda:1")
    placed = [(kernel.op, kernel.device) for kernel in kernels if kernel.op != "Add"]
    assert placed == [("MatMul", "cuda:1"), ("Relu", "cpu"), ("Sub", "cuda:1")]


def test_nodes_left_beside_a_compiled_subgraph_do_not_decide_the_precision(build, tiny):
    kernels = kernels_of("onnxruntime", tiny("onnx"), arrays(), device="tensorrt", precision="fp16")
    assert {(k.device, k.precision) for k in kernels} == {("tensorrt", None), ("cpu", None)}


def test_the_neural_engine_has_no_fp32_and_is_not_on_intel(build, tiny, monkeypatch):
    with pytest.raises(UnsupportedError, match="no fp32"):
        Subject("onnxruntime", tiny("onnx"), "onnx", "ane").load()
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(UnavailableError, match="Apple silicon"):
        Subject("onnxruntime", tiny("onnx"), "onnx", "ane", "fp16", "fp16").load()
