"""ONNX Runtime's providers, against a strict fake of builds that have them."""

import json
import os
import platform
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from support.engine_contract import CHECKS, INPUTS, Subject, arrays
from support.engine_models import contract_model, kernels_of
from support.scripts import assert_script_keeps_the_contract

from inferdyno.engines import registry
from inferdyno.engines.onnxruntime import libraries
from inferdyno.spec.errors import UnavailableError, UnsupportedError

CPU = "CPUExecutionProvider"
BOOLEAN, NUMBER = ("True", "False"), ("0", "1")


class Folder:
    def __contains__(self, path):
        return os.path.isdir(path)


ACCEPTED = {
    "CUDA": {"device_id": NUMBER, "use_tf32": NUMBER, "enable_cuda_graph": NUMBER},
    "Tensorrt": {
        "device_id": NUMBER,
        **{f"trt_{n}_enable": BOOLEAN for n in ("fp16", "int8", "engine_cache", "timing_cache")},
        **{f"trt_{n}_cache_path": Folder() for n in ("engine", "timing")},
    },
    "Dml": {"device_id": NUMBER},
    "MIGraphX": {"device_id": NUMBER, "migraphx_fp16_enable": NUMBER},
    "CoreML": {
        "ModelFormat": ("MLProgram",),
        "ModelCacheDirectory": Folder(),
        "MLComputeUnits": ("CPUAndGPU", "CPUAndNeuralEngine"),
    },
    "OpenVINO": {
        "device_type": ("CPU", "GPU", "NPU"),
        "precision": ("FP32", "FP16"),
        "num_of_threads": NUMBER,
    },
}


class Captured(onnxruntime.IOBinding):
    """A CUDA graph goes on reading the memory that it first saw."""

    def bind_ortvalue_input(self, name, value):
        super().bind_ortvalue_input(name, vars(self).setdefault(f"first {name}", value))


class Build:
    """Every provider, with two GPUs. The CPU does the arithmetic, and is shown doing Relu."""

    def __init__(self):
        self.starts, self.asked, self.memory = True, [], set()
        self.loaded, self.compiled, self.shapes = [], 0, None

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
                build.shapes = [tensor.shape for tensor in self.get_inputs()]
                self.graphed = providers[0][1].get("enable_cuda_graph") == "1"

            def io_binding(self):
                return (Captured if self.graphed else onnxruntime.IOBinding)(self)

            def run(self, *arguments):
                assert not self.graphed, "a CUDA graph needs an I/O binding"
                return super().run(*arguments)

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
        if provider == "Tensorrt" and "tensorrt_libs" not in sys.modules:
            raise RuntimeError("libnvinfer.so.10: cannot open shared object file")
        folder = given.get("ModelCacheDirectory") or given.get("trt_engine_cache_path")
        kept = folder and Path(folder, "compiled")
        if kept and kept.exists():
            if kept.read_text() != "whole":
                raise RuntimeError("Could not deserialize the cached engine.")
        elif provider in ("CoreML", "Tensorrt"):
            self.compiled += 1
            if kept:
                kept.write_text("whole")

    def on_the_host(self, function):
        def moved(*arguments):
            self.memory.add(arguments[-2:])
            first, *rest = arguments[:-2]
            copied = arguments[-2] != "cpu" and hasattr(first, "copy")
            return function(first.copy() if copied else first, *rest, "cpu", 0)

        return moved


