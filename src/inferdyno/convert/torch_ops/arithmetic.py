"""Element-wise operators, activations and reductions."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch
from torch.nn import functional

from inferdyno.convert.torch_ops.rules import Node, Rule

_SAME_CALL = {
    "Abs": torch.abs, "Acos": torch.acos, "Add": torch.add, "And": torch.logical_and,
    "Asin": torch.asin, "Atan": torch.atan, "Ceil": torch.ceil, "Cos": torch.cos,
    "Cosh": torch.cosh, "Equal": torch.eq, "Erf": torch.erf, "Exp": torch.exp,
    "Floor": torch.floor, "Greater": torch.gt, "GreaterOrEqual": torch.ge,
    "HardSwish": functional.hardswish, "IsNaN": torch.isnan, "Less": torch.lt,
    "LessOrEqual": torch.le, "Log": torch.log, "Mish": functional.mish, "Mul": torch.mul,
    "Neg": torch.neg, "Not": torch.logical_not, "Or": torch.logical_or,
    "Reciprocal": torch.reciprocal, "Relu": torch.relu, "Round": torch.round,
    "Sigmoid": torch.sigmoid, "Sign": torch.sign, "Sin": torch.sin, "Sinh": torch.sinh,
    "Softplus": functional.softplus, "Softsign": functional.softsign, "Sqrt": torch.sqrt,
    "Sub": torch.sub, "Tan": torch.tan, "Tanh": torch.tanh, "Where": torch.where,
    "Xor": torch.logical_xor,
}  # fmt: skip


def _plain(call: Callable[..., Any]) -> Rule:
    return Rule(lambda _, *inputs: call(*inputs))


def _variadic(call: Callable[..., Any]) -> Rule:
    return Rule(lambda _, *inputs: functools.reduce(call, inputs))


def _div(_: Node, a: Any, b: Any) -> Any:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _pow(_: Node, base: Any, exponent: Any) -> Any:
    power = torch.pow(base, exponent)
    return power if power.dtype == base.dtype else power.to(base.dtype)


def _clip(node: Node, x: Any, low: Any = None, high: Any = None) -> Any:
    low, high = node.get("min", low), node.get("max", high)
    if isinstance(low, float) and isinstance(high, float) and low < high:
        # As hardtanh, other converters know it for ReLU6 and fuse it.
        return functional.hardtanh(x, low, high)
    x = x if low is None else torch.clamp(x, min=low)
    return x if high is None else torch.clamp(x, max=high)


def _hard_sigmoid(node: Node, x: Any) -> Any:
    alpha, beta = node.get("alpha", 0.2), node.get("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return functional.hardsigmoid(x)
    return torch.clamp(x * alpha + beta, 0, 1)


def _swish(node: Node, x: Any) -> Any:
    alpha = node.get("alpha", 1.0)
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha)


def _softmax(call: Callable[..., Any]) -> Rule:
    def softmax(node: Node, x: Any) -> Any:
        axis = node.get("axis", -1 if node.opset >= 13 else 1) % x.dim()
        if node.opset >= 13 or axis == x.dim() - 1:
            return call(x, axis)
        # Before opset 13 it runs over the axis and all that follow it.
        return call(x.flatten(axis), -1).reshape(x.shape)

    return Rule(softmax)


def _reduction(call: Callable[[Any, list[int], bool], Any]) -> Rule:
    def reduce(node: Node, x: Any, axes: list[int] | None = None) -> Any:
        axes = node.get("axes", axes)
        if not axes and node.get("noop_with_empty_axes"):
            return x
        axes = sorted(axis % x.dim() for axis in axes or range(x.dim()))
        reduced = call(x, axes, bool(node.get("keepdims", 1)))
        return reduced if reduced.dtype == x.dtype else reduced.to(x.dtype)

    return Rule(reduce, static=(1,))


def _product(x: Any, axes: list[int], keep: bool) -> Any:
    for axis in reversed(axes):
        x = torch.prod(x, axis, keep)
    return x


def _arg(call: Callable[..., Any]) -> Rule:
    def arg(node: Node, x: Any) -> Any:
        if node.get("select_last_index"):
            node.refuse("with select_last_index")
        return call(x, node.get("axis", 0), bool(node.get("keepdims", 1)))

    return Rule(arg)


def _top_k(node: Node, x: Any, k: list[int] | None = None) -> Any:
    count = k[0] if k else node.get("k")
    return torch.topk(x, count, node.get("axis", -1), bool(node.get("largest", 1)))


def _cumulative_sum(node: Node, x: Any, axis: Any) -> Any:
    if node.get("exclusive") or node.get("reverse"):
        node.refuse("that is exclusive or reversed")
    return torch.cumsum(x, axis[0] if isinstance(axis, list) else axis, dtype=x.dtype)


RULES = {
    **{op: _plain(call) for op, call in _SAME_CALL.items()},
    "ArgMax": _arg(torch.argmax),
    "ArgMin": _arg(torch.argmin),
    "Clip": Rule(_clip, scalar=(1, 2)),
    "CumSum": Rule(_cumulative_sum, static=(1,)),
    "Div": Rule(_div),
    "Elu": Rule(lambda node, x: functional.elu(x, node.get("alpha", 1.0))),
    "Gelu": Rule(lambda node, x: functional.gelu(x, approximate=node.get("approximate", "none"))),
    "HardSigmoid": Rule(_hard_sigmoid),
    "LeakyRelu": Rule(lambda node, x: functional.leaky_relu(x, node.get("alpha", 0.01))),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Max": _variadic(torch.maximum),
    "Mean": Rule(lambda _, *inputs: functools.reduce(torch.add, inputs) / len(inputs)),
    "Min": _variadic(torch.minimum),
    "Mod": Rule(lambda node, a, b: (torch.fmod if node.get("fmod") else torch.remainder)(a, b)),
    "PRelu": Rule(lambda _, x, slope: torch.where(x < 0, x * slope, x)),
    "Pow": Rule(_pow, scalar=(1,)),
    "ReduceL1": _reduction(lambda x, axes, keep: x.abs().sum(axes, keep)),
    "ReduceL2": _reduction(lambda x, axes, keep: (x * x).sum(axes, keep).sqrt()),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, axes, keep: (x * x).sum(axes, keep)),
    "Softmax": _softmax(torch.softmax),
    "Sum": _variadic(torch.add),
    "Swish": Rule(_swish),
    "TopK": Rule(_top_k, static=(1,)),
}
