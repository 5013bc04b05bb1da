"""The values of one input: made up to suit its meaning, or the user's, converted to its type."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferdyno.models.graph import Array, Input, Shape
from inferdyno.models.roles import Role
from inferdyno.spec.errors import UsageError

_CHUNK = 1 << 20
_WORDS = ("the", "model", "runs", "fast", "on", "monday", "and", "slowly", "after", "lunch")


@dataclass(frozen=True)
class Recipe:
    """How to make up one input. Equal recipes give equal real values, whatever the port's type."""

    shape: Shape
    seed: tuple[int, ...]
    role: Role = "data"
    valid: range | None = None
    """For integers: what the graph allows."""
    real_range: tuple[float, float] = (0.0, 1.0)
    """For real numbers. Not negative by default, so that roots and logarithms stay finite."""
    past: int = 0
    length: int = 1
    """New tokens in the model's sequence."""
    image: tuple[int, int] | None = None
    """The height and width of the model's image."""


def storage_dtype(port: Input) -> np.dtype[Any]:
    """The dtype of a made-up input's file."""
    special = {"bfloat16": "float32", "string": f"U{max(map(len, _WORDS))}"}
    return np.dtype(special.get(port.dtype, port.dtype))


def representable(port: Input) -> tuple[float, float] | None:
    """The lowest and highest real values of a quantized port."""
    if port.scale is None:
        return None
    limits = np.iinfo(port.dtype)
    return port.scale * (limits.min - port.zero_point), port.scale * (limits.max - port.zero_point)


def make_up(port: Input, recipe: Recipe) -> Iterator[Array]:
    """The flattened values in pieces, so that memory stays small however large the input."""
    random = np.random.default_rng(recipe.seed)
    pattern = None if port.dtype == "string" else _pattern(port, recipe)
    size = math.prod(recipe.shape)
    for start in range(0, size, _CHUNK):
        count = min(_CHUNK, size - start)
        if pattern is None:
            values = _noise(port, recipe, random, count)
        else:
            values = pattern[np.arange(start, start + count) % pattern.size]
        yield _quantize(values, port).astype(storage_dtype(port), copy=False)


def make_up_whole(port: Input, recipe: Recipe) -> Array:
    """The same values as one array, for a small input."""
    pieces = [np.empty(0, storage_dtype(port)), *make_up(port, recipe)]
    return np.concatenate(pieces).reshape(recipe.shape)


def _pattern(port: Input, recipe: Recipe) -> Array | None:
    """The values to repeat along the input, or None for noise."""
    last = recipe.shape[-1] if recipe.shape else 1
    total = recipe.past + recipe.length
    if recipe.role in ("mask", "image-scale"):
        return np.ones(1)
    if recipe.role == "image-size" and recipe.image and last == 2:
        return np.array(recipe.image)
    if recipe.role == "cache-flag":
        return np.array([recipe.past > 0])
    if not port.is_integer:
        return None
    if recipe.role in ("position", "beam"):
        values = np.arange(last) + (recipe.past if recipe.role == "position" else 0)
        return np.minimum(values, recipe.valid[-1]) if recipe.valid else values
    constants = {
        "token-type": 0,
        "length": recipe.length,
        "past-length": recipe.past,
        "total-length": total,
        "last-position": total - 1,
    }
    if recipe.role in constants:
        value = constants[recipe.role]
        return np.array([min(value, recipe.valid[-1]) if recipe.valid else value])
    # A lone integer is usually a count, a step or a size, and few of those may be zero.
    return np.ones(1) if recipe.valid is None and math.prod(recipe.shape) == 1 else None


def _noise(port: Input, recipe: Recipe, random: np.random.Generator, count: int) -> Array:
    if port.dtype == "string":
        return random.choice(_WORDS, count)
    if port.dtype == "bool":
        return np.ones(1) if math.prod(recipe.shape) == 1 else random.integers(0, 2, count)
    if not port.is_integer:
        low, high = recipe.real_range
        return low + (high - low) * random.random(count, dtype=np.float32)
    limits = np.iinfo(port.dtype)
    # Bytes are pixels. Wider integers may index something unseen, where 0 and 1 are safest.
    valid = recipe.valid or (range(limits.min, limits.max + 1) if limits.bits == 8 else range(2))
    return random.integers(valid.start, min(valid.stop, limits.max + 1), count)


def _quantize(values: Array, port: Input) -> Array:
    if port.scale is None:
        return values
    limits = np.iinfo(port.dtype)
    stored: Array = np.rint(values.astype(np.float64) / port.scale) + port.zero_point
    return stored.clip(limits.min, limits.max)


def convert(array: Array, port: Input, valid: range | None, title: str) -> Array:
    """The user's array as the port stores it. Real numbers are rounded; nothing else may change."""
    kind, wanted = array.dtype.kind, storage_dtype(port)
    accepted = {"U": "U", "b": "biu", "f": "fiub", "c": "cfiu"}.get(wanted.kind, "iub")
    if kind not in accepted and not (kind == "f" and port.scale is not None):
        raise UsageError(
            f"{title} is {array.dtype.name}, but the model takes {port.dtype}. "
            "Convert it before saving."
        )
    if kind == "U":
        return array
    if kind == "f" and not np.isfinite(array).all() and port.scale is not None:
        raise UsageError(f"{title} holds NaN or infinity, which cannot be quantized. Remove them.")
    if kind == "f":
        array = _quantize(array, port)
    with np.errstate(over="ignore"):
        converted = array.astype(wanted, copy=False)
    exact = wanted.kind in "biu"
    if not (converted == array if exact else np.isfinite(converted) == np.isfinite(array)).all():
        raise UsageError(f"{title} has values that do not fit {port.dtype}, the model's type.")
    if port.is_integer and valid and valid.start == 0 and (converted >= valid.stop).any():
        raise UsageError(
            f"{title} goes up to {converted.max()}, but it indexes a table whose last row is "
            f"{valid[-1]}. Check that the data was prepared for this model."
        )
    return converted
