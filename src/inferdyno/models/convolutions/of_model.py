"""A model's own convolutions, as the square shapes that a sweep measures."""

from __future__ import annotations

import math
from collections.abc import Mapping

from inferdyno.models.graph import Convolution, Shape
from inferdyno.models.sources import Model
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import ConvShape
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice


def _shape(layer: Convolution) -> ConvShape | None:
    """The padding is the least that gives the layer's own output size."""
    if not len(layer.input) == len(layer.weight) == len(layer.output) == 4:
        return None
    (batch, channels, height, width), (filters, depth, size, across) = layer.input, layer.weight
    if size != across or len(set(layer.strides)) != 1 or set(layer.dilations) - {1}:
        return None
    stride, side = layer.strides[0], round(math.sqrt(height * width))
    needed = max(0, (layer.output[2] - 1) * stride + size - height)
    if needed % 2 and stride == 1:  # An even filter is padded on one side more than the other.
        side, needed = side + 1, needed - 1
    try:
        groups = channels // max(depth, 1)
        return ConvShape(channels, side, filters, size, batch, stride, -(-needed // 2), groups)
    except ValueError:
        return None


def model_convolutions(
    model: Model, inputs: Mapping[str, Shape]
) -> tuple[list[ConvShape], list[Notice]]:
    """In order, with repeats, and what had to be left out or changed."""
    layers = model.graph.trace(inputs, {}).convolutions if model.graph.trace else None
    if layers is None:
        raise UsageError(
            f"The convolutions of {model.path.name} cannot be read from its format. "
            "Give the model as .onnx, .tflite, .xml or .pt2."
        )
    found = [(layer, shape) for layer in layers if (shape := _shape(layer))]
    if not found:
        raise UsageError(
            f"{model.path.name} has no plain 2-D convolution of a known size. Name another model."
        )
    notices = []
    if left_out := len(layers) - len(found):
        message = (
            f"{left_out} of the {len(layers)} convolutions of {model.name} are left out: they are "
            "transposed, dilated, not 2-D, uneven in filter or stride, or of an unknown size."
        )
        notices.append(Notice(Code.LAYERS_LEFT_OUT, message))
    if oblong := sum(layer.input[2] != layer.input[3] for layer, _ in found):
        message = (
            f"{oblong} of the convolutions of {model.name} have an oblong input. "
            "Each is taken as the square of the same area."
        )
        notices.append(Notice(Code.LAYERS_SQUARED, message))
    return [shape for _, shape in found], notices