@pytest.fixture
def build(monkeypatch, tmp_path):
    fake = Build()
    (tmp_path / "tensorrt_libs.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path))
    providers = [f"{name}ExecutionProvider" for name in (*ACCEPTED, "CPU")]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: fake.loaded.append("cuda"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", fake.session_class())
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    for owner, name in (
        (onnxruntime.OrtValue, "ortvalue_from_numpy"),
        (onnxruntime.IOBinding, "bind_output"),
    ):
        monkeypatch.setattr(owner, name, fake.on_the_host(getattr(owner, name)))
    memos = libraries.load_cuda, libraries.load_openvino
    for memo in memos:
        memo.cache_clear()
    yield fake
    sys.modules.pop("tensorrt_libs", None)
    for memo in memos:
        memo.cache_clear()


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
    shipped = build.asked, build.shapes, os.environ["NVIDIA_TF32_OVERRIDE"]
    subject.load(options={"cache": "false"} if device == "tensorrt" else {})
    assert shipped == (build.asked, build.shapes, os.environ["NVIDIA_TF32_OVERRIDE"])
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


@pytest.mark.parametrize("device", ["gpu", "tensorrt"])
def test_a_model_is_compiled_once_for_its_weights_and_shapes(build, tmp_path, device):
    subject = Subject("onnxruntime", contract_model(tmp_path, "onnx"), "onnx", device)

    def compiles(**changes):
        before = build.compiled
        with subject.load(**changes) as loaded:
            cached = "engine-cached" in [notice.code for notice in loaded.actual.notices]
        assert cached == (build.compiled == before)
        return not cached

    assert (compiles(), compiles(), compiles(options={"cache": "false"})) == (True, False, True)
    (kept,) = tmp_path.glob("engines/*/compiled")
    kept.write_text("half")
    assert (compiles(), compiles()) == (True, False)
    assert compiles(inputs=tuple(replace(port, shape=(3, port.shape[1])) for port in INPUTS))
    model = onnx.load(subject.path)
    model.graph.initializer[0].raw_data = bytes(128)
    onnx.save(model, subject.path)
    assert compiles()


@pytest.mark.parametrize(
    ("device", "any_shape", "batch"),
    [("dml", False, 2), ("gpu", False, 2), ("gpu", True, "N"), ("cuda", False, "N")],
)
def test_a_provider_that_compiles_is_told_the_shapes(build, tiny, device, any_shape, batch):
    Subject("onnxruntime", tiny("onnx"), "onnx", device).load(any_shape=any_shape)
    assert build.shapes == [[batch, 8], [batch, 4]]


def test_a_cuda_graph_sees_new_inputs_and_serves_one_request(build, tiny):
    options = {"provider.enable_cuda_graph": "1"}
    subject = Subject("onnxruntime", tiny("onnx"), "onnx", "cuda", options=options)
    for check in CHECKS:
        check(replace(subject, counts_work=False))
    assert_script_keeps_the_contract(subject)
    for changes in ({"concurrency": 2}, {"any_shape": True}):
        with pytest.raises(UnsupportedError, match="one request at a time, of one shape"):
            subject.load(**changes)


def test_cudas_libraries_are_loaded_before_the_clock_starts(build, tiny):
    registry.find("onnxruntime").prepare()
    assert build.loaded == ["cuda"]
    Subject("onnxruntime", tiny("onnx"), "onnx", "cuda").load()
    assert build.loaded == ["cuda"]


def test_without_tensorrts_libraries_the_reason_says_how_to_get_them(build, tiny, tmp_path):
    (tmp_path / "tensorrt_libs.py").write_text("raise ImportError")
    with pytest.raises(UnavailableError, match=r"libnvinfer.*env add onnxruntime-tensorrt"):
        Subject("onnxruntime", tiny("onnx"), "onnx", "tensorrt").load()


def test_on_windows_openvinos_libraries_are_found_first(build, tiny, monkeypatch):
    tools = SimpleNamespace(add_openvino_libs_to_path=lambda: build.loaded.append(build.asked))
    monkeypatch.setitem(sys.modules, "onnxruntime.tools.add_openvino_win_libs", tools)
    monkeypatch.setattr(libraries, "sys", SimpleNamespace(platform="win32"))
    Subject("onnxruntime", tiny("onnx"), "onnx", "openvino-gpu").load()
    assert build.loaded == [[]]
