"""The ONNX model of one operator case. Inputs with deviation 1 give outputs of order 1."""

from __future__ import annotations

import math

import numpy as np

from inferdyno.models.onnx_builder import Builder
from inferdyno.models.operators.cases import OperatorCase

OUTPUT = "y"
_PLAIN = {
    "relu": "Relu",
    "gelu": "Gelu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softmax": "Softmax",
}
_POOLS = {"max_pool": "MaxPool", "avg_pool": "AveragePool"}


def input_names(case: OperatorCase) -> tuple[str, ...]:
    return ("query", "key", "value") if case.operator == "attention" else ("x",)


def build(case: OperatorCase, seed: int) -> bytes:
    net = Builder(seed)
    for name, shape in zip(input_names(case), case.layout.inputs, strict=True):
        net.input(name, shape)
    _add_nodes(net, case)
    return net.serialize(case.operator, OUTPUT, case.layout.output)


def _add_nodes(net: Builder, case: OperatorCase) -> None:
    name, config, weights = case.operator, case.config, case.layout.weights
    match name:
        case "conv2d":
            weight = net.noise("weight", weights[0], math.prod(weights[0][1:]) ** -0.5)
            net.node(
                "Conv",
                name,
                ["x", weight, net.noise("bias", weights[1], 0.1)],
                kernel_shape=weights[0][2:],
                strides=[config["stride"]] * 2,
                pads=[config["padding"]] * 4,
                group=config.get("groups", 1),
            )
        case "matmul":
            net.node("MatMul", name, ["x", net.noise("weight", weights[0], config["k"] ** -0.5)])
        case "max_pool" | "avg_pool":
            kernel, strides = [config["kernel_size"]] * 2, [config["stride"]] * 2
            net.node(_POOLS[name], name, ["x"], kernel_shape=kernel, strides=strides)
        case "batchnorm" | "layernorm":
            means = {"scale": 1.0, "bias": 0.0, "mean": 0.0, "variance": 1.0}
            parameters = [
                net.noise(part, shape, 0.1, mean)
                for (part, mean), shape in zip(means.items(), weights, strict=False)
            ]
            op = "BatchNormalization" if name == "batchnorm" else "LayerNormalization"
            net.node(op, name, ["x", *parameters])
        case "attention":
            keys = net.node("Transpose", "transpose", ["key"], perm=[0, 1, 3, 2])
            scores = net.node("MatMul", "scores", ["query", keys])
            factor = net.constant("factor", np.array(config["head_size"] ** -0.5, np.float32))
            shares = net.node("Softmax", "softmax", [net.node("Mul", "scale", [scores, factor])])
            net.node("MatMul", "mix", [shares, "value"])
        case _:
            net.node(_PLAIN[name], name, ["x"])
