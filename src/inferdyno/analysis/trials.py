"""Scores repeated comparisons against a ratio that is known."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence

from inferdyno.spec.results import Comparison
from inferdyno.spec.selftest import Trials


def score_trials(
    comparisons: Sequence[Comparison], seconds: Sequence[float], expected: float
) -> Trials:
    """`seconds` is how long each comparison took."""
    verdicts = Counter(comparison.verdict for comparison in comparisons)
    errors = [100 * abs(c.ratio / expected - 1) for c in comparisons if c.ratio]
    widths = [c.detectable for c in comparisons if c.detectable is not None]
    return Trials(
        expected,
        len(comparisons),
        verdicts["equivalent"],
        verdicts["slower"],
        verdicts["faster"],
        verdicts["undecided"],
        sum(c.low <= expected <= c.high for c in comparisons if c.low and c.high),
        statistics.median(errors) if errors else None,
        statistics.median(widths) if widths else None,
        statistics.median(seconds),
    )
