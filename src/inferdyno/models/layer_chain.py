"""A chain of equal convolutions, in which one more layer is a known slowdown."""

from __future__ import annotations

import math
from pathlib import Path

from inferdyno.models.onnx_builder import Builder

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
