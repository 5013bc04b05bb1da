"""95% intervals for the mAP that a far larger set of such images would give.

Random halves of the images vary about the whole as the whole does about the truth. Unlike draws
with replacement, they repeat no box, which would understate that spread for a rare class.

A class with few boxes also scores too high on average. Halves show only a part of that, since they
cannot make a class of one image any rarer, so an allowance that `benchmarks/map_intervals.py`
checks covers the rest.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.stages.precision import Matches, average_precisions

_FEWEST_IMAGES = 10
_HALVES = 200
_AT_ONCE = 20_000_000
"""Detections times halves."""
_Z = 1.96
_BIAS = 0.25
"""Of a class in one image, as a share of mAP times its distance from 1."""
_CHANGE_BIAS = 0.1
"""Likewise, as a share of a change."""


@dataclass(frozen=True)
class Halves:
    """The mAP of each, and what the annotations say of the bias."""

    maps: NDArray[Any]
    boxes: int
    rarity: float
    """The mean over classes of one over the root of the number of images that hold it."""


def resample(matches: Matches, images: int, count: int = _HALVES) -> Halves | None:
    """None with too few images that have a box. The same images always get the same halves."""
    has_boxes = np.isin(np.arange(images), matches.wanted["image"])
    if has_boxes.sum() < _FEWEST_IMAGES:
        return None
    # Unlike a Generator's, its numbers never change with NumPy's version, nor then a saved run's.
    orders = np.random.RandomState(0).random_sample((count, images)).argsort(axis=1)
    chosen = (orders % 2).astype(np.uint8)
    chosen = chosen[chosen[:, has_boxes].any(axis=1)]
    parts = np.array_split(chosen, math.ceil((len(matches.found) + 1) * count / _AT_ONCE))
    by_class = np.concatenate([average_precisions(matches, part).mean(axis=2) for part in parts])
    _, holding = np.unique(np.unique(matches.wanted)["category"], return_counts=True)
    return Halves(np.nanmean(by_class, axis=1), len(matches.wanted), float(np.mean(holding**-0.5)))


def _interval(value: float, halves: NDArray[Any], bias: float) -> tuple[float, float]:
    """It reaches further on the side of a bias, be that the one expected or the halves' own."""
    half, biases = _Z * float(halves.std()), (0, bias, 2 * (float(halves.mean()) - value))
    return value - half - max(biases), value + half - min(biases)


def map_interval(value: float, halves: Halves) -> tuple[float, float]:
    """Around the mAP of all the images."""
    low, high = _interval(value, halves.maps, _BIAS * value * (1 - value) * halves.rarity)
    unseen = 3 / halves.boxes  # The rule of three: halves that all agree do not show certainty.
    return max(0.0, min(low, value - unseen)), min(1.0, max(high, value + unseen))


def change_interval(change: float, own: Halves, reference: Halves) -> tuple[float, float]:
    """Around a difference of two mAPs on the same images. Rare classes make it look too small."""
    low, high = _interval(change, own.maps - reference.maps, -_CHANGE_BIAS * change * own.rarity)
    return max(-1.0, low), min(1.0, high)
