"""Opens an ONNX Runtime session on exactly the provider that a device name stands for."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any, Callable, NamedTuple

from inferdyno.engines import settings
from inferdyno.engines.onnxruntime import compiling, libraries
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
_DIRECTML = "DmlExecutionProvider"
_MIGRAPHX = "MIGraphXExecutionProvider"
_COREML = "CoreMLExecutionProvider"
_OPENVINO = "OpenVINOExecutionProvider"


class _Route(NamedTuple):
    provider: str
    package: str
    """The build of ONNX Runtime that has the provider."""
    casts: tuple[str, ...] = ()
    numbered: bool = False
    only_when_named: bool = False


ROUTES = {
    "cpu": _Route(CPU, "onnxruntime"),
    "cuda": _Route(CUDA, "onnxruntime-gpu", numbered=True),
    "tensorrt": _Route(TENSORRT, "onnxruntime-tensorrt", ("fp16",), True, only_when_named=True),
    "dml": _Route(_DIRECTML, "onnxruntime-directml", numbered=True),
    "migraphx": _Route(_MIGRAPHX, "onnxruntime-migraphx", ("fp16",), numbered=True),
    "gpu": _Route(_COREML, "onnxruntime on macOS"),
    "ane": _Route(_COREML, "onnxruntime on macOS"),
    "openvino-cpu": _Route(_OPENVINO, "onnxruntime-openvino"),
    "openvino-gpu": _Route(_OPENVINO, "onnxruntime-openvino", ("fp16",)),
    "openvino-npu": _Route(_OPENVINO, "onnxruntime-openvino", ("fp16",)),
}
_HALF_ONLY = ("ane", "openvino-npu")
_MOST_DEVICES = 16
_CACHING = (TENSORRT, _COREML)
_CACHED = Notice(
    Code.ENGINE_CACHED,
    "The load time is for a model compiled earlier. Option onnxruntime:cache=false times that too.",
)
_GRAPH_SWITCHES = ("provider.enable_cuda_graph", "provider.trt_cuda_graph_enable")

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_SESSION_OPTIONS = (
    "optimization",
    "parallel",
    "inter_op_threads",
    "memory_arena",
    "memory_pattern",
)
# The engine accepts any configuration key and ignores those it does not know, hence this list.
_CONFIG_FLAGS = (
    "session.disable_cpu_ep_fallback",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.disable_double_qdq_remover",
    "session.enable_quant_qdq_cleanup",
    "session.qdqisint8allowed",
    "session.x64quantprecision",
    "session.set_denormal_as_zero",
    "session.force_spinning_stop",
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
    "session.use_device_allocator_for_initializers",
    "optimization.enable_gelu_approximation",
)
_CONFIG_COUNTS = ("session.dynamic_block_base", "session.qdq_matmulnbits_accuracy_level")
_PROVIDER_PREFIX = "provider."
# The other providers refuse an unknown option themselves.
_CHECKED_PROVIDER_OPTIONS = {
    CPU: (),
    _DIRECTML: ("disable_metacommands", "enable_graph_capture", "enable_dynamic_graph_fusion"),
}
# These would change what the row's label stands for.
_SET_BY_FLAGS = {
    "--device": "device_id|device_type|MLComputeUnits",
    "--precision": "precision|(trt|migraphx)_(fp16|bf16|fp8|int8)_enable",
    "--threads": "num_of_threads",
}

# y = Relu(x) over one float, at opset 13. The onnx package may be absent from this environment.
_PROBE_MODEL = (
    b"\x08\x07:3\n\x0c\n\x01x\x12\x01y\x22\x04Relu\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04"
    b"\n\x02\x08\x01b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


def devices() -> tuple[Device, ...]:
    """The devices on which a session really opens: a build lists its providers regardless."""
    import onnxruntime

    found = []
    for kind, route in ROUTES.items():
        if route.provider not in onnxruntime.get_available_providers():
            continue
        for index in range(_MOST_DEVICES if route.numbered else 1):
            name = settings.device_name(kind, index)
            if kind != "cpu" and _why_absent(name):
                break
            found.append(Device(name, route.provider, route.casts, route.only_when_named))
    return tuple(found)


def open_session(
    artifact: Artifact, target: Target, configure: Callable[[Any], None] = lambda _: None
) -> Any:
    """An `InferenceSession` whose first provider is the target's. `configure` gets its options."""
    import onnxruntime

    kind, index = settings.split_device(target, ROUTES)
    route = ROUTES[kind]
    if route.provider not in onnxruntime.get_available_providers():
        raise UnavailableError(
            f"This ONNX Runtime has no {route.provider}, which comes with {route.package}."
        )
    if index and not route.numbered:
        raise UnavailableError(f"onnxruntime has only one '{kind}' device.")
    options = session_options(target, route.provider)
    for name, size in fixed_dimensions(artifact, target).items():
        options.add_free_dimension_override_by_name(name, size)
    configure(options)
    settings.check_precision(artifact, target, route.casts)
    if kind in _HALF_ONLY and target.precision not in ("fp16", "int8"):
        raise UnsupportedError(f"The {kind} device has no {target.precision}. Ask for fp16.")
    try:
        if route.provider not in _CACHING or not settings.flag(target, "cache", True):
            return _create(artifact.path, options, target)
        session, was_cached = compiling.through_cache(
            lambda folder: _create(artifact.path, options, target, folder), artifact, target
        )
        session.was_cached = was_cached
        return session
    except (MemoryError, UnsupportedError):
        raise
    except Exception as error:  # The engine's error classes share no narrower base.
        absent = kind != "cpu" and _why_absent(target.device)
        if absent:
            raise UnavailableError(absent) from error
        raise UnsupportedError(_refusal(error, target)) from error


