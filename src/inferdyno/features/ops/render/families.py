"""Shapes that differ only in size, so that a line may join them."""

from collections.abc import Callable, Mapping
from typing import Any

from inferdyno.spec.results import Result

_Config = Mapping[str, Any]


def _matmul(config: _Config) -> str:
    sides = [config.get(side) for side in "mnk"]
    if 1 in sides[:2]:
        return "matrix-vector"
    return "square" if sides[0] == sides[1] == sides[2] else "oblong"


def _convolution(config: _Config) -> str:
    if (groups := config.get("groups", 1)) != 1:
        return "depthwise" if groups == config.get("channels_in") else "grouped"
    if config.get("kernel_size") == 1:
        return "pointwise"
    return "plain" if config.get("stride", 1) == 1 else "strided"


def _pool(config: _Config) -> str:
    return f"kernel {config.get('kernel_size')}"


def _by_rows(config: _Config) -> str:
    return "one row" if config.get("length") == config.get("batch", 1) == 1 else "many rows"


_FAMILIES: dict[str | None, Callable[[_Config], str]] = {
    "matmul": _matmul,
    "conv2d": _convolution,
    "max_pool": _pool,
    "avg_pool": _pool,
    "softmax": _by_rows,
    "layernorm": _by_rows,
}


def family_of(result: Result) -> str:
    """Such as `square`. Empty for an operator whose shapes are all alike."""
    judge = _FAMILIES.get(result.operator)
    return judge(result.config or {}) if judge else ""


def window_of(result: Result) -> str:
    """A family has a line for each kernel size and stride. Empty for an operator with neither."""
    config = result.config or {}
    return " ".join(f"{key}={config[key]}" for key in ("kernel_size", "stride") if key in config)
