"""Whether a candidate keeps its accuracy, and how many samples would settle it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from inferdyno.features.eval.render.wording import figure_name
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Result
from inferdyno.spec.search import Search

_ROUNDING = 1e-9
_HOPELESS = 100
"""Times as many samples. A figure that needs more lies on its limit."""


class _Slack(NamedTuple):
    """How far a figure is within one limit, as a share, with its interval. Below 0 is outside."""

    value: float
    low: float | None
    high: float | None
    finding: str

    def samples_to_settle(self, samples: int) -> str:
        """Empty where the interval lies on one side. It narrows with the root of their number."""
        if self.low is None or self.high is None or not self.low < 0 < self.high:
            return ""
        reach = self.value - self.low if self.value > 0 else self.high - self.value
        times = (reach / (abs(self.value) or _ROUNDING)) ** 2
        if times > _HOPELESS:
            return (
                f"{samples:,} samples cannot settle it, and it is too near the limit for any set."
            )
        unit = 10 ** (len(str(round(samples * times))) - 2)
        needed = math.ceil(samples * times / unit) * unit
        return f"{samples:,} samples do not settle it; about {needed:,.0f} would."


def _slacks(accuracy: Accuracy, search: Search) -> Iterator[_Slack]:
    if search.min_map is not None and accuracy.map is not None:
        floor, ends = search.min_map, (accuracy.map_low, accuracy.map_high)
        low, high = (None if end is None else end - floor for end in ends)
        bounds = "" if low is None else f" ({ends[0]:.3f} to {ends[1]:.3f})"
        finding = f"mAP is {accuracy.map:.3f}{bounds}, and {floor:g} is needed."
        yield _Slack(accuracy.map - floor, low, high, finding)
    if search.max_accuracy_drop is not None and accuracy.change is not None:
        allowed, ends = search.max_accuracy_drop / 100, (accuracy.change_low, accuracy.change_high)
        low, high = (None if end is None else end + allowed for end in ends)
        most, least = (-100 * (end or 0) + 0 for end in ends)
        bounds = "" if low is None else f" ({least:.1f} to {most:.1f})"
        finding = (
            f"{figure_name(accuracy)} drops {-100 * accuracy.change + 0:.1f} points{bounds}, and "
            f"{search.max_accuracy_drop:g} are allowed."
        )
        yield _Slack(accuracy.change + allowed, low, high, finding)


def _on_calibration(row: Result, accuracy: Accuracy, search: Search) -> str | None:
    """A ladder's rung must qualify on the samples that built it. The scored ones only veto."""
    made = row.quantized
    if not made or not made.float_layers or accuracy.figure not in made.drops:
        return None
    allowed = min(slack.value for slack in _slacks(accuracy, search)) - (accuracy.change or 0)
    if (drop := made.drops[accuracy.figure]) <= allowed + _ROUNDING:
        return None
    return (
        f"The {made.samples} calibration samples, which choose among mixed models, foresee a drop "
        f"of {100 * drop:.1f} points, and {100 * allowed:.1f} are allowed."
    )


def is_lossy(row: Result, own_precision: str) -> bool:
    """Whether it computes more coarsely than the model was made to."""
    return row.requested.precision not in (own_precision, "fp32")


def accuracy_objection(row: Result, search: Search, own_precision: str) -> str | None:
    """The estimate decides, not its interval."""
    accuracy = row.accuracy
    slacks = list(_slacks(accuracy, search)) if accuracy else []
    if accuracy is None or not slacks:
        if search.min_map is not None:
            return "It has no mAP to hold against --min-map."
        if not is_lossy(row, own_precision):
            return None
        advice = "Check it with --data SAMPLES --max-accuracy-drop POINTS."
        return f"Nothing shows that {row.requested.precision} keeps its accuracy. {advice}"
    for slack in slacks:
        if slack.value < -_ROUNDING:
            return f"{slack.finding} {slack.samples_to_settle(accuracy.samples)}".strip()
    # Embeddings that all point one way can lose their neighbours at a cosine within any limit.
    fault = accuracy.fault if accuracy.figure == "cosine" else None
    return fault or _on_calibration(row, accuracy, search)


def accuracy_doubts(row: Result, search: Search) -> Iterator[str]:
    """For each limit that the row's interval straddles."""
    if accuracy := row.accuracy:
        for slack in _slacks(accuracy, search):
            if more := slack.samples_to_settle(accuracy.samples):
                yield f"{slack.finding} {more}"
