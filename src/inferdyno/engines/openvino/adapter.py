"""OpenVINO, through one synchronous request whose tensors stay bound."""

from __future__ import annotations

import functools
import os
import re
import sys
from dataclasses import replace
from typing import Any, Callable

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.openvino.layers import (
    PRECISIONS,
    WITH_BODIES,
    Counted,
    CounterProfiler,
    runtime_nodes,
    source_work,
)
from inferdyno.engines.signatures import file_to_run
from inferdyno.engines.tensors import from_bfloat16_bits, match_ports, to_bfloat16_bits
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

_KINDS = ("cpu", "gpu", "npu")
_HINT = "INFERENCE_PRECISION_HINT"
_THREADS = "INFERENCE_NUM_THREADS"
_SET_BY_FLAGS = {_HINT: "--precision", _THREADS: "--threads", "DEVICE_ID": "--device"}
_HIDDEN_PRECISION = Notice(
    Code.PRECISION_UNVERIFIED,
    "OpenVINO does not say whether the layers inside an If or a Loop compute in int8.",
)


class OpenVino:
    traits = settings.built_in(
        "openvino",
        formats=("ir", "onnx", "tflite"),
        reference_for=("ir",),
        tunable=(("cpu", "ENABLE_CPU_PINNING=NO"),),
    )
    shares_threads = True

    def prepare(self) -> None:
        """Import the engine without its converter, which takes longer than the rest together."""
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        _casts("CPU")

    def describe(self) -> EngineInfo:
        import openvino

        devices = []
        for ours, theirs in _devices().items():
            product = core().get_property(theirs, "FULL_DEVICE_NAME")
            # It lists any GPU that has OpenCL, and supports only Intel's.
            foreign = ours.startswith("gpu") and "intel" not in product.lower()
            devices.append(Device(ours, product, _casts(theirs), only_when_named=foreign))
        return EngineInfo(openvino.__version__.partition("-")[0], tuple(devices))

    def load(self, artifact: Artifact, target: Target) -> _Request:
        return _load(artifact, target)


def _load(
    artifact: Artifact, target: Target, change: Callable[[Any, Any], None] | None = None
) -> _Request:
    """`change` is given the model and what that compiles into, and it is then compiled again."""
    device = find_device(target)
    properties = properties_for(artifact, target, device)
    try:
        model, inputs, outputs = read_model(artifact)
        if not target.any_shape:
            _reshape(model, inputs, artifact)
        if change:
            change(model, compile_model(model, device, properties))
        compiled = compile_model(model, device, properties)
    except RuntimeError as error:
        raise UnsupportedError(_refusal(error, target)) from error
    actual = placement(compiled, artifact, target)
    if artifact.precision == "int8" and _has_bodies(model):
        actual = replace(actual, notices=(_HIDDEN_PRECISION,))
    return _Request(compiled, inputs, outputs, actual, bool(model.get_sinks()), artifact, target)


