"""Finds a model's convolutions, in what its format's reader has already parsed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import onnx

from inferdyno.models.formats.ir_rules import rule_for
from inferdyno.models.formats.onnx_macs import operands
from inferdyno.models.formats.onnx_nodes import attribute
from inferdyno.models.graph import Shape
from inferdyno.models.sources import Model
from inferdyno.spec.convolutions import ConvShape
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice

_Inputs = Mapping[str, Shape]


@dataclass(frozen=True)
class _Window:
    """One convolution, channels first. A tensor whose shape is not known is empty."""

    input: Shape
    weight: Shape
    output: Shape
    strides: Sequence[int]
    dilations: Sequence[int]


# Each tracer is its format's `trace` with the parsed model bound to it. It reports the shapes of
# the model's outputs alone, so these functions trace a copy in which more tensors are outputs.


def _onnx(tracer: partial[Any], inputs: _Inputs) -> Iterator[_Window | None]:
    model = onnx.ModelProto()
    model.CopyFrom(tracer.args[0])
    nodes = [node for node in model.graph.node if "Conv" in node.op_type]
    tensors = [(*operands(node), node.output[0]) for node in nodes]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for each in tensors for name in each)
    found = tracer.func(model, inputs, {}).output_shapes
    for node, names in zip(nodes, tensors, strict=True):
        plain = node.op_type in ("Conv", "ConvInteger", "QLinearConv", "FusedConv")
        x, weight, y = (found.get(name, ()) for name in names)
        steps = (attribute(node, name, [1]) for name in ("strides", "dilations"))
        yield _Window(x, weight, y, *steps) if plain else None


def _tflite(tracer: partial[Any], inputs: _Inputs) -> Iterator[_Window | None]:
    (net,) = tracer.args
    tensors = {key: replace(tensor, name=key) for key, tensor in net.tensors.items()}
    everything = replace(net, tensors=tensors, outputs=list(tensors))
    found = tracer.func(everything, inputs, {}).output_shapes
    for each in net.operators:
        if each.op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            shapes = (found.get(key, ()) for key in (*each.node.inputs[:2], each.node.outputs[0]))
            x, weight, y = ((*s[:1], *s[3:], *s[1:3]) for s in shapes)
            if each.op != "CONV_2D":
                weight = (*weight[1::-1], *weight[2:])
            yield _Window(x, weight, y, *map(each.node.options.get, ("strides", "dilations")))
        elif "CONV" in each.op:
            yield None


def _ir(tracer: partial[Any], inputs: _Inputs) -> Iterator[_Window | None]:
    net, constants = tracer.args
    names = {name: name for name in net.names}
    names |= {layer.outputs[0]: net.names[layer.outputs[0]] for layer in net.inputs}
    everything = replace(net, names=names, outputs=list(names))
    found = tracer.func(everything, constants, inputs, {}).output_shapes
    for layer in net.layers:
        if layer.op in ("Convolution", "GroupConvolution"):
            x, weight, y = (found.get(names[n], ()) for n in (*layer.inputs[:2], layer.outputs[0]))
            if layer.op == "GroupConvolution":
                weight = (math.prod(weight[:2]), *weight[2:])
            options = rule_for(layer.op, layer.data)[1]
            yield _Window(x, weight, y, options["strides"], options["dilations"])
        elif "Convolution" in layer.op:
            yield None


def _pt2(tracer: partial[Any], inputs: _Inputs) -> Iterator[_Window | None]:
    (program,) = tracer.args
    found = tracer.func(replace(program, outputs=list(program.tensors)), inputs, {}).output_shapes
    for node in program.nodes:
        if node.op.lstrip("_").startswith("conv") and "convert" not in node.op:
            given = node.arguments
            transposed = "transpose" in node.op or given.get("transposed", {}).get("as_bool")
            x, weight, y = (found.get(name, ()) for name in (*node.inputs[:2], node.outputs[0]))
            steps = (given.get(name, {}).get("as_ints", [1]) for name in ("stride", "dilation"))
            yield None if transposed else _Window(x, weight, y, *steps)


_FINDERS: dict[str, Callable[[partial[Any], _Inputs], Iterator[_Window | None]]] = {
    "onnx": _onnx,
    "tflite": _tflite,
    "ir": _ir,
    "pt2": _pt2,
}


def _shape(window: _Window | None) -> ConvShape | None:
    """The padding is the least that gives the layer's own output size."""
    if window is None or not len(window.input) == len(window.weight) == len(window.output) == 4:
        return None
    (batch, channels, height, width), (filters, depth, size, across) = window.input, window.weight
    if size != across or len(set(window.strides)) != 1 or set(window.dilations) - {1}:
        return None
    stride, side = window.strides[0], round(math.sqrt(height * width))
    needed = max(0, (window.output[2] - 1) * stride + size - height)
    if needed % 2 and stride == 1:  # An even filter is padded on one side more than the other.
        side, needed = side + 1, needed - 1
    try:
        groups = channels // max(depth, 1)
        return ConvShape(channels, side, filters, size, batch, stride, -(-needed // 2), groups)
    except ValueError:
        return None


def model_convolutions(model: Model, inputs: _Inputs) -> tuple[list[ConvShape], list[Notice]]:
    """In order, with repeats, and what had to be left out or changed."""
    if model.format not in _FINDERS or not isinstance(model.graph.trace, partial):
        raise UsageError(
            f"The convolutions of {model.path.name} cannot be read from its format. "
            "Give the model as .onnx, .tflite, .xml or .pt2."
        )
    windows = list(_FINDERS[model.format](model.graph.trace, inputs))
    found = [(window, shape) for window in windows if window and (shape := _shape(window))]
    if not found:
        raise UsageError(
            f"{model.path.name} has no plain 2-D convolution of a known size. Name another model."
        )
    notices = []
    if left_out := len(windows) - len(found):
        message = (
            f"{left_out} of the {len(windows)} convolutions of {model.name} are left out: they are "
            "transposed, dilated, not 2-D, uneven in filter or stride, or of an unknown size."
        )
        notices.append(Notice("layers-left-out", message))
    if oblong := sum(window.input[2] != window.input[3] for window, _ in found):
        message = (
            f"{oblong} of the convolutions of {model.name} have an oblong input. "
            "Each is taken as the square of the same area."
        )
        notices.append(Notice("layers-squared", message))
    return [shape for _, shape in found], notices
