"""Changes to a convolution's float weights, after which a quantizer rounds them better."""

from __future__ import annotations

from typing import Any

import numpy as np

_MOST_BIAS = 2.0**29


def with_room_for(bias: Any, weights: Any, input_step: float) -> Any:
    """A dead channel's scale is so fine that its bias would fill the kernel's 32-bit sum.

    One of its weights is raised to set a coarser one, which moves the output by 0.01% of the bias.
    """
    least = 127 * np.abs(bias) / (_MOST_BIAS * input_step or np.inf)
    channels = weights.reshape(len(weights), -1).copy()
    dead = np.abs(channels).max(axis=1) < least
    channels[dead, 0] = least[dead]
    return channels.reshape(weights.shape)


def balanced(weights: Any, most: int) -> Any:
    """On each output channel's grid of `most` steps each way, where a quantizer leaves them.

    Neighbouring pixels are alike, so what a filter gets wrong is mostly the sum of its errors. The
    weights that were nearest to halfway are rounded the other way until that sum is under a half.
    """
    filters = weights.reshape(*weights.shape[:2], -1).astype(np.float64)
    steps = np.abs(filters).max(axis=(1, 2), keepdims=True).clip(1e-30) / most
    nearest = np.rint(filters / steps)
    errors = nearest - filters / steps
    excess = np.rint(errors.sum(axis=2, keepdims=True))
    ranks = np.argsort(np.argsort(-np.sign(excess) * errors, axis=2), axis=2)
    rounded = nearest - np.sign(excess) * (ranks < np.abs(excess))
    return (rounded * steps).reshape(weights.shape).astype(weights.dtype)
