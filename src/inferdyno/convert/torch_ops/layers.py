"""Convolutions, pools, matrix products, normalisation and resizing."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from inferdyno.convert.torch_ops.rules import Node, Rule


def _window(node: Node, x: Any, kernel: list[int]) -> tuple[list[int], ...]:
    """Strides, dilations, and the padding before and after each spatial axis."""
    rank = len(kernel)
    if not 1 <= rank <= 3:
        node.refuse(f"over {rank} axes")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    automatic = node.get("auto_pad", "NOTSET")
    if not automatic.startswith("SAME"):
        pads = node.get("pads", [0] * 2 * rank)
        return strides, dilations, pads[:rank], pads[rank:]
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (k - 1) * dilation + 1 - size)
        for size, k, stride, dilation in zip(x.shape[2:], kernel, strides, dilations)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (strides, dilations, *((less, more) if automatic == "SAME_UPPER" else (more, less)))


def _padded(x: Any, before: list[int], after: list[int], value: float = 0.0) -> Any:
    sizes = [size for pair in reversed(list(zip(before, after))) for size in pair]
    return functional.pad(x, sizes, value=value)


def _conv(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    strides, dilations, before, after = _window(node, x, list(weight.shape[2:]))
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    call = getattr(functional, f"conv{len(strides)}d")
    return call(x, weight, bias, strides, before, dilations, node.get("group", 1))


def _conv_transpose(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    strides, dilations, before, after = _window(node, x, list(weight.shape[2:]))
    if before != after or node.get("output_shape") or "SAME" in node.get("auto_pad", ""):
        node.refuse("with uneven or automatic padding")
    call = getattr(functional, f"conv_transpose{len(strides)}d")
    extra = node.get("output_padding", 0)
    return call(x, weight, bias, strides, before, extra, node.get("group", 1), dilations)


def _pool_can_pad(kernel: list[int], before: list[int], after: list[int]) -> bool:
    return before == after and all(pad <= k // 2 for pad, k in zip(before, kernel))


def _max_pool(node: Node, x: Any) -> Any:
    kernel, ceil = node.get("kernel_shape"), bool(node.get("ceil_mode"))
    strides, dilations, before, after = _window(node, x, kernel)
    if not _pool_can_pad(kernel, before, after):
        if ceil:
            node.refuse("with ceil_mode and uneven padding")
        x, before = _padded(x, before, after, -math.inf), [0] * len(kernel)
    call = getattr(functional, f"max_pool{len(kernel)}d")
    return call(x, kernel, strides, before, dilations, ceil)


def _average_pool(node: Node, x: Any) -> Any:
    kernel, ceil = node.get("kernel_shape"), bool(node.get("ceil_mode"))
    strides, dilations, before, after = _window(node, x, kernel)
    count_padding = bool(node.get("count_include_pad"))
    call = getattr(functional, f"avg_pool{len(kernel)}d")
    if set(dilations) != {1}:
        node.refuse("with dilation")
    if _pool_can_pad(kernel, before, after):
        return call(x, kernel, strides, before, ceil, count_padding)
    if ceil:
        node.refuse("with ceil_mode and uneven padding")
    mean = call(_padded(x, before, after), kernel, strides)
    if count_padding:
        return mean
    return mean / call(_padded(torch.ones_like(x[:1, :1]), before, after), kernel, strides)


def _global_average_pool(_: Node, x: Any) -> Any:
    if x.dim() == 4:
        return functional.adaptive_avg_pool2d(x, 1)
    return x.mean(list(range(2, x.dim())), True)


def _gemm(node: Node, a: Any, b: Any, c: Any = None) -> Any:
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    a = a.t() if node.get("transA") else a
    b = b if node.get("transB") else b.t()
    if alpha == 1 and (c is None or (beta == 1 and c.shape == b.shape[:1])):
        return functional.linear(a, b, c)
    product = functional.linear(a, b) * alpha
    return product if c is None else product + c * beta


def _batch_norm(node: Node, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
    if node.get("training_mode"):
        node.refuse("in training mode")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=node.get("epsilon", 1e-5))


def _layer_norm(node: Node, x: Any, scale: Any, bias: Any = None) -> Any:
    shape, epsilon = x.shape[node.get("axis", -1) :], node.get("epsilon", 1e-5)
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return functional.layer_norm(x, shape, scale, bias, epsilon)
    scaled = functional.layer_norm(x, shape, eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


def _instance_norm(node: Node, x: Any, scale: Any, bias: Any) -> Any:
    return functional.group_norm(x, x.shape[1], scale, bias, node.get("epsilon", 1e-5))


def _local_response_norm(node: Node, x: Any) -> Any:
    if node.get("size") % 2 == 0:
        node.refuse("of even size")
    settings = node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    return functional.local_response_norm(x, node.get("size"), *settings)


def _resize(node: Node, x: Any, _: Any = None, scales: Any = None, sizes: Any = None) -> Any:
    if node.opset < 11 or node.get("axes") or node.get("antialias") or node.get("exclude_outside"):
        node.refuse("before opset 11, or with axes, antialias or exclude_outside")
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        node.refuse("that keeps the aspect ratio")
    exact = sizes or [size * scale for size, scale in zip(x.shape, scales)]
    shape = [int(size) for size in exact]
    if shape != exact or shape[:2] != list(x.shape[:2]) or not 3 <= x.dim() <= 5:
        node.refuse("to a fractional size, or across the batch or the channels")
    mode = node.get("mode", "nearest")
    grid = node.get("coordinate_transformation_mode", "half_pixel")
    rounding = node.get("nearest_mode", "round_prefer_floor")
    centred = grid == "half_pixel" or (grid == "pytorch_half_pixel" and 1 not in shape[2:])
    if mode == "nearest":
        whole = all(new % old == 0 for new, old in zip(shape, x.shape))
        if (grid, rounding) == ("asymmetric", "floor") or (
            centred and whole and rounding.startswith("round")
        ):
            return functional.interpolate(x, shape[2:], mode="nearest")
    elif mode == "linear" and (centred or grid == "align_corners"):
        name = ("linear", "bilinear", "trilinear")[x.dim() - 3]
        return functional.interpolate(x, shape[2:], mode=name, align_corners=not centred)
    return node.refuse(f"in mode {mode} with {grid} coordinates")


def _depth_to_space(node: Node, x: Any) -> Any:
    block = node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, block)


RULES = {
    "AveragePool": Rule(_average_pool),
    "BatchNormalization": Rule(_batch_norm),
    "Conv": Rule(_conv),
    "ConvTranspose": Rule(_conv_transpose),
    "DepthToSpace": Rule(_depth_to_space),
    "Einsum": Rule(lambda node, *inputs: torch.einsum(node.get("equation"), *inputs)),
    "Gemm": Rule(_gemm),
    "GlobalAveragePool": Rule(_global_average_pool),
    "GlobalMaxPool": Rule(lambda _, x: x.amax(list(range(2, x.dim())), True)),
    "InstanceNormalization": Rule(_instance_norm),
    "LRN": Rule(_local_response_norm),
    "LayerNormalization": Rule(_layer_norm),
    "MatMul": Rule(lambda _, a, b: torch.matmul(a, b)),
    "MaxPool": Rule(_max_pool),
    "Resize": Rule(_resize, static=(1, 2, 3)),
}
