"""Static int8 in QDQ form, through ONNX Runtime's quantizer, for any choice of layers."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Sequence, Tuple

from onnx import numpy_helper
from onnxruntime import quantization

from inferdyno.convert.onnx_files import save
from inferdyno.convert.quantizing.overflow import overflowing
from inferdyno.convert.quantizing.rounding import balanced, with_room_for
from inferdyno.convert.quantizing.source import PRODUCTS, WEIGHTED, Source

Layer = Tuple[str, ...]
"""The name of a node, and of the activation that its int8 kernel takes in."""
_ACTIVATIONS = ("Relu", "Clip")
_BETWEEN_CONVOLUTIONS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "MaxPool", "Resize")


def _before_weights(graph: Any) -> set[str]:
    """The tensors that lead to a layer with weights.

    What comes after the last of them has no speed to gain, and in a detector joins boxes and
    scores, which no one scale suits.
    """
    tensors: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in WEIGHTED or tensors.intersection(node.output):
            tensors.update(node.input)
    return tensors


def _layers(graph: Any) -> list[Layer]:
    kinds = [node.op_type for node in graph.node]
    # An attention mask adds a huge negative number, and a transformer's sums have outliers. So
    # outside plain convolutional networks, only the operands of products are quantized.
    plain = "Conv" in kinds and kinds.count("MatMul") <= 1
    feeding = _before_weights(graph) if plain else set()
    by_output: dict[str, Layer] = {}
    for node in graph.node:
        between = node.op_type in _BETWEEN_CONVOLUTIONS and node.output[0] in feeding
        if node.op_type in WEIGHTED or between:
            by_output[node.output[0]] = (node.name,)
        elif plain and node.op_type in _ACTIVATIONS and node.input[0] in by_output:
            by_output[node.input[0]] += (node.name,)
    return list(by_output.values())


class Static:
    """Weights are int8 per channel, activations uint8: what the x86 and Arm kernels take.

    For a `symmetric` source, activations are int8 with no zero point, and biases stay float.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.layers = source, _layers(source.model.graph)
        self._nodes = {node.name: node for node in source.model.graph.node}
        self._kinds = sorted({self._nodes[name].op_type for layer in self.layers for name in layer})
        self._ranges = self._calibrate()
        self.narrow: dict[str, int | None] = {}
        """The layers that get 7-bit weights."""
        if not source.symmetric:
            self.narrow = overflowing(self.quantized(self.layers), source)

    def _calibrate(self) -> Any:
        calibrator = quantization.create_calibrator(
            self.source.path,
            self._kinds,
            augmented_model_path=str(self.source.job.scratch / "calibrating.onnx"),
            use_external_data_format=self.source.large,
        )
        remaining = iter(self.source.feeds)
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(remaining, None)))
        return calibrator.compute_data()

    def has_weights(self, layer: Layer) -> bool:
        """Whether it is a convolution or a product, where int8 gains its speed."""
        return self._nodes[layer[0]].op_type in WEIGHTED

    def _rounded(self, layers: Sequence[Layer]) -> Any:
        model = self.source.copy()
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in (self._nodes[layer[0]] for layer in layers):
            if node.op_type != "Conv" or node.input[1] not in stored:
                continue
            tensor, bias = stored[node.input[1]], stored.get("".join(node.input[2:]))
            weights = numpy_helper.to_array(tensor)
            if bias is not None and not self.source.symmetric:
                low, high = self._ranges[node.input[0]].range_value
                step = (max(high.item(), 0) - min(low.item(), 0)) / 255
                weights = with_room_for(numpy_helper.to_array(bias), weights, step)
            if math.prod(tensor.dims[2:]) > 1:
                weights = balanced(weights, 64 if node.name in self.narrow else 127)
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
        return model

    def quantized(self, layers: Sequence[Layer]) -> Any:
        """The model with these layers in int8, of which there is at least one."""
        # Without its axis, an override would give all of a weight's channels one scale.
        narrow = {
            self._nodes[name].input[1]: [{"reduce_range": True, "axis": axis}]
            for name, axis in self.narrow.items()
        }
        symmetric, types = self.source.symmetric, quantization.QuantType
        quantizer = quantization.QDQQuantizer(
            self._rounded(layers),
            per_channel=True,
            reduce_range=False,
            weight_qType=types.QInt8,
            activation_qType=types.QInt8 if symmetric else types.QUInt8,
            tensors_range=copy.deepcopy(self._ranges),
            nodes_to_quantize=[name for layer in layers for name in layer],
            nodes_to_exclude=[],
            op_types_to_quantize=self._kinds,
            extra_options={
                # TensorRT fuses a layer with its activation only if nothing is rounded between.
                "OpTypesToExcludeOutputQuantization": WEIGHTED if symmetric else PRODUCTS,
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,
                "TensorQuantOverrides": narrow,
            },
        )
        quantizer.quantize_model()
        quantizer.model.topological_sort()
        return quantizer.model.model

    def write(self, layers: Sequence[Layer], path: Path) -> Path:
        """Returns the path."""
        path.with_name(f"{path.name}.data").unlink(missing_ok=True)  # Saving would append to it.
        save(self.quantized(layers), path)
        return path