def fixed_dimensions(artifact: Artifact, target: Target) -> dict[str, int]:
    """Every provider but the CPU's and CUDA's compiles best, or only, for shapes that it knows."""
    kind, _ = settings.split_device(target, ROUTES)
    as_it_is = target.any_shape or ROUTES[kind].provider in (CPU, CUDA)
    return {} if as_it_is else compiling.free_dimensions(artifact)


def replays_graph(target: Target) -> bool:
    """Whether calls replay a CUDA graph, which reads and writes the addresses of the first."""
    return any(settings.flag(target, key) for key in _GRAPH_SWITCHES)


def placement(session: Any, target: Target) -> Placement:
    """What the session reports. Its precision is the file's; only a profile shows the kernels'."""
    threads = session.get_session_options().intra_op_num_threads
    provider = session.get_providers()[0]
    notices: tuple[Notice, ...] = (_CACHED,) if getattr(session, "was_cached", False) else ()
    if provider == _COREML:
        message = (
            f"Core ML was allowed the {target.device} and the CPU, and ONNX Runtime does not say "
            "which it chose. The coreml engine does."
        )
        notices += (Notice(Code.PLACEMENT_UNVERIFIED, message),)
    precision = target.precision
    if target.device == "openvino-cpu" and precision in ("fp16", "bf16"):
        precision = "fp32"  # The provider has no other float type on the CPU.
    elif precision == "int8" and provider not in (CPU, CUDA):
        message = f"{provider} does not say whether it computes in int8 or dequantizes."
        notices += (Notice(Code.PRECISION_UNVERIFIED, message),)
    on_host = target.device in ("cpu", "openvino-cpu")
    return Placement(target.device, precision, threads if on_host else None, notices)


def memory_of(target: Target) -> tuple[str, int]:
    """Where bound tensors live, in the terms of `OrtValue`."""
    kind, index = settings.split_device(target, ROUTES)
    return ("cuda", index) if kind in ("cuda", "tensorrt") else ("cpu", 0)


def session_options(target: Target, provider: str) -> Any:
    """The `SessionOptions` that a target stands for."""
    import onnxruntime

    passed_on = [key for key in target.options if key.startswith(_PROVIDER_PREFIX)]
    if provider in _CHECKED_PROVIDER_OPTIONS:
        passed_on = [_PROVIDER_PREFIX + key for key in _CHECKED_PROVIDER_OPTIONS[provider]]
    own = (*_SESSION_OPTIONS, "cache") if provider in _CACHING else _SESSION_OPTIONS
    settings.check_options(target, (*own, *passed_on, *_CONFIG_FLAGS, *_CONFIG_COUNTS))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = target.threads
    options.use_deterministic_compute = target.deterministic
    # OpenVINO optimises the graph itself, and lacks the fused operators that ONNX Runtime makes.
    level = settings.choice(
        target, "optimization", _LEVELS, "none" if provider == _OPENVINO else "all"
    )
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
    if settings.flag(target, "parallel"):
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = settings.count(target, "inter_op_threads") or 0
    options.enable_cpu_mem_arena = settings.flag(target, "memory_arena", True)
    options.enable_mem_pattern = settings.flag(target, "memory_pattern", provider != _DIRECTML)
    for key in target.options:
        if key in _CONFIG_FLAGS:
            options.add_session_config_entry(key, str(int(settings.flag(target, key))))
        elif key in _CONFIG_COUNTS:
            options.add_session_config_entry(key, str(settings.count(target, key)))
    return options


