"""The bytes of a model's stored weights."""

from __future__ import annotations

import math
import mmap
import re
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferdyno.models.sources import Model

_TORCH_TENSOR = re.compile(r"/(data|constants|data/(weights|constants))/(\d+|\w+_\d+)$")


def _onnx(model: Model) -> int:
    import onnx

    from inferdyno.models.formats.onnx_nodes import all_graphs
    from inferdyno.models.formats.ort_file import as_onnx

    is_ort = model.format == "ort"
    proto = as_onnx(model.path) if is_ort else onnx.load(model.path, load_external_data=False)
    tensors: list[onnx.TensorProto] = []
    for graph in all_graphs(proto.graph):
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
    if model.format in ("onnx", "ort"):
        return _onnx(model)
    if model.format == "tflite":
        return _tflite(model.path)
    if model.format in ("pt2", "torchscript"):
        with zipfile.ZipFile(model.path) as archive:
            return sum(m.file_size for m in archive.infolist() if _TORCH_TENSOR.search(m.filename))
    return sum(file.stat().st_size for file in model.graph.side_files if file.suffix == ".bin")
