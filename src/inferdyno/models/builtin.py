"""The model that runs when none is named: ResNet-18 with seeded weights, as ONNX."""

from __future__ import annotations

import math
from pathlib import Path

from filelock import FileLock

from inferdyno.host.folders import cache_folder
from inferdyno.models.onnx_builder import Builder
from inferdyno.spec.errors import UsageError

# Raise it with any change to the graph or its weights, since caches keep the old file.
_VERSION = 2
_RELU_GAIN = math.sqrt(2)


def builtin_model() -> Path:
    """The file's path in the cache folder. The first call builds it."""
    path = cache_folder() / "builtin" / f"resnet18-v{_VERSION}.onnx"
    if path.is_file():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                partial = path.with_suffix(".partial")
                partial.write_bytes(_resnet18())
                partial.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot write the built-in model to {path.parent}: {error.strerror}. "
            "Set INFERDYNO_CACHE to a folder that you can write to."
        ) from error
    return path


def _resnet18() -> bytes:
    """Batch norm is folded into the convolutions, as exporters leave it."""
    net = Builder(seed=18)
    x = _conv(net, "conv1", net.input("input", (1, 3, 224, 224)), (64, 3, 7, 7), 2, gain=3.0)
    x = net.node("Relu", "relu", [x])
    x = net.node("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for layer, width in enumerate((64, 128, 256, 512), start=1):
        x = _block(net, f"layer{layer}.0", x, channels, width)
        x = _block(net, f"layer{layer}.1", x, width, width)
        channels = width
    x = net.node("GlobalAveragePool", "avgpool", [x])
    x = net.node("Flatten", "flatten", [x])
    weight = net.noise("fc.weight", (1000, 512), 512**-0.5, centred=True)
    net.node("Gemm", "fc", [x, weight, net.noise("fc.bias", (1000,), 0.01)], transB=1)
    return net.serialize("resnet18", "logits", (1, 1000))


def _block(net: Builder, name: str, x: str, channels: int, width: int) -> str:
    stride = 1 if channels == width else 2
    y = _conv(net, f"{name}.conv1", x, (width, channels, 3, 3), stride, _RELU_GAIN)
    y = net.node("Relu", f"{name}.relu1", [y])
    y = _conv(net, f"{name}.conv2", y, (width, width, 3, 3), 1, gain=1.0)
    if stride != 1:
        x = _conv(net, f"{name}.downsample", x, (width, channels, 1, 1), stride, _RELU_GAIN)
    return net.node("Relu", f"{name}.relu2", [net.node("Add", f"{name}.add", [y, x])])


def _conv(net: Builder, name: str, x: str, shape: tuple[int, ...], stride: int, gain: float) -> str:
    # First filters that sum to zero drop the brightness that all noise shares, so the logits
    # follow the input. Centring the rest too would amplify rounding until int8 could not match.
    deviation = gain / math.sqrt(math.prod(shape[1:]))
    weight = net.noise(f"{name}.weight", shape, deviation, centred=name == "conv1")
    bias = net.noise(f"{name}.bias", shape[:1], 0.01)
    return net.conv(name, [x, weight, bias], shape[2], stride, shape[2] // 2)


_CHANNELS, _SIZE = 32, 28


def write_layer_chain(layers: int, folder: Path) -> Path:
    """Write `layers` 3x3 convolutions, of 32 channels on 28x28, each followed by a ReLU."""
    net, shape = Builder(seed=0), (1, _CHANNELS, _SIZE, _SIZE)
    x = net.input("input", shape)
    for layer in range(layers):
        deviation = math.sqrt(2 / (_CHANNELS * 9))
        weight = net.noise(f"weight{layer}", (_CHANNELS, _CHANNELS, 3, 3), deviation)
        x = net.node("Conv", f"conv{layer}", [x, weight], kernel_shape=[3, 3], pads=[1] * 4)
        x = net.node("Relu", f"relu{layer}", [x])
    path = folder / f"chain-{layers}.onnx"
    path.write_bytes(net.serialize("chain", "output", shape))
    return path