def providers_for(target: Target, cache: Path | None = None) -> list[tuple[str, dict[str, str]]]:
    """The target's provider with its options, and CUDA for the nodes that TensorRT leaves."""
    kind, index = settings.split_device(target, ROUTES)
    fallback = [(CUDA, {"device_id": str(index), "use_tf32": "0"})] if kind == "tensorrt" else []
    return [(ROUTES[kind].provider, _provider_options(target, kind, index, cache)), *fallback]


def _provider_options(target: Target, kind: str, index: int, cache: Path | None) -> dict[str, str]:
    half = target.precision == "fp16"
    options = {"device_id": str(index)} if ROUTES[kind].numbered else {}
    if kind == "cuda":
        options["use_tf32"] = "0"
    elif kind == "tensorrt":
        options["trt_fp16_enable"] = str(half)
        options["trt_int8_enable"] = str(target.precision == "int8")
        for kept in ("engine", "timing") if cache else ():
            options[f"trt_{kept}_cache_enable"] = "True"
            options[f"trt_{kept}_cache_path"] = str(cache)
    elif kind == "migraphx":
        options["migraphx_fp16_enable"] = str(int(half))
    elif ROUTES[kind].provider == _COREML:
        # The older NeuralNetwork format runs an fp32 model in fp16 off the CPU.
        options["ModelFormat"] = "MLProgram"
        options["MLComputeUnits"] = "CPUAndGPU" if kind == "gpu" else "CPUAndNeuralEngine"
        if cache:  # Otherwise a killed worker leaves its compiled model in the temporary folder.
            options["ModelCacheDirectory"] = str(cache)
    elif ROUTES[kind].provider == _OPENVINO:
        options["device_type"] = kind.split("-")[1].upper()
        half = kind == "openvino-npu" or (half and kind == "openvino-gpu")
        options["precision"] = "FP16" if half else "FP32"
        if kind == "openvino-cpu":
            options["num_of_threads"] = str(target.threads)
    for key, value in target.options.items():
        if key.startswith(_PROVIDER_PREFIX):
            name = key[len(_PROVIDER_PREFIX) :]
            for flag, pattern in _SET_BY_FLAGS.items():
                if re.fullmatch(pattern, name):
                    raise UnsupportedError(f"Option '{key}' is set by {flag}.")
            options[name] = value
    return options


def _create(model: str | bytes, options: Any, target: Target, cache: Path | None = None) -> Any:
    import onnxruntime

    kind, _ = settings.split_device(target, ROUTES)
    provider = ROUTES[kind].provider
    if kind == "ane" and platform.machine() != "arm64":
        raise RuntimeError("Only Apple silicon has a Neural Engine.")
    providers = providers_for(target, cache)
    if provider in (CUDA, TENSORRT):
        libraries.load_cuda()
    if provider == TENSORRT:
        # The provider has no option for TF32, which TensorRT turns on by default.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        libraries.load_tensorrt()
    elif provider == _OPENVINO:
        libraries.load_openvino()
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    # A provider that fails to start is dropped with only a warning, whatever `enable_fallback` is.
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ONNX Runtime would run on {session.get_providers()[0]} instead.")
    return session


def _why_absent(device: str) -> str | None:
    """Tries the smallest model, which tells a missing device from a model that it refuses."""
    kind = device.partition(":")[0]
    target = Target("onnxruntime", device)
    try:
        _create(_PROBE_MODEL, session_options(target, ROUTES[kind].provider), target)
    except Exception as error:
        cause = f"{ROUTES[kind].provider} did not start on '{device}': {settings.one_line(error)}"
        advice = f" It needs TensorRT 10: run `inferdyno env add {ROUTES[kind].package}`."
        return cause + advice if kind == "tensorrt" else cause
    return None


def _refusal(error: Exception, target: Target) -> str:
    missing = re.search(r"Could not find an implementation for (\w+)\((\d+)\)", str(error))
    if missing:
        return (
            f"ONNX Runtime has no {target.device} kernel for {missing[1]} "
            f"(opset {missing[2]}) with these types."
        )
    too_new = re.search(r"Opset (\d+) is under development.* till opset (\d+)", str(error), re.S)
    if too_new:
        return f"The model uses opset {too_new[1]}, and this ONNX Runtime stops at {too_new[2]}."
    given = [key for key in target.options if key.startswith(_PROVIDER_PREFIX)]
    with_options = f" with {', '.join(given)}" if given else ""
    return f"ONNX Runtime refused the model{with_options}: {settings.one_line(error)}"
