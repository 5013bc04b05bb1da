"""Operators that make, reshape, index and cast tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional

from inferdyno.convert.torch_ops.rules import Node, Rule
from inferdyno.spec.errors import UnsupportedError


def _torch_dtype(name: str) -> Any:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise UnsupportedError(f"PyTorch has no {'string' if name == 'object' else name} tensors")
    return dtype


def tensor_from(proto: Any) -> Any:
    """An ONNX tensor's values."""
    array = onnx.numpy_helper.to_array(proto)
    dtype = _torch_dtype(array.dtype.name)
    # NumPy knows bfloat16 and the 8-bit floats only as extensions, which PyTorch cannot read.
    return torch.from_numpy(np.array(array, None if array.dtype.isbuiltin == 1 else "f4")).to(dtype)


def _cast(node: Node, x: Any) -> Any:
    dtype = _torch_dtype(onnx.helper.tensor_dtype_to_np_dtype(node.get("to")).name)
    return x if x.dtype == dtype else x.to(dtype)


def _constant(node: Node) -> Any:
    ((kind, value),) = node.attributes.items()
    if kind == "value":
        return tensor_from(value)
    if not kind.startswith(("value_float", "value_int")):
        node.refuse(f"with {kind}")
    return torch.tensor(value)


def _constant_of_shape(node: Node, shape: list[int]) -> Any:
    value = tensor_from(node.get("value")) if node.get("value") else torch.zeros(1)
    return torch.full(shape, value.item(), dtype=value.dtype)


def _shape(node: Node, x: Any) -> Any:
    return torch.tensor(x.shape[node.get("start", 0) : node.get("end")], dtype=torch.int64)


def _reshape(node: Node, x: Any, shape: list[int]) -> Any:
    if not node.get("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


def _flatten(node: Node, x: Any) -> Any:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(node: Node, x: Any, axes: list[int] | None = None) -> Any:
    axes = node.get("axes", axes) or [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {axis % x.dim() for axis in axes}
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(node: Node, x: Any, axes: Any = None) -> Any:
    axes = np.ravel(node.get("axes", axes)).tolist()
    shape = list(x.shape)
    for axis in sorted(axis % (x.dim() + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


def _slice(
    node: Node, x: Any, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Any:
    starts, ends = node.get("starts", starts), node.get("ends", ends)
    axes = node.get("axes", axes) or range(len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps or [1] * len(starts)):
        size = x.shape[axis]
        start, end, _ = slice(max(start, -size), end, step).indices(size)
        if step < 0:
            x, start, end = x.flip(axis), size - 1 - start, size - 1 - end
        x = x[(slice(None),) * (axis % x.dim()) + (slice(start, end, abs(step)),)]
    return x


def _split(node: Node, x: Any, sizes: list[int] | None = None) -> Any:
    axis = node.get("axis", 0)
    return x.split(node.get("split", sizes) or math.ceil(x.shape[axis] / len(node.outputs)), axis)


def _gather(node: Node, x: Any, indices: Any) -> Any:
    axis = node.get("axis", 0) % x.dim()
    if isinstance(indices, int):
        return x.select(axis, indices)
    indices = _from_start(indices, x.shape[axis])
    if axis == 0 and x.dim() == 2:
        return functional.embedding(indices, x)
    picked = x.index_select(axis, indices.reshape(-1))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_elements(node: Node, x: Any, indices: Any) -> Any:
    axis = node.get("axis", 0)
    return torch.gather(x, axis, _from_start(indices.long(), x.shape[axis]))


def _gather_nd(node: Node, x: Any, indices: Any) -> Any:
    if node.get("batch_dims"):
        node.refuse("with batch_dims")
    return x[tuple(indices.unbind(-1))]


def _from_start(indices: Any, size: int) -> Any:
    """ONNX lets an index count from the end; PyTorch's look-ups do not."""
    return torch.where(indices < 0, indices + size, indices)


def _pad(node: Node, x: Any, pads: Any = None, value: Any = None, axes: Any = None) -> Any:
    pads, mode = node.get("pads", pads), node.get("mode", "constant")
    axes = [axis % x.dim() for axis in axes or range(x.dim())]
    by_axis = dict(zip(axes, zip(pads, pads[len(axes) :])))
    sizes = [size for axis in reversed(range(x.dim())) for size in by_axis.get(axis, (0, 0))]
    if mode == "constant":
        return functional.pad(x, sizes, value=np.ravel(node.get("value", value) or 0)[0].item())
    if x.dim() < 3 or any(sizes[-4:]):
        node.refuse(f"in mode {mode} across the batch or the channels")
    return functional.pad(x, sizes[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _range(node: Node, start: Any, limit: Any, step: Any) -> Any:
    if any(bound.is_meta for bound in (start, limit, step)):
        node.refuse("whose bounds depend on the data")
    return torch.arange(start.item(), limit.item(), step.item(), dtype=start.dtype)


def _triangle(node: Node, x: Any, diagonal: int | None = None) -> Any:
    return (torch.triu if node.get("upper", 1) else torch.tril)(x, diagonal or 0)


def _dropout(node: Node, x: Any, _: Any = None, training: bool | None = None) -> Any:
    return node.refuse("in training mode") if training else x


RULES = {
    "Cast": Rule(_cast),
    "CastLike": Rule(lambda _, x, like: x.type_as(like)),
    "Concat": Rule(lambda node, *inputs: torch.cat(inputs, node.get("axis"))),
    "Constant": Rule(_constant),
    "ConstantOfShape": Rule(_constant_of_shape, static=(0,)),
    "Dropout": Rule(_dropout, static=(1, 2)),
    "Expand": Rule(lambda _, x, to: x.expand(np.broadcast_shapes(x.shape, to)), static=(1,)),
    "Flatten": Rule(_flatten),
    "Gather": Rule(_gather, scalar=(1,)),
    "GatherElements": Rule(_gather_elements),
    "GatherND": Rule(_gather_nd),
    "Identity": Rule(lambda _, x: x),
    "Pad": Rule(_pad, static=(1, 2, 3)),
    "Range": Rule(_range),
    "Reshape": Rule(_reshape, static=(1,)),
    "Shape": Rule(_shape),
    "Size": Rule(lambda _, x: torch.tensor(x.numel())),
    "Slice": Rule(_slice, static=(1, 2, 3, 4)),
    "Split": Rule(_split, static=(1,)),
    "Squeeze": Rule(_squeeze, static=(1,)),
    "Tile": Rule(lambda _, x, repeats: x.repeat(repeats), static=(1,)),
    "Transpose": Rule(lambda node, x: x.permute(node.get("perm", [*range(x.dim())][::-1]))),
    "Trilu": Rule(_triangle, static=(1,)),
    "Unsqueeze": Rule(_unsqueeze, static=(1,)),
}
