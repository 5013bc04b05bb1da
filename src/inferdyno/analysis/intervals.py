"""Intervals from one value for each process, valid although measuring stops when they suffice."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

MIN_PROCESSES = 3
_FEWEST_TO_TRIM = 8


@dataclass(frozen=True)
class Estimate:
    """A geometric mean and its interval, which is None below `MIN_PROCESSES`."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float:
        """As a fraction of the value; infinite with no interval."""
        return math.inf if self.high is None else self.high / self.value - 1

    def holding(self, other: Estimate) -> Estimate:
        """With its interval, if it has one, stretched over the other's."""
        if self.low is None or self.high is None:
            return self
        low, high = other.low or other.value, other.high or other.value
        return Estimate(self.value, min(self.low, low), max(self.high, high))

    def excludes(self, value: float) -> bool:
        """Whether the interval rules this value out."""
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def within(self, low: float, high: float) -> bool:
        """Whether the whole interval lies between these bounds."""
        return self.low is not None and self.high is not None and low < self.low <= self.high < high


def deviation(logs: Sequence[float]) -> float:
    """The sample standard deviation. The standard library's uses exact fractions, and is slow."""
    mean = statistics.fmean(logs)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in logs) / (len(logs) - 1))


def log_half_width(spread: float, count: int, alpha: float) -> float:
    """Half of Student's two-sided interval for a mean of `count` values of this deviation."""
    return float(stdtrit(count - 1, 1 - alpha / 2)) * spread / math.sqrt(count)


def estimate(logs: Sequence[float], alpha: float, trim: float = 0) -> Estimate:
    """From one logarithm for each process. With `trim`, Tukey and McLaughlin's trimmed mean."""
    cut = int(trim * len(logs)) if len(logs) >= _FEWEST_TO_TRIM else 0
    kept = sorted(logs)[cut:-cut] if cut else logs
    mean = statistics.fmean(kept)
    if len(logs) < MIN_PROCESSES:
        return Estimate(math.exp(mean))
    spread = deviation([*[kept[0]] * cut, *kept, *[kept[-1]] * cut])
    spread *= math.sqrt((len(logs) - 1) / (len(kept) - 1))
    half = min(log_half_width(spread, len(kept), alpha), 50)
    return Estimate(math.exp(mean), math.exp(mean - half), math.exp(mean + half))
