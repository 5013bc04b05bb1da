"""Writes one convolution in each format directly, since a converter would take seconds a shape."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.models.graph import Array, Shape
from inferdyno.models.onnx_builder import Builder
from inferdyno.spec.convolutions import OPERATOR, ConvShape
from inferdyno.spec.errors import UsageError
from inferdyno.spec.workload import Artifact, Port

_CHANNELS_LAST = (0, 2, 3, 1)
_ALIGNMENT = 16


@dataclass(frozen=True)
class Layer:
    """A shape with its float32 weights, as (K, C / groups, RS, RS)."""

    shape: ConvShape
    weight: Array
    bias: Array | None = None


def _onnx(layer: Layer) -> bytes:
    shape, net = layer.shape, Builder(0)
    inputs = [net.input("x", shape.input), net.constant("weight", layer.weight)]
    if layer.bias is not None:
        inputs.append(net.constant("bias", layer.bias))
    net.conv(OPERATOR, inputs, shape.RS, shape.stride, shape.padding, group=shape.groups)
    return net.serialize(OPERATOR, "y", shape.output)


def _npz(layer: Layer) -> bytes:
    arrays = {name: getattr(layer.shape, name) for name in ("stride", "padding", "groups")}
    arrays |= {"weight": layer.weight} | ({} if layer.bias is None else {"bias": layer.bias})
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def _nhwc(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _CHANNELS_LAST)


class _Flatbuffer:
    """Collects the tensors and operators of a TFLite file of one subgraph."""

    def __init__(self) -> None:
        import flatbuffers  # type: ignore[import-untyped, unused-ignore]
        import tflite

        self.schema, self._builder = tflite, flatbuffers.Builder()
        self._buffers = [self.table("Buffer")]
        self._tensors: list[int] = []
        self._operators: list[int] = []
        self._codes: list[int] = []

    def table(self, kind: str, **fields: Any) -> int:
        getattr(self.schema, f"{kind}Start")(self._builder)
        for name, value in fields.items():
            getattr(self.schema, f"{kind}Add{name}")(self._builder, value)
        return int(getattr(self.schema, f"{kind}End")(self._builder))

    def _numbers(self, values: Sequence[int]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, np.int32)))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def tensor(self, name: str, shape: Shape, values: Array | None = None) -> int:
        fields = {"Name": self._builder.CreateString(name), "Shape": self._numbers(shape)}
        if values is not None:
            self._builder.Prep(_ALIGNMENT, values.nbytes)
            data = self._builder.CreateByteVector(values.tobytes())
            self._buffers.append(self.table("Buffer", Data=data))
            kind = getattr(self.schema.TensorType, values.dtype.name.upper())
            fields |= {"Buffer": len(self._buffers) - 1, "Type": kind}
        self._tensors.append(self.table("Tensor", **fields))
        return len(self._tensors) - 1

    def operator(
        self, op: str, inputs: Sequence[int], output: int, kind: str, **options: int
    ) -> int:
        code = getattr(self.schema.BuiltinOperator, op)
        self._codes.append(self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code))
        fields = {
            "OpcodeIndex": len(self._operators),
            "Inputs": self._numbers(inputs),
            "Outputs": self._numbers([output]),
            "BuiltinOptionsType": getattr(self.schema.BuiltinOptions, kind),
            "BuiltinOptions": self.table(kind, **options),
        }
        self._operators.append(self.table("Operator", **fields))
        return output

    def finish(self, first: int, last: int) -> bytes:
        graph = self.table(
            "SubGraph",
            Tensors=self._tables(self._tensors),
            Inputs=self._numbers([first]),
            Outputs=self._numbers([last]),
            Operators=self._tables(self._operators),
        )
        model = self.table(
            "Model",
            Version=3,
            OperatorCodes=self._tables(self._codes),
            Subgraphs=self._tables([graph]),
            Buffers=self._tables(self._buffers),
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())


def _tflite(layer: Layer) -> bytes:
    shape, net = layer.shape, _Flatbuffer()
    first = x = net.tensor("x", _nhwc(shape.input))
    # The operator's own padding is all or none, and with a stride it may be lopsided.
    needed = (-(-shape.HW // shape.stride) - 1) * shape.stride + shape.RS - shape.HW
    same = needed == 2 * shape.padding > 0
    if shape.padding and not same:
        widths = np.array([[0, 0], [shape.padding] * 2, [shape.padding] * 2, [0, 0]], np.int32)
        side = shape.HW + 2 * shape.padding
        padded = net.tensor("padded", (shape.batch, side, side, shape.C))
        x = net.operator("PAD", [x, net.tensor("widths", (4, 2), widths)], padded, "PadOptions")
    options = {
        "Padding": net.schema.Padding.SAME if same else net.schema.Padding.VALID,
        "StrideW": shape.stride,
        "StrideH": shape.stride,
    }
    op, kind, weight = "CONV_2D", "Conv2DOptions", layer.weight.transpose(_CHANNELS_LAST)
    if shape.groups == shape.C > 1:
        op, kind = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
        weight, options["DepthMultiplier"] = layer.weight.transpose(1, 2, 3, 0), shape.K // shape.C
    # XNNPACK takes over only a convolution that has a bias.
    bias = np.zeros(shape.K, np.float32) if layer.bias is None else layer.bias
    inputs = [x, net.tensor("weight", weight.shape, weight), net.tensor("bias", bias.shape, bias)]
    last = net.operator(op, inputs, net.tensor("y", _nhwc(shape.output)), kind, **options)
    return net.finish(first, last)


_WRITERS: dict[str, Callable[[Layer], bytes]] = {"onnx": _onnx, "conv": _npz, "tflite": _tflite}


def artifact_of(shape: ConvShape, model_format: str, folder: Path) -> Artifact:
    """Where its file goes, and what its tensors look like. Nothing is written."""
    axes = _CHANNELS_LAST if model_format == "tflite" else None
    inputs, outputs = (
        (Port(name, _nhwc(sizes) if axes else sizes, "float32", axes=axes),)
        for name, sizes in (("x", shape.input), ("y", shape.output))
    )
    path = folder / f"{shape.name}.{model_format}"
    return Artifact(str(path), model_format, "fp32", inputs, outputs)


def write_layer(layer: Layer, artifact: Artifact) -> bytes:
    """Returns the file's bytes."""
    content = _WRITERS[artifact.format](layer)
    try:
        Path(artifact.path).write_bytes(content)
    except OSError as error:
        raise UsageError(f"Cannot write {artifact.path}: {error.strerror}.") from error
    return content
