"""Statistics of whole inferences, under the names that `latency_ms` has everywhere."""

import statistics
from collections.abc import Sequence

import numpy as np


def statistics_of(times_ms: Sequence[float]) -> dict[str, float]:
    """A percentile is given only if the sample has a 95% chance of holding a call beyond it."""
    figures = {"mean": statistics.fmean(times_ms)}
    if len(times_ms) > 1:
        spread = float(np.std(times_ms, ddof=1))
        figures |= {"std": spread, "min": min(times_ms), "max": max(times_ms)}
    for percent in (50, 90, 95, 99):
        if (percent / 100) ** len(times_ms) <= 0.05:
            figures[f"p{percent}"] = float(np.percentile(times_ms, percent))
    return figures
