"""One convolution, by one of the routines that PyTorch carries, named rather than left to it.

PyTorch's own switches do not select a route: with oneDNN enabled, small shapes still take another.
The artifact is an `.npz` file of `weight`, `stride`, `padding`, `groups` and perhaps `bias`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Callable

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Placement, Target, Traits
from inferdyno.spec.workload import Artifact

_Call = Callable[[Any], Any]


@dataclass(frozen=True)
class _Layer:
    input: tuple[int, ...]
    output: tuple[int, ...]
    weight: Any
    bias: Any
    stride: list[int]
    padding: list[int]
    groups: int
    tf32: bool


def _im2col(layer: _Layer) -> _Call:
    """Both steps are timed: laying the patches out as columns, and the product."""
    import torch

    filters = layer.weight.reshape(layer.groups, len(layer.weight) // layer.groups, -1)
    columns_shape = (layer.input[0], layer.groups, filters.shape[2], -1)
    kernel = list(layer.weight.shape[2:])
    # The patches of a 1x1 filter are the input itself.
    in_place = (kernel, layer.stride, layer.padding) == ([1, 1], [1, 1], [0, 0])
    unfold, matmul = torch.nn.functional.unfold, torch.matmul
    if layer.input[0] == layer.groups == 1:
        filters, columns_shape, matmul = filters[0], columns_shape[2:], torch.mm  # type: ignore[assignment]

    def call(x: Any) -> Any:
        columns = x if in_place else unfold(x, kernel, 1, layer.padding, layer.stride)
        return matmul(filters, columns.view(columns_shape)).view(layer.output)

    return _then_bias(call, layer)


def _onednn(layer: _Layer) -> _Call:
    import torch

    if not torch.backends.mkldnn.is_available():
        raise UnavailableError(f"PyTorch {torch.__version__} was built without oneDNN.")
    geometry = (layer.padding, layer.stride, [1, 1], layer.groups)
    # Other engines lay their weights out once, on loading. Unpacked ones are reordered every call.
    packed = torch._C._nn.mkldnn_reorder_conv2d_weight(
        layer.weight.to_mkldnn(), *geometry, list(layer.input)
    )
    return lambda x: torch.mkldnn_convolution(x, packed, layer.bias, *geometry)


def _nnpack(layer: _Layer) -> _Call:
    import torch

    if not torch.backends.nnpack.is_available():  # This call also initialises it.
        raise UnavailableError("NNPACK is not in this PyTorch, or does not support this CPU.")
    convolve = torch._nnpack_spatial_convolution
    weights = layer.weight.chunk(layer.groups)
    biases = [None] * layer.groups if layer.bias is None else layer.bias.chunk(layer.groups)
    # It has no groups, and refuses padding as wide as the filter.
    outside = layer.padding[0] >= layer.weight.shape[2]
    padding = [0, 0] if outside else layer.padding

    def call(x: Any) -> Any:
        if outside:
            x = torch.nn.functional.pad(x, layer.padding * 2)
        if layer.groups == 1:
            return convolve(x, layer.weight, layer.bias, padding, layer.stride)
        parts = zip(x.chunk(layer.groups, 1), weights, biases)
        return torch.cat(
            [convolve(part.contiguous(), w, b, padding, layer.stride) for part, w, b in parts], 1
        )

    return call


def _cudnn(layer: _Layer, *, tuned: bool) -> _Call:
    """PyTorch's cache of plans ignores `tuned`, so the two need a process each."""
    import torch

    if not torch.backends.cudnn.is_available():
        raise UnavailableError(f"PyTorch {torch.__version__} was built without cuDNN.")
    deterministic = False
    rest = (layer.padding, layer.stride, [1, 1], layer.groups, tuned, deterministic, layer.tf32)
    return _then_bias(lambda x: torch.cudnn_convolution(x, layer.weight, *rest), layer)


def _then_bias(call: _Call, layer: _Layer) -> _Call:
    if layer.bias is None:
        return call
    bias = layer.bias.view(-1, 1, 1)
    return lambda x: call(x).add_(bias)


