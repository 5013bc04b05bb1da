"""OpenVINO, LiteRT and PyTorch on pretend accelerators, for which the CPU does the arithmetic."""

from types import SimpleNamespace

import pytest
from support.engine_contract import CHECKS, Subject, arrays, call
from support.engine_models import kernels_of, noise, write_onnx

from inferdyno.engines import registry
from inferdyno.engines.openvino import adapter
from inferdyno.spec.errors import UnavailableError, UnsupportedError


class IntelCore:
    """Three GPUs and an NPU. Each rejects the properties that the real plugin lacks."""

    available_devices = ("CPU", "GPU.0", "GPU.0.0", "GPU.0.1", "GPU.1", "GPU.2", "NPU")

    def __init__(self, real):
        self._real, self.read_model, self.compiled = real, real.read_model, []

    def get_property(self, device, key):
        assert device in self.available_devices
        return {
            "FULL_DEVICE_NAME": "NVIDIA RTX (dGPU)" if device == "GPU.2" else f"Intel(R) {device}",
            "OPTIMIZATION_CAPABILITIES": ["FP32", "BF16"] if device == "CPU" else ["FP16", "INT8"],
            "SUPPORTED_PROPERTIES": {"PERFORMANCE_HINT": "RW"},
        }[key]

    def compile_model(self, model, device, properties):
        assert device != "NPU" or not model.is_dynamic()
        assert ("INFERENCE_NUM_THREADS" in properties) == (device == "CPU")
        self.compiled.append((device, properties.get("INFERENCE_PRECISION_HINT")))
        real = self._real.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return IntelModel(real, device, properties)


class IntelModel:
    def __init__(self, real, device, properties):
        self._real, self._device, self._properties = real, device, properties
        self.input, self.create_infer_request = real.input, real.create_infer_request

    def get_property(self, key):
        import openvino

        if key == "EXECUTION_DEVICES":
            return self._device if self._device == "NPU" else [self._device]
        if key == "INFERENCE_PRECISION_HINT":
            return getattr(openvino.Type, self._properties.get(key, "f16"))
        return int(self._properties[key])

    def get_runtime_model(self):
        if self._device == "NPU":
            raise RuntimeError("Not implemented")
        graph = self._real.get_runtime_model()
        if self._device == "CPU":
            return graph
        return SimpleNamespace(get_ordered_ops=lambda: map(GpuNode, graph.get_ordered_ops()))


class GpuNode:
    """The GPU's graph has no constants, so a fused sum's operand is where the weights would be."""

    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        return getattr(self._real, name)

    def input_values(self):
        def varies(node):
            kind = node.get_rt_info()["layerType"].astype(str)
            return kind == "Input" or any(varies(value.get_node()) for value in node.input_values())

        values = self._real.input_values()
        return [value for value in values if varies(value.get_node())] or values


@pytest.fixture
def intel(monkeypatch):
    core = IntelCore(adapter.core())
    monkeypatch.setattr(adapter, "core", lambda: core)
    return core


@pytest.mark.parametrize(
    ("device", "precision", "compiled"),
    [
        ("gpu", "fp32", ("GPU.0", "f32")),
        ("gpu:1", "fp16", ("GPU.1", "f16")),
        ("npu", "fp16", ("NPU", None)),
        ("cpu", "fp32", ("CPU", "f32")),
        ("cpu", "bf16", ("CPU", "bf16")),
    ],
)
def test_openvino_contract(intel, tiny, device, precision, compiled):
    for check in CHECKS:
        check(Subject("openvino", tiny("onnx"), "onnx", device, precision, counts_work=False))
    assert set(intel.compiled) == {compiled}


@pytest.mark.parametrize(("stored", "reported"), [("int8", "int8"), ("fp16", "fp32")])
def test_openvino_never_substitutes_bf16(intel, tiny, stored, reported):
    with Subject("openvino", tiny("onnx"), "onnx", "cpu", stored, stored).load() as loaded:
        assert (intel.compiled, loaded.actual.precision) == ([("CPU", "f32")], reported)


def test_tiles_are_left_out_and_other_makers_gpus_wait_to_be_named(intel):
    devices = registry.find("openvino").describe().devices
    assert [device.name for device in devices] == ["cpu", "gpu", "gpu:1", "gpu:2", "npu"]
    assert [device.name for device in devices if device.only_when_named] == ["gpu:2"]


def test_a_gpus_convolutions_have_their_own_work_with_or_without_a_fused_sum(intel, tmp_path):
    graph = """g (float[N,16,8,8] x) => (float[N,16,8,8] y) {
        a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)  c = Conv(r, v)  y = Add(c, r) }"""
    weights = {"w": noise(16, 16, 3, 3), "b": noise(16), "v": noise(16, 16, 1, 1)}
    path = write_onnx(tmp_path / "m.onnx", graph, **weights)
    kernels = kernels_of("openvino", path, {"x": noise(2, 16, 8, 8)}, device="gpu")
    assert [kernel.macs for kernel in kernels if kernel.macs] == [128 * 256 * 9, 128 * 256]


def test_the_npu_has_no_fp32(intel, tiny):
    with pytest.raises(UnsupportedError, match="no fp32"):
        Subject("openvino", tiny("onnx"), "onnx", "npu").load()


