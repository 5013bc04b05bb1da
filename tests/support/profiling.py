"""Runs an adapter's profiler in this process, and ties its steps to a model's nodes."""

import tempfile

import numpy as np
from support.engine_models import load

from inferdyno.features.profile.analysis.mapping import tie
from inferdyno.features.profile.api import source_nodes
from inferdyno.models.onnx_builder import Builder
from inferdyno.models.sources import open_model

CALLS = 3


def record(loaded, inputs):
    loaded.put(inputs)
    with tempfile.TemporaryDirectory() as scratch:
        profiler = loaded.profiler(inputs, scratch)
        for _ in range(CALLS):
            profiler.run(None)
            profiler.read()
        recording = profiler.finish()
    assert np.shape(recording.ns) == (CALLS, len(recording.steps))
    return recording


def nodes_of(model, inputs):
    return source_nodes(open_model(model).graph, {name: x.shape for name, x in inputs.items()})


def tied(steps, source, names_kept=True):
    """Each kernel that ran, as its operator and its nodes' names, or `added`."""
    ties = tie(steps, source, names_kept=names_kept)
    return [
        (step.kernel.op, "added" if added else " ".join(source[node].name for node in nodes))
        for step, nodes, added in zip(steps, ties.nodes, ties.added, strict=True)
        if step.count
    ]


def profile_of(engine, model, inputs, **target):
    with load(engine, model, inputs, **target) as loaded:
        return record(loaded, inputs)


def residual_model(path, heavy=False, prefix=""):
    """Two branches of convolutions, joined by a sum. `heavy` makes `second` 5x5."""
    net = Builder(seed=0)
    x = net.input("x", (1, 16, 12, 12))

    def node(op, name, *inputs, **attributes):
        return net.node(op, prefix + name, inputs, **attributes)

    def conv(name, x, size):
        weights = net.noise(f"{name}.w", (16, 16, size, size), 0.1), net.noise(name, (16,), 0.1)
        return node("Conv", name, x, *weights, pads=[size // 2] * 4)

    y = conv("second", node("Relu", "relu", conv("first", x, 3)), 5 if heavy else 3)
    y = node("Relu", "last_relu", node("Add", "sum", y, conv("skip", x, 1)))
    node("MaxPool", "pool", y, kernel_shape=[2, 2], strides=[2, 2])
    path.write_bytes(net.serialize("residual", "y", (1, 16, 6, 6)))
    return path
