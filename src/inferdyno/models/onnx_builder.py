"""Builds float32 ONNX models with seeded weights, the same bytes for the same seed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from inferdyno.models.graph import Array, Shape

# Stated, since the onnx package's defaults are newer than what engines accept.
_OPSET = 20
_IR_VERSION = 10


def unit_noise(random: np.random.Generator, shape: Shape) -> Array:
    """Float32 with mean 0 and deviation 1. Uniform, which is drawn much faster than normal."""
    values = random.random(shape, dtype=np.float32)
    values -= 0.5
    values *= math.sqrt(12)
    return values


class Builder:
    """Collects nodes in order. Each method returns the name of the tensor that it made."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._model = helper.make_model(
            helper.make_graph([], "graph", [], []),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="inferdyno",
        )
        self._graph = self._model.graph

    def input(self, name: str, shape: Shape) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, name: str, values: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def noise(
        self, name: str, shape: Shape, deviation: float, mean: float = 0.0, *, centred: bool = False
    ) -> str:
        """A seeded weight. With `centred`, each slice along the first axis sums to zero."""
        values = unit_noise(self._random, shape)
        if centred:
            values -= values.mean(axis=tuple(range(1, len(shape))), keepdims=True)
        values *= deviation
        values += mean
        return self.constant(name, values)

    def node(self, op: str, name: str, inputs: Sequence[str], **attributes: Any) -> str:
        output = f"{name}.out"
        self._graph.node.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def conv(
        self, name: str, inputs: Sequence[str], size: int, stride: int, padding: int, **more: int
    ) -> str:
        """A 2-D convolution that is the same along both axes."""
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        return self.node("Conv", name, inputs, **window, **more)

    def serialize(self, name: str, output: str, shape: Shape) -> bytes:
        """Finish the model, with the last node's result as its one output."""
        self._graph.name = name
        self._graph.node[-1].output[0] = output
        self._graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, shape))
        return bytes(self._model.SerializeToString(deterministic=True))
