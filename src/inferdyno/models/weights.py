"""A model's stored weights: their bytes, and denormals, which many CPUs multiply very slowly."""

from __future__ import annotations

import math
import mmap
import re
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from inferdyno.models.graph import Array

if TYPE_CHECKING:
    from inferdyno.models.sources import Model

_TORCH_TENSOR = re.compile(r"/(data|constants|data/(weights|constants))/(\d+|\w+_\d+)$")
_BLOCKS = 16
_BLOCK_VALUES = 256
# Trained weights hold a stray denormal or two, which cost nothing that can be measured.
_DENORMAL_SHARE = 0.05


def _onnx(path: Path) -> int:
    import onnx

    from inferdyno.models.formats.onnx_nodes import all_graphs

    tensors: list[onnx.TensorProto] = []
    for graph in all_graphs(onnx.load(path, load_external_data=False).graph):
        tensors += graph.initializer
        tensors += (a.t for node in graph.node for a in node.attribute if a.HasField("t"))

    def bits(kind: int) -> int:
        packed = re.search(r"(?:INT|FLOAT)([24])(?:E|$)", onnx.TensorProto.DataType.Name(kind))
        return int(packed[1]) if packed else 8 * onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize

    return sum(math.prod(t.dims) * bits(t.data_type) for t in tensors) // 8


def _tflite(path: Path) -> int:
    import tflite

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = tflite.Model.GetRootAs(data, 0)
        buffers = map(model.Buffers, range(model.BuffersLength()))
        return int(sum(buffer.DataLength() or buffer.Size() for buffer in buffers))


def weight_bytes(model: Model) -> int:
    """Constants count too, since no format tells them from learned parameters."""
    if model.format == "onnx":
        return _onnx(model.path)
    if model.format == "tflite":
        return _tflite(model.path)
    if model.format in ("pt2", "torchscript"):
        with zipfile.ZipFile(model.path) as archive:
            return sum(m.file_size for m in archive.infolist() if _TORCH_TENSOR.search(m.filename))
    return sum(file.stat().st_size for file in model.graph.side_files if file.suffix == ".bin")


def has_denormals(weights: Array) -> bool:
    """Whether an even sample of a float32 array holds enough denormals to matter."""
    flat = weights.reshape(-1)
    # An odd stride does not keep to one column of a matrix whose width is a power of two.
    bits = flat[:: flat.size // (_BLOCKS * _BLOCK_VALUES) | 1].view(np.uint32) & 0x7FFFFFFF
    return bool(np.count_nonzero((bits > 0) & (bits < 0x00800000)) > _DENORMAL_SHARE * bits.size)


def file_has_denormals(path: Path, offset: int, count: int) -> bool:
    """The same for `count` values stored at `offset`, of which it reads a few kilobytes.

    A file that is missing or short has none: opening the model reports it.
    """
    if not path.is_file():
        return False
    sample = bytearray()
    with path.open("rb", buffering=0) as file:
        for start in range(0, count, max(count // _BLOCKS, _BLOCK_VALUES)):
            file.seek(offset + 4 * start)
            sample += file.read(4 * min(_BLOCK_VALUES, count - start))
    return has_denormals(np.frombuffer(sample, "<f4", len(sample) // 4))
