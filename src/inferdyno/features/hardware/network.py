"""The network that devices are tested on, and its right answer, which comes from no engine."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inferdyno.models.graph import Array
from inferdyno.models.onnx_builder import Builder, unit_noise
from inferdyno.models.sources import open_model
from inferdyno.spec.workload import Artifact, Port, Workload

CPU_BATCH, ACCELERATOR_BATCH = 4, 256
"""Each keeps its kind of device busy for a millisecond at least, far longer than a launch."""
_LAYERS, _CHANNELS, _SIDE, _CLASSES = 6, 128, 16, 8


@dataclass(frozen=True)
class Network:
    workload: Workload
    expected: Array


def write_network(batch: int, folder: Path) -> Network:
    """Convolutions and a product, with an output so small that fetching it takes no time."""
    random, net = np.random.default_rng(0), Builder(0)
    shape = (batch, _CHANNELS, _SIDE, _SIDE)
    images = unit_noise(random, (2, *shape[1:]))
    images[1] *= 2
    tensor, values = net.input("x", shape), images.astype(np.float64)
    for layer in range(_LAYERS):
        weight = unit_noise(random, (_CHANNELS, _CHANNELS, 3, 3)) * (2 / _CHANNELS / 9) ** 0.5
        tensor = net.conv(f"conv{layer}", [tensor, net.constant(f"w{layer}", weight)], 3, 1, 1)
        tensor = net.node("Relu", f"relu{layer}", [tensor])
        padded = np.pad(values, ((0, 0), (0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
        values = np.maximum(np.einsum("nchwij,kcij->nkhw", windows, weight, optimize=True), 0)
    head = unit_noise(random, (_CHANNELS, _CLASSES)) * _CHANNELS**-0.5
    pooled = net.node("Flatten", "flat", [net.node("GlobalAveragePool", "pool", [tensor])])
    net.node("MatMul", "head", [pooled, net.constant("classes", head)])

    path, inputs = folder / f"network-{batch}.onnx", folder / f"input-{batch}.npy"
    path.write_bytes(net.serialize("hardware", "y", (batch, _CLASSES)))
    which = np.arange(batch) % len(images)
    np.save(inputs, images[which])
    model = open_model(path)
    source = Artifact(
        str(path), "onnx", "fp32", (Port("x", shape, "float32"),), model.graph.outputs
    )
    workload = Workload("the test network", model.sha256, model.size_bytes, source, (str(inputs),))
    return Network(workload, (values.mean(axis=(2, 3)) @ head)[which])
