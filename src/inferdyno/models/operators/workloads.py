"""Writes the model files of a sweep, and the few input files that all its cases share."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from inferdyno.models.array_files import free_memory_bytes, write_array
from inferdyno.models.graph import Array
from inferdyno.models.onnx_builder import Builder, unit_noise
from inferdyno.models.operators.cases import OperatorCase, size_bytes
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Port, Workload

_CHUNK = 1 << 20
# Protobuf's limit, less room for the graph.
_MOST_WEIGHT_BYTES = 2**31 - 2**20
_OUTPUT = "y"
_PLAIN = {
    "relu": "Relu",
    "gelu": "Gelu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softmax": "Softmax",
}
_POOLS = {"max_pool": "MaxPool", "avg_pool": "AveragePool"}


def too_large(case: OperatorCase) -> str | None:
    """Why this machine cannot build or run the case, or None if it can."""
    if (weights := size_bytes(*case.layout.weights)) > _MOST_WEIGHT_BYTES:
        return f"Its weights take {weights / 2**30:,.1f} GiB, and an ONNX file holds under 2."
    # An engine may copy each tensor once, to change its layout or its device.
    needed, free = 2 * case.bytes_moved + size_bytes((case.layout.scratch,)), free_memory_bytes()
    if needed > free:
        return f"It needs about {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB is free."
    return None


def operator_workloads(cases: Sequence[OperatorCase], *, seed: int, folder: Path) -> list[Workload]:
    """One workload for each case, in order. Their files go into `folder`, which exists.

    A case that is `too_large` gets no files, and a `too-large` notice with the reason.
    """
    folder, seed = folder.absolute(), seed % 2**64
    reasons = [too_large(case) for case in cases]
    longest: dict[int, int] = {}
    for case, reason in zip(cases, reasons, strict=True):
        for position, shape in enumerate(() if reason else case.layout.inputs):
            longest[position] = max(longest.get(position, 0), math.prod(shape))
    noise = []
    for position, count in longest.items():
        path = folder / f"noise-{seed}-{position}-{count}.npy"
        write_array(path, (count,), np.dtype(np.float32), _noise(seed, position, count))
        noise.append(str(path))
    return [
        _workload(case, reason, seed, folder, noise)
        for case, reason in zip(cases, reasons, strict=True)
    ]


def _noise(seed: int, position: int, count: int) -> Iterator[Array]:
    """A case's values do not depend on the others': a longer file only adds to a shorter one."""
    # The weights are drawn from the bare seed, and NumPy ignores a trailing zero.
    random = np.random.default_rng([seed, position + 1])
    for start in range(0, count, _CHUNK):
        yield unit_noise(random, (min(_CHUNK, count - start),))


def _workload(
    case: OperatorCase, reason: str | None, seed: int, folder: Path, noise: Sequence[str]
) -> Workload:
    path = folder / f"{re.sub(r'[^a-z0-9_]+', '-', case.name)}-seed{seed}.onnx"
    model = b"" if reason else _build(case, seed)
    if model:
        try:
            path.write_bytes(model)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    inputs = tuple(
        Port(name, shape, "float32")
        for name, shape in zip(_input_names(case), case.layout.inputs, strict=True)
    )
    output = Port(_OUTPUT, case.layout.output, "float32")
    return Workload(
        model=case.name,
        sha256=hashlib.sha256(model).hexdigest(),
        size_bytes=len(model),
        source=Artifact(str(path), "onnx", "fp32", inputs, (output,)),
        input_files=() if reason else tuple(noise[: len(inputs)]),
        flops=case.flops,
        bytes_moved=case.bytes_moved,
        operator=case.operator,
        config=dict(case.config),
        notices=(Notice(Code.TOO_LARGE, reason),) if reason else (),
    )


def _input_names(case: OperatorCase) -> tuple[str, ...]:
    return ("query", "key", "value") if case.operator == "attention" else ("x",)


def _build(case: OperatorCase, seed: int) -> bytes:
    """The case's ONNX model. Inputs with deviation 1 give outputs of order 1."""
    net = Builder(seed)
    for name, shape in zip(_input_names(case), case.layout.inputs, strict=True):
        net.input(name, shape)
    _add_nodes(net, case)
    return net.serialize(case.operator, _OUTPUT, case.layout.output)


def _add_nodes(net: Builder, case: OperatorCase) -> None:
    name, config, weights = case.operator, case.config, case.layout.weights
    match name:
        case "conv2d":
            weight = net.noise("weight", weights[0], math.prod(weights[0][1:]) ** -0.5)
            inputs = ["x", weight, net.noise("bias", weights[1], 0.1)]
            window = config["kernel_size"], config["stride"], config["padding"]
            net.conv(name, inputs, *window, group=config.get("groups", 1))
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
