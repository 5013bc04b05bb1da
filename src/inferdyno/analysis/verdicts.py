"""Verdicts on ratios, and when to stop measuring them. docs/method.md explains the error rates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from inferdyno.analysis.evidence import Sample
from inferdyno.analysis.intervals import Estimate, deviation, log_half_width
from inferdyno.spec.results import Verdict

COMPARISON_LOOKS = (4, 6, 8, 11, 16, 24, 40, 80)
"""A comparison may stop only at these numbers of processes, or when its time runs out."""
COMPARISON_ALPHA = 0.006
"""At each look, so that all eight intervals hold together at least 95 times in 100."""
_EARLY_ALPHA = 0.0005
"""To stop for a difference. Eight of these and one last look make a false alarm rate of 1%."""

RANKING_LOOKS = (3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 40)
RANKING_ALPHA = 0.015
"""Stopping on width favours samples that happen to be tight. This keeps coverage above 95%."""
_TIE = 1.01
"""A difference below this is within what the method itself may add."""


def comparison_verdict(ratio: Estimate, margin: float) -> Verdict:
    """Against a margin in percent."""
    low, high = 1 - margin / 100, 1 + margin / 100
    if ratio.within(low, high):
        return "equivalent"
    if ratio.excludes(1) and not low <= ratio.value <= high:
        return "slower" if ratio.value > 1 else "faster"
    return "undecided"


def verdict_to_stop_on(sample: Sample, margin: float, comparisons: int) -> Verdict:
    """As one of this many comparisons. A difference needs more evidence than it does at the end."""
    usual, early = (
        comparison_verdict(sample.estimate(alpha / comparisons), margin)
        for alpha in (COMPARISON_ALPHA, _EARLY_ALPHA)
    )
    return usual if usual == "equivalent" else early


def ranking_alpha(cases: int) -> float:
    """The fastest is picked after the fact, so every pair counts as a comparison."""
    return RANKING_ALPHA / max(1, math.comb(cases, 2))


def ranking_verdict(ratio: Estimate) -> Literal["tied", "slower"] | None:
    """For a ratio to the fastest."""
    if ratio.low is None:
        return None
    return "slower" if ratio.low > 1 and ratio.value > _TIE else "tied"


def processes_for(
    logs: Sequence[float], half_width: float, alpha: float, looks: Sequence[int]
) -> int:
    """The first look, from now on, at which a spread like this one gives so narrow an interval."""
    coming = [look for look in looks if look >= len(logs)] or [len(logs)]
    if len(logs) < 2:
        return coming[0]
    spread, goal = deviation(logs), math.log1p(half_width)
    return next((n for n in coming if log_half_width(spread, n, alpha) <= goal), coming[-1])
