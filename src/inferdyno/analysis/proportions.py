"""95% intervals for a share of samples, and for the difference of two shares on the same ones."""

from __future__ import annotations

import math

_Z = 1.959964


def wilson(right: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which holds near 0 and 1 and for few samples."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_difference(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval, which adds one flip each way."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)
