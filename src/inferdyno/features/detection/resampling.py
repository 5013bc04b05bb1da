"""95% intervals for mAP, from the mAP of random halves of the images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.stages.precision import Matches, average_precisions

FEWEST_IMAGES = 10
_HALVES = 200
_AT_ONCE = 20_000_000
"""Detections times halves."""
_Z = 1.96


def resampled_maps(matches: Matches, images: int, halves: int = _HALVES) -> NDArray[Any] | None:
    """None with too few images that have a box. The same images always get the same halves."""
    has_boxes = np.isin(np.arange(images), matches.wanted["image"])
    if has_boxes.sum() < FEWEST_IMAGES:
        return None
    alternate = np.tile(np.arange(images, dtype=np.uint8) % 2, (halves // 2, 1))
    chosen = np.random.default_rng(0).permuted(alternate, axis=1)
    chosen = np.concatenate([chosen, 1 - chosen])
    chosen = chosen[chosen[:, has_boxes].any(axis=1)]
    parts = np.array_split(chosen, math.ceil((len(matches.found) + 1) * halves / _AT_ONCE))
    by_class = np.concatenate([average_precisions(matches, part).mean(axis=2) for part in parts])
    maps: NDArray[Any] = np.nanmean(by_class, axis=1)
    return maps


def _interval(value: float, resampled: NDArray[Any]) -> tuple[float, float]:
    bias, half = float(resampled.mean()) - value, _Z * float(resampled.std())
    return value - half - 2 * max(bias, 0), value + half - 2 * min(bias, 0)


def map_interval(value: float, resampled: NDArray[Any], boxes: int) -> tuple[float, float]:
    """For the mAP that a far larger set of such images would give."""
    low, high = _interval(value, resampled)
    unseen = 3 / boxes  # The rule of three: halves that all agree do not show certainty.
    return max(0.0, min(low, value - unseen)), min(1.0, max(high, value + unseen))


def change_interval(change: float, resampled: NDArray[Any]) -> tuple[float, float]:
    """For a difference, given its value on each half."""
    low, high = _interval(change, resampled) if resampled.any() else (change, change)
    return max(-1.0, low), min(1.0, high)