@pytest.fixture
def litert_gpu(monkeypatch):
    """Lists the options of each file loaded, and the calls and reads that followed."""
    from ai_edge_litert import compiled_model as litert

    seen = []
    for name in ("from_file", "from_buffer"):

        def on_the_cpu(model, options, real=getattr(litert.CompiledModel, name)):  # noqa: B008
            assert options.hardware_accelerators & litert.HardwareAccelerator.GPU
            if isinstance(model, str):
                seen.append((options.hardware_accelerators.value, options.gpu_options.enforce_f32))
            return real(model)

        monkeypatch.setattr(litert.CompiledModel, name, on_the_cpu)
    for owner, name in ((litert.CompiledModel, "run_by_index"), (litert.TensorBuffer, "read")):
        monkeypatch.setattr(owner, name, noting(seen, name, getattr(owner, name)))
    return seen


def noting(seen, name, function):
    def noted(*arguments):
        seen.append(name)
        return function(*arguments)

    return noted


def test_litert_gpu_contract(litert_gpu, tiny):
    for check in CHECKS:
        check(Subject("litert", tiny("tflite"), "tflite", "gpu", counts_work=False))


def test_litert_gpu_is_alone_unless_asked_and_is_waited_for(litert_gpu, tiny):
    subject = Subject("litert", tiny("tflite"), "tflite", "gpu")
    with subject.load() as loaded:
        loaded.run(loaded.put(arrays()))
    with subject.load(precision="fp16", options={"cpu_fallback": "true"}) as loaded:
        assert [notice.code for notice in loaded.actual.notices] == ["placement-unverified"]
    assert litert_gpu == [(2, True), "run_by_index", "read", (3, False)]


@pytest.fixture
def torch_gpus(monkeypatch):
    """Lists each move to a device and each wait. The second GPU is older than Ampere."""
    import torch

    seen, real_to = [], torch.Tensor.to

    def to(tensor, *arguments, **more):
        if isinstance(arguments[0], torch.device):
            seen.append(str(arguments[0]))
            arguments = ("cpu", *arguments[1:])
        return real_to(tensor, *arguments, **more)

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, fake in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_name": ["New", "Old"].__getitem__,
        "get_device_capability": [(9, 0), (7, 5)].__getitem__,
        "set_device": [None, None].__getitem__,
        "synchronize": lambda device: seen.append(f"wait {device}"),
        "empty_cache": lambda: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    for name in ("is_available", "device_count", "get_device_name", "set_device", "synchronize"):
        monkeypatch.setattr(torch.xpu, name, getattr(torch.cuda, name))
    monkeypatch.setattr(torch.xpu, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: True)
    monkeypatch.setattr(torch.mps, "synchronize", lambda: seen.append("wait mps"))
    yield seen
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False


@pytest.fixture
def exported(tiny):
    return tiny("pt2")


@pytest.mark.parametrize("device", ["cuda:1", "mps", "xpu:1"])
def test_torch_moves_everything_and_waits_inside_run(exported, torch_gpus, device):
    subject, inputs = Subject("torch", exported, "pt2", device), arrays()
    with subject.load() as loaded:
        subject.assert_outputs(call(loaded, inputs), **inputs)
    assert torch_gpus == [device] * 3 + [f"wait {device}"] * 2


def test_torch_reads_the_cards_own_clock(exported, torch_gpus, monkeypatch):
    import torch

    class Event:
        def __init__(self, enable_timing):
            self.timed, self.recorded, self.done = enable_timing, False, False

        def record(self):
            self.recorded = True

        def synchronize(self):
            self.done = self.recorded

        def elapsed_time(self, end):
            assert (self.timed, self.recorded, end.timed, end.done) == (True,) * 4
            return 0.25

    monkeypatch.setattr(torch.cuda, "Event", Event)
    with Subject("torch", exported, "pt2", "cuda").load() as loaded:
        assert loaded.device_ns(loaded.put(arrays())) == 250_000


@pytest.mark.parametrize(("options", "mode"), [({}, "ieee"), ({"tf32": "true"}, "tf32")])
def test_torch_fp32_is_not_tf32_unless_asked(exported, torch_gpus, options, mode):
    from torch.backends import cuda, cudnn

    with Subject("torch", exported, "pt2", "cuda", options=options).load():
        assert (cudnn.conv.fp32_precision, cuda.matmul.fp32_precision) == (mode, mode)
        assert cudnn.allow_tf32 == cuda.matmul.allow_tf32 == (mode == "tf32")


def test_torch_devices_on_cuda_and_rocm(exported, torch_gpus, monkeypatch):
    import torch

    def casts():
        return {device.name: device.casts for device in registry.find("torch").describe().devices}

    both = ("bf16", "fp16")
    others = dict.fromkeys(("cpu", "cuda", "mps", "xpu", "xpu:1"), both)
    assert casts() == {"cuda:1": ("fp16",), **others}
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert casts()["cuda:1"] == both
    with pytest.raises(UnavailableError, match="finds 2 GPUs"):
        Subject("torch", exported, "pt2", "cuda:2").load()