_ROUTES: dict[str, dict[str, Callable[[_Layer], _Call]]] = {
    "cpu": {"im2col": _im2col, "onednn": _onednn, "nnpack": _nnpack},
    "cuda": {
        "im2col": _im2col,
        "cudnn": functools.partial(_cudnn, tuned=False),
        "cudnn_tuned": functools.partial(_cudnn, tuned=True),
    },
}


class TorchConv:
    traits = Traits("torchconv", "torch", ("conv",), "inferdyno env add torch")

    def describe(self) -> EngineInfo:
        import torch

        devices = [
            Device(settings.device_name("cuda", index), torch.cuda.get_device_name(index))
            for index in range(_gpus())
        ]
        return EngineInfo(str(torch.__version__), (Device("cpu"), *devices))

    def load(self, artifact: Artifact, target: Target) -> _Convolution:
        import torch

        kind, index = settings.split_device(target, _ROUTES)
        settings.check_options(target, ("route", "tf32") if kind == "cuda" else ("route",))
        settings.check_precision(artifact, target)
        route = settings.choice(target, "route", _ROUTES[kind], "im2col")
        tf32 = settings.flag(target, "tf32")
        if kind == "cpu":
            torch.set_num_threads(target.threads)
        elif index >= _gpus():
            raise UnavailableError(f"PyTorch {torch.__version__} finds no '{target.device}' here.")
        else:
            torch.cuda.set_device(index)
            torch.backends.cuda.matmul.allow_tf32 = tf32
        layer = _read(artifact, target.device, tf32)
        loaded = _Convolution if kind == "cpu" else _OnGpu
        return loaded(_ROUTES[kind][route](layer), layer, route, target.device)


def _gpus() -> int:
    """A build for ROCm also says `cuda`, but has neither cuBLAS nor cuDNN."""
    import torch

    return int(torch.cuda.device_count()) if torch.version.cuda else 0


def _read(artifact: Artifact, device: str, tf32: bool) -> _Layer:
    import torch

    with np.load(artifact.path) as stored:
        weight, bias = (
            torch.from_numpy(stored[name]).to(device) if name in stored else None
            for name in ("weight", "bias")
        )
        stride, padding, groups = (int(stored[name]) for name in ("stride", "padding", "groups"))
    ends = (artifact.inputs[0].shape or (), artifact.outputs[0].shape or ())
    return _Layer(*ends, weight, bias, [stride] * 2, [padding] * 2, groups, tf32)


class _Convolution:
    def __init__(self, call: _Call, layer: _Layer, route: str, device: str) -> None:
        import torch

        self._call = call
        macs = int(np.prod(layer.output)) * layer.weight[0].numel()
        self._kernel = Kernel(route, "Conv", device, "fp32", macs)
        self.actual = Placement(
            device, "fp32", torch.get_num_threads() if device == "cpu" else None
        )

    def put(self, arrays: Arrays) -> Any:
        import torch

        (array,) = arrays.values()
        return torch.from_numpy(array).to(self.actual.device)

    def run(self, inputs: Any) -> Any:
        return self._call(inputs)

    def get(self, outputs: Any) -> list[Any]:
        return [np.array(outputs.cpu().numpy(), order="C")]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        return [self._kernel]

    def close(self) -> None:
        self.__dict__.pop("_call", None)


class _OnGpu(_Convolution):
    def __init__(self, call: _Call, layer: _Layer, route: str, device: str) -> None:
        import torch

        super().__init__(call, layer, route, device)
        self._cuda = torch.cuda

    def run(self, inputs: Any) -> Any:
        outputs = self._call(inputs)
        self._cuda.synchronize()
        return outputs

    def device_ns(self, inputs: Any) -> int:
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self._call(inputs)
        end.record()
        end.synchronize()
        return int(start.elapsed_time(end) * 1e6)

    def close(self) -> None:
        super().close()
        self._cuda.empty_cache()
