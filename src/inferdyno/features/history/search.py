"""Which commits to measure next. Numbers are places in the range, oldest first."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from inferdyno.analysis.intervals import Estimate

Span = tuple[int, int]
_FIRST_SPANS = 4
_MOST_SKIPPED = 8
"""In one span. Each costs a load, and a long stretch of broken commits is seldom worth more."""
_MOST_REFUTED = 3
"""After so many false leads it is a slope, where levels would lead to every commit in turn."""
_EXACT = 1e-12


def first_probes(commits: int) -> list[int]:
    """Points inside the range too, since a slowdown that was later undone leaves its ends alike."""
    spans = commits - 1 if commits <= _FIRST_SPANS + 2 else _FIRST_SPANS
    return [round(step * (commits - 1) / spans) for step in range(spans + 1)]


def likely_probes(commits: int) -> int:
    """For one step: the first probe, the halvings, and its confirmation."""
    return 2 + max(0, math.ceil(math.log2((commits - 1) / _FIRST_SPANS)))


def across(before: Estimate, after: Estimate) -> Estimate:
    """The change between two ratios to the anchor, taken to be independent."""
    value = after.value / before.value
    half = math.hypot(math.log1p(before.half_width), math.log1p(after.half_width))
    if math.isinf(half):
        return Estimate(value)
    return Estimate(value, value / math.exp(half), value * math.exp(half))


class _Level(NamedTuple):
    """Measured commits in a row that seem equally fast, with their pooled ratio as a logarithm."""

    first: int
    last: int
    log: float
    variance: float

    @classmethod
    def of(cls, number: int, ratio: Estimate) -> _Level:
        """Half of an interval is about two standard errors. Without one, the value must do."""
        noise = 0 if ratio.high is None else math.log1p(ratio.half_width) / 2
        return cls(number, number, math.log(ratio.value), max(noise**2, _EXACT))

    def joined(self, later: _Level) -> _Level:
        share = self.variance / (self.variance + later.variance)
        log = self.log + share * (later.log - self.log)
        return _Level(self.first, later.last, log, share * later.variance)


def changed_spans(
    ratios: Mapping[int, Estimate], margin: float, refuted: Collection[Span] = ()
) -> list[Span]:
    """Those between levels that differ by the margin, and by more than noise would.

    The most alike neighbours are pooled first, so a commit that measured halfway up a step joins
    one side and cannot hide it. The change that a `refuted` span did not have is sought beside it.
    A false lead only costs time, since a step is named on other evidence.
    """

    def gap(before: _Level, after: _Level) -> float:
        """At 1, it just counts."""
        if (before.last, after.first) in refuted:
            return 0
        noise = math.sqrt(before.variance + after.variance)
        return abs(after.log - before.log) / max(math.log1p(margin / 100), noise)

    levels = [_Level.of(number, ratios[number]) for number in sorted(ratios)]
    while len(refuted) < _MOST_REFUTED and len(levels) > 1:
        at = min(range(len(levels) - 1), key=lambda n: gap(levels[n], levels[n + 1]))
        if gap(levels[at], levels[at + 1]) > 1:
            break
        levels[at : at + 2] = [levels[at].joined(levels[at + 1])]
    spans = [(one.last, other.first) for one, other in pairwise(levels) if gap(one, other) > 1]
    # A slope has levels too, but the commits on either side of their borders are alike.
    return [s for s in spans if abs(across(*map(ratios.__getitem__, s)).value - 1) > margin / 200]


def _middle(span: Span, skipped: Collection[int]) -> int | None:
    """Of its longest stretch of untried commits."""
    tried = [span[0], *sorted(n for n in skipped if span[0] < n < span[1]), span[1]]
    first, last = max(pairwise(tried), key=lambda ends: ends[1] - ends[0])
    return (first + last) // 2 if last - first > 1 and len(tried) - 2 < _MOST_SKIPPED else None


def next_probes(
    commits: int, measured: Collection[int], skipped: Collection[int], changed: Iterable[Span]
) -> list[int]:
    """One in each span that changed, and towards an end of the range that did not load."""
    if not measured:
        return [] if skipped else first_probes(commits)
    spans = [(-1, min(measured)), *changed, (max(measured), commits)]
    return [n for span in spans if (n := _middle(span, skipped)) is not None]
