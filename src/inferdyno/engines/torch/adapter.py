"""PyTorch, on exported programs and TorchScript, eagerly or through `torch.compile`."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import os
from typing import Any, Callable

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.torch.program import Program, load_exported, load_script
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Placement, Target
from inferdyno.spec.workload import Artifact

KINDS = ("cpu", "cuda", "mps", "xpu")
CASTS = {"bf16": "bfloat16", "fp16": "float16"}
_COMPILE = (
    "false", "true", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs",
)  # fmt: skip


class Torch:
    traits = settings.built_in(
        "torch",
        formats=("pt2", "torchscript"),
        reference_for=("pt2", "torchscript"),
        tunable=(
            ("cpu", "channels_last=true"),
            ("cuda", "channels_last=true"),
            ("cuda", "cudnn_benchmark=true"),
        ),
    )

    def prepare_for(self, artifact: Artifact) -> None:
        """`torch.export.load` imports its reader on first use, which takes seconds."""
        if artifact.format == "pt2":
            with contextlib.suppress(ImportError):  # They are private, and may move.
                importlib.import_module("torch._dynamo")
                importlib.import_module("torch.export.pt2_archive._package")

    def describe(self) -> EngineInfo:
        torch = import_torch()
        devices = [Device("cpu", torch.backends.cpu.get_cpu_capability(), tuple(CASTS))]
        for kind in ("cuda", "xpu"):
            for index in range(_cards(kind)):
                product = getattr(torch, kind).get_device_name(index)
                name = settings.device_name(kind, index)
                devices.append(Device(name, product, _casts(kind, index)))
        if torch.backends.mps.is_available():
            devices.append(Device("mps", "Metal", _casts("mps", 0)))
        return EngineInfo(str(torch.__version__), tuple(devices))

    def load(self, artifact: Artifact, target: Target) -> _Module:
        kind, index = settings.split_device(target, KINDS)
        exported = artifact.format == "pt2"
        known = ["compile" if exported else "freeze", "channels_last", "flush_denormal"]
        settings.check_options(
            target, [*known, "tf32", "cudnn_benchmark"] if kind == "cuda" else known
        )
        torch = import_torch()
        device = find_device(kind, index)
        settings.check_precision(artifact, target, _casts(kind, index))
        if artifact.precision == "int8" and kind != "cpu":
            raise UnsupportedError("PyTorch has quantized kernels only for the CPU.")
        configure(target, kind)
        cast = target.precision != artifact.precision
        dtype = getattr(torch, CASTS[target.precision]) if cast else None
        try:
            program = (load_exported if exported else load_script)(artifact, target, device, dtype)
        except (RuntimeError, ValueError, KeyError, AssertionError) as error:
            raise UnsupportedError(
                f"PyTorch refused the model: {settings.one_line(error)}"
            ) from error
        module = _WithEvents if kind in ("cuda", "xpu") else _Module
        return module(program, target, device, scripted=not exported)


class _Module:
    takes_any_shape = True

    def __init__(self, program: Program, target: Target, device: Any, scripted: bool) -> None:
        import torch

        self._program, self._device, self._scripted = program, device, scripted
        self._channels_last = settings.flag(target, "channels_last")
        self._forward = program.forward
        mode = settings.choice(target, "compile", _COMPILE, "false")
        self._compiled = mode != "false"
        if self._compiled:
            # A CUDA graph copies every other argument before each replay.
            for weight in filter(torch.is_tensor, program.arguments):
                importlib.import_module("torch._dynamo").mark_static_address(weight)
            self._forward = torch.compile(
                program.forward, mode=None if mode == "true" else mode, dynamic=False
            )
        self._wait: Callable[[], None] | None = None
        if device.type in ("cuda", "xpu"):
            self._wait = functools.partial(getattr(torch, device.type).synchronize, device)
        elif device.type == "mps":
            self._wait = torch.mps.synchronize
        threads = torch.get_num_threads() if device.type == "cpu" else None
        self.actual = Placement(target.device, program.precision or target.precision, threads)
        self._arguments: list[Any] = []
        _INFERENCE_MODE.acquire(self)

    def put(self, arrays: Arrays) -> Any:
        import torch

        self._arguments[:] = self._program.arguments
        for (place, dtype), array in zip(self._program.inputs, arrays.values()):
            if array.dtype.kind == "U":
                raise UnsupportedError("PyTorch has no string tensors.")
            # A model that writes to its input must not change the caller's array.
            tensor = torch.from_numpy(array).to(self._device, dtype, copy=self._program.mutates)
            if self._channels_last and tensor.dim() == 4:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            self._arguments[place] = tensor
        if self._scripted:
            try:
                self._arguments[:] = as_declared(self._program.forward, arrays, self._arguments)
            except ValueError as error:
                raise UnsupportedError(str(error)) from error
        if self._wait:
            self._wait()
        return self._arguments

    def run(self, inputs: Any) -> Any:
        outputs = self._forward(*inputs)
        if self._wait:
            self._wait()
        return outputs

    def get(self, outputs: Any) -> list[Any]:
        if self._program.outputs is not None:
            outputs = [outputs[place] for place in self._program.outputs]
        return _flatten(outputs)

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        from inferdyno.engines.torch.layers import trace_kernels

        return trace_kernels(self._program.forward, inputs, self.actual.device)

    def sibling(self) -> _Module:
        import torch

        other = copy.copy(self)
        other._arguments = []
        other._forward = torch.inference_mode()(self._forward)  # The mode is each thread's own.
        return other

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        from inferdyno.engines.torch.layers import OperatorProfiler

        inputs = self.put(arrays)
        return OperatorProfiler(self.run, self._program, inputs, self.actual.device, self._compiled)

    def tapper(self, scratch: str, every: int) -> Any:
        from inferdyno.engines.torch.taps import run_tapped

        if self._compiled:
            raise UnsupportedError("torch.compile fuses the tensors away. Leave out that option.")
        return lambda arrays, keep: self.get(
            run_tapped(self._program, self.put(arrays), keep, every)
        )

    def operations(self) -> Any:
        from inferdyno.engines.torch.taps import operations

        return operations(self._program)

    def close(self) -> None:
        import torch

        if self._compiled:
            # Its cache holds the model, and stops compiling after a few shapes of one function.
            torch.compiler.reset()
        self._arguments.clear()
        self.__dict__.pop("_program", None)
        self.__dict__.pop("_forward", None)
        _INFERENCE_MODE.release(self)


class _WithEvents(_Module):
    """On a card that has a clock of its own."""

    def device_ns(self, inputs: Any) -> int:
        import torch

        card = getattr(torch, self._device.type)
        start, end = (card.Event(enable_timing=True) for _ in range(2))
        start.record()
        self._forward(*inputs)
        end.record()
        end.synchronize()
        return round(float(start.elapsed_time(end)) * 1e6)

    def close(self) -> None:
        import torch

        super().close()
        getattr(torch, self._device.type).empty_cache()


class _InferenceMode:
    """Keeps inference mode on while any model is loaded: entering it costs microseconds a call."""

    def __init__(self) -> None:
        self._users: set[int] = set()
        self._mode: Any = None

    def acquire(self, user: object) -> None:
        import torch

        if not self._users:
            self._mode = torch.inference_mode()
            self._mode.__enter__()
        self._users.add(id(user))

    def release(self, user: object) -> None:
        if self._users == {id(user)}:
            self._mode.__exit__(None, None, None)
        self._users.discard(id(user))


_INFERENCE_MODE = _InferenceMode()


def import_torch() -> Any:
    # With this on, an operator that Metal lacks would run on the CPU unannounced.
    os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "0"
    import torch

    return torch


def _cards(kind: str) -> int:
    import torch

    card = getattr(torch, kind, None)
    return int(card.device_count()) if card and card.is_available() else 0


def find_device(kind: str, index: int) -> Any:
    import torch

    if kind == "cuda" and not (torch.version.cuda or torch.version.hip):
        raise UnavailableError(f"PyTorch {torch.__version__} was built without CUDA or ROCm.")
    if kind in ("cuda", "xpu"):
        if index >= (found := _cards(kind)):
            raise UnavailableError(f"PyTorch finds {found} GPUs here, so no '{kind}:{index}'.")
        getattr(torch, kind).set_device(index)
        return torch.device(kind, index)
    if kind == "mps" and (index or not torch.backends.mps.is_available()):
        raise UnavailableError("PyTorch finds no such Metal device. A Mac has one, named 'mps'.")
    return torch.device(kind)


def _casts(kind: str, index: int) -> tuple[str, ...]:
    import torch

    if kind == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(index)[0] < 8:
        return ("fp16",)  # Before Ampere, bf16 is emulated.
    if kind == "mps" and not torch.backends.mps.is_macos_or_newer(14, 0):
        return ("fp16",)
    return tuple(CASTS)


def configure(target: Target, kind: str) -> None:
    """Sets every process-wide switch, so that none is left over from the model before."""
    import torch

    torch.set_num_threads(target.threads)
    flush = settings.flag(target, "flush_denormal")
    if not torch.set_flush_denormal(flush) and flush:
        raise UnsupportedError("Option 'flush_denormal' is not available on this CPU.")
    if target.deterministic:
        torch.manual_seed(0)
    if kind != "cuda":
        return
    torch.backends.cudnn.deterministic = target.deterministic
    torch.backends.cudnn.benchmark = settings.flag(target, "cudnn_benchmark")
    tf32 = settings.flag(target, "tf32")
    # cuDNN uses TF32 for fp32 by default. There is an older and a newer switch, and PyTorch
    # raises on reading the older while they disagree.
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    cudnn.allow_tf32 = matmul.allow_tf32 = tf32
    if hasattr(cudnn, "conv"):
        for backend in (cudnn.conv, cudnn.rnn, matmul):
            backend.fp32_precision = "tf32" if tf32 else "ieee"


# This is copied into the script that `tune` writes, so it uses nothing of this module's.
def as_declared(forward: Any, arrays: Any, tensors: list[Any]) -> list[Any]:
    """A TorchScript method's arguments: paired by name if they can be, and numbers as numbers."""
    parameters = forward.schema.arguments[1 : len(tensors) + 1]
    given = dict(zip(arrays, zip(arrays.values(), tensors)))
    by_name = {parameter.name for parameter in parameters} == given.keys()
    arguments = []
    for parameter, name in zip(parameters, given):
        array, value = given[parameter.name if by_name else name]
        declared = str(parameter.type).replace("Optional[", "").rstrip("]")
        kind = {"int": int, "float": float, "bool": bool}.get(declared)
        if kind and (array.size != 1 or kind(array.item()) != array.item()):
            raise ValueError(f"The model takes {parameter.name!r} as one {declared}. Give it one.")
        arguments.append(kind(array.item()) if kind else value)
    return arguments


def _flatten(value: Any) -> list[Any]:
    import torch

    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in _flatten(item)]
    if not isinstance(value, torch.Tensor):
        return [] if value is None else [np.asarray(value)]
    if value.is_quantized:
        value = value.dequantize()
    elif value.dtype == torch.bfloat16:
        value = value.float()
    return [np.array(value.detach().cpu().numpy(), order="C")]