class _Request:
    takes_any_shape = True

    def __init__(
        self,
        compiled: Any,
        inputs: list[int],
        outputs: list[int],
        actual: Placement,
        stateful: bool,
        artifact: Artifact,
        target: Target,
    ) -> None:
        from openvino import _pyopenvino

        self.actual = actual
        self._compiled, self._inputs, self._outputs = compiled, inputs, outputs
        self._request = compiled.create_infer_request()
        self._tensors: list[Any] = []
        self._stateful, self._artifact, self._target = stateful, artifact, target
        # The Python wrapper inspects the inputs and wraps the outputs on every call.
        self._infer: Any = _pyopenvino.InferRequest.infer.__get__(self._request)

    def put(self, arrays: Arrays) -> Any:
        import openvino

        tensors = []
        for index, array in zip(self._inputs, arrays.values()):
            port = self._compiled.input(index)
            kind = port.get_element_type()
            if kind == openvino.Type.bf16:
                array = to_bfloat16_bits(array).view(np.float16)
            else:
                array = array.astype(kind.to_dtype(), copy=False)
            tensor = self._tensor(array, kind, index)
            self._request.set_input_tensor(index, tensor)
            tensors.append((tensor, array))
        self._tensors = tensors
        return {}

    def run(self, inputs: Any) -> Any:
        if self._stateful:  # A key-value cache kept inside the model would grow with every call.
            self._request.reset_state()
        # No new inputs; outputs shared rather than copied; strings left undecoded.
        self._infer(inputs, True, False)

    def get(self, outputs: Any) -> list[Any]:
        return [_host_copy(self._request.get_output_tensor(index)) for index in self._outputs]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        try:
            graph = self._compiled.get_runtime_model()
        except RuntimeError:  # The NPU's compiled graph is opaque.
            return None
        return [kernel for _, kernel in runtime_nodes(graph, self.actual.device, self._work())]

    def sibling(self) -> _Request:
        ports, loaded = (self._inputs, self._outputs), (self._artifact, self._target)
        return _Streamed(self._compiled, *ports, self.actual, self._stateful, *loaded)

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        counted = replace(self._target, options={**self._target.options, "PERF_COUNT": "YES"})

        def load() -> Counted:
            new = _load(self._artifact, counted)
            return Counted(functools.partial(new.run, new.put(arrays)), new._request, new._compiled)

        self.close()
        return CounterProfiler(load, self.actual.device, scratch, self._work())

    def tapper(self, scratch: str, every: int) -> Any:
        from inferdyno.engines.openvino.taps import expose

        if self.actual.device == "npu":
            raise UnsupportedError("OpenVINO does not say which tensors the NPU keeps.")
        names: list[list[str]] = []

        def exposing(model: Any, compiled: Any) -> None:
            names.extend(expose(model, compiled, self.actual.device, every))

        def run(arrays: Arrays, keep: Any) -> list[Any]:
            outputs = tapped.get(tapped.run(tapped.put(arrays)))
            for index, own in enumerate(names, len(tapped._compiled.outputs) - len(names)):
                keep(own, _host_copy(tapped._request.get_output_tensor(index)))
            return outputs

        self.close()
        tapped = _load(self._artifact, self._target, exposing)
        return run

    def operations(self) -> Any:
        from inferdyno.engines.openvino.operations import operations

        self.close()
        return operations(core(), *read_model(self._artifact))

    def close(self) -> None:
        self._infer = self._request = self._compiled = None
        self._tensors = []

    def _work(self) -> dict[str, int] | None:
        if not self.actual.device.startswith("gpu"):
            return None
        model, inputs, _ = read_model(self._artifact)
        _reshape(model, inputs, self._artifact)
        return source_work(model)

    def _tensor(self, array: np.ndarray[Any, Any], kind: Any, index: int) -> Any:
        import openvino

        shape = openvino.Shape(list(array.shape))
        if not array.size:
            return openvino.Tensor(kind, shape)
        if self.actual.device == "cpu" and array.ndim and array.flags.writeable:
            return openvino.Tensor(array, shape, kind)
        # The request's own tensor is in the host memory that its device reaches fastest.
        tensor = self._request.get_input_tensor(index)
        tensor.shape = shape
        tensor.data[...] = array
        return tensor


class _Streamed(_Request):
    """An asynchronous request, which the next free stream takes."""

    def __init__(self, *arguments: Any) -> None:
        from openvino import _pyopenvino

        super().__init__(*arguments)
        self._start: Any = _pyopenvino.InferRequest.start_async.__get__(self._request)

    def run(self, inputs: Any) -> Any:
        if self._stateful:
            self._request.reset_state()
        self._start({}, None)
        self._request.wait()

    def close(self) -> None:
        self._start = None
        super().close()


@functools.lru_cache(maxsize=None)
def core() -> Any:
    """Shared by all loads, since each new one loads the plugins and starts their threads again."""
    import openvino

    return openvino.Core()


def _our_name(device: str) -> str:
    kind, _, index = device.lower().partition(".")
    return settings.device_name(kind, int(index) if kind == "gpu" and index else 0)


def _devices() -> dict[str, str]:
    """OpenVINO's names by ours. `GPU.0.1` is one tile of `GPU.0`, and is left out."""
    parts = {name: name.lower().split(".") for name in core().available_devices}
    return {_our_name(name): name for name, p in parts.items() if p[0] in _KINDS and len(p) < 3}


def find_device(target: Target) -> str:
    """OpenVINO's name for it."""
    name = settings.device_name(*settings.split_device(target, _KINDS))
    if name == "cpu":
        return "CPU"  # Listing the devices would load every plugin.
    found = _devices()
    if name not in found:
        raise UnavailableError(
            f"OpenVINO finds no '{name}' here, only {', '.join(found)}. "
            "It needs Intel hardware and its driver."
        )
    return str(found[name])


def _casts(device: str) -> tuple[str, ...]:
    offered = core().get_property(device, "OPTIMIZATION_CAPABILITIES")
    return tuple(precision for precision in ("bf16", "fp16") if precision.upper() in offered)


