"""Estimated times for shapes that lie between the measured ones, to steady a tree's thresholds.

A tree that sees a few hundred shapes fences each odd one in by whatever size happens to part it
from the rest. A smooth model of each library's time shows which sizes really matter.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.spec.convolutions import FEATURES, SIZES, features_of

_Array = NDArray[Any]
_DRAWS = 3000
_WEIGHT = 2
"""The estimated shapes together count this many times as much as the measured ones."""
_SWAP_CHANCE = 0.3
_PARTS = (("C", "K", "groups"), ("HW",), ("RS", "padding"), ("batch",), ("stride",))
"""Sizes that stay together when shapes are recombined."""
_LENGTH, _SLOPE, _NOISE = 6.0, 0.1, 0.005
_GROUPED_APART = 20.0
"""Grouped convolutions have kernels of their own, so they say little about the others."""
_AT = {name: column for column, name in enumerate(FEATURES)}


def _recombined(features: _Array, random: np.random.Generator) -> _Array:
    """The features of shapes that each mix two measured ones, within the work that was seen."""
    shapes, partners = features[random.integers(len(features), size=(2, _DRAWS)), : len(SIZES)]
    plain = (shapes[:, _AT["groups"]] == 1) & (partners[:, _AT["groups"]] == 1)
    for names, allowed in (*((part, True) for part in _PARTS), (("C",), plain), (("K",), plain)):
        swapped = np.flatnonzero(allowed & (random.random(_DRAWS) < _SWAP_CHANCE))
        cells = np.ix_(swapped, np.array([_AT[name] for name in names]))
        shapes[cells] = partners[cells]
    mixed = np.column_stack(features_of(*shapes.T))
    macs, seen = mixed[:, _AT["macs"]], features[:, _AT["macs"]]
    fits = mixed[:, _AT["HW"]] + 2 * mixed[:, _AT["padding"]] >= mixed[:, _AT["RS"]]
    return np.asarray(mixed[fits & (macs >= seen.min()) & (macs <= seen.max())])


def _similarity(these: _Array, those: _Array) -> _Array:
    """A Matérn kernel of order 3/2, and a linear one that carries power laws."""
    products = these @ those.T
    squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * products
    distance = math.sqrt(3) / _LENGTH * np.sqrt(np.maximum(squares, 0))
    return np.asarray((1 + distance) * np.exp(-distance) + _SLOPE * products)


def _regression(features: _Array, costs: _Array) -> Callable[[_Array], _Array]:
    """A Gaussian process from the logarithms of the sizes to those of each library's time."""
    columns = [column for name, column in _AT.items() if name not in ("padding", "groups")]
    logs = np.log(features[:, columns])
    centre, spread = logs.mean(axis=0), np.maximum(logs.std(axis=0), 1e-3)

    def placed(shapes: _Array) -> _Array:
        grouped = _GROUPED_APART * (shapes[:, _AT["groups"]] > 1)
        return np.column_stack([(np.log(shapes[:, columns]) - centre) / spread, grouped])

    known, level = placed(features), np.log(costs).mean(axis=0)
    system = _similarity(known, known) + _NOISE * np.eye(len(known))
    weights = np.linalg.solve(system, np.log(costs) - level)
    return lambda shapes: np.exp(_similarity(placed(shapes), known) @ weights + level)


def with_estimates(
    features: _Array, costs: _Array, random: np.random.Generator
) -> tuple[_Array, _Array]:
    """The measured shapes and their times, followed by estimated ones, weighted."""
    between = _recombined(features, random)
    estimates = _regression(features, costs)(between) * _WEIGHT * len(features) / len(between)
    return np.vstack([features, between]), np.vstack([costs, estimates])