def properties_for(artifact: Artifact, target: Target, device: str) -> dict[str, str]:
    """What the model is compiled with."""
    for key, flag in _SET_BY_FLAGS.items():
        if key in target.options:
            raise UnsupportedError(f"Option '{key}' is set by {flag}.")
    if target.options:
        supported = core().get_property(device, "SUPPORTED_PROPERTIES")
        writable = [key for key, access in supported.items() if "W" in access]
        settings.check_options(target, [*writable, "CACHE_DIR", "ENABLE_MMAP"])
    casts = _casts(device)
    # Half-precision weights are widened on loading, so such a file also runs in true fp32.
    if (artifact.precision, target.precision) not in (("fp16", "fp32"), ("bf16", "fp32")):
        settings.check_precision(artifact, target, casts)
    properties = {"PERFORMANCE_HINT": "LATENCY"}
    if device.startswith("NPU"):
        if target.precision not in ("fp16", "int8"):
            raise UnsupportedError(f"The NPU has no {target.precision}. Ask for fp16 or int8.")
    else:
        # Unless told f32, a CPU that has bf16 uses it: by default, and in place of a missing f16.
        halved = target.precision in casts
        properties[_HINT] = target.precision.replace("fp", "f") if halved else "f32"
    if device == "CPU":
        properties[_THREADS] = str(target.threads)
    if target.concurrency > 1:
        properties["PERFORMANCE_HINT"] = "THROUGHPUT"
        properties["PERFORMANCE_HINT_NUM_REQUESTS"] = str(target.concurrency)
        if device == "CPU":
            properties["NUM_STREAMS"] = str(min(target.concurrency, target.threads))
    return {**properties, **target.options}


def read_model(artifact: Artifact) -> tuple[Any, list[int], list[int]]:
    """The model, and the places in it of the artifact's inputs and outputs."""
    if artifact.format == "tflite":
        with file_to_run(artifact.path) as path:
            model = core().read_model(path)
    else:
        model = core().read_model(artifact.path)
    for port in (*model.inputs, *model.outputs):
        if port.get_element_type().get_type_name() == "string":
            # Its operators on text are a separate extension, and even a plain copy aborts it.
            name = next(iter(port.get_names()), "")
            raise UnsupportedError(f"OpenVINO cannot safely run on the string tensor '{name}'.")
    inputs = match_ports(artifact.inputs, [port.get_names() for port in model.inputs])
    outputs = match_ports(artifact.outputs, [port.get_names() for port in model.outputs])
    return model, inputs, outputs


def _reshape(model: Any, inputs: list[int], artifact: Artifact) -> None:
    import openvino

    shapes = {index: list(port.shape or ()) for index, port in zip(inputs, artifact.inputs)}
    wanted = {index: openvino.PartialShape(shape) for index, shape in shapes.items()}
    if any(model.input(index).get_partial_shape() != shape for index, shape in wanted.items()):
        model.reshape(wanted)


def compile_model(model: Any, device: str, properties: dict[str, str]) -> Any:
    compiled = core().compile_model(model, device, properties)
    if device != "CPU" or "ENABLE_HYPER_THREADING" in properties:
        return compiled
    threads = compiled.get_property(_THREADS)
    if threads < min(int(properties[_THREADS]), os.cpu_count() or 1):
        # The latency hint stops at one thread a core.
        del compiled
        return core().compile_model(model, device, {**properties, "ENABLE_HYPER_THREADING": "YES"})
    return compiled


def placement(compiled: Any, artifact: Artifact, target: Target) -> Placement:
    devices = compiled.get_property("EXECUTION_DEVICES")
    device = _our_name(devices if isinstance(devices, str) else devices[0])
    if device == settings.device_name(*settings.split_device(target, _KINDS)):
        device = target.device
    precision: str | None = "int8"
    if artifact.precision != "int8":  # The hint covers only the layers that are not quantized.
        hint = "f16" if device == "npu" else compiled.get_property(_HINT).get_type_name()
        precision = PRECISIONS.get(hint)
    threads = int(compiled.get_property(_THREADS)) if device == "cpu" else None
    return Placement(device, precision, threads)


def _has_bodies(model: Any) -> bool:
    return any(node.get_type_name().lower() in WITH_BODIES for node in model.get_ops())


def _host_copy(tensor: Any) -> Any:
    kind = tensor.element_type.get_type_name()
    return from_bfloat16_bits(tensor.data) if kind == "bf16" else np.array(tensor.data)


def _refusal(error: RuntimeError, target: Target) -> str:
    missing = re.findall(
        r"No (?:conversion rule|translator) found for (?:operations: )?(.+)", str(error)
    )
    if missing:
        return f"OpenVINO has no operator {settings.one_line(missing[-1])}."
    with_options = f" with {', '.join(target.options)}" if target.options else ""
    # The CPU plugin joins two sentences of one of its messages with no space.
    cause = settings.one_line(error).replace(".This may", ". This may")
    return f"OpenVINO refused the model{with_options}: {cause}"
