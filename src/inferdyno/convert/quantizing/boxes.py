"""How far a detector's outputs are from the float model's, in what they do to its detections."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from inferdyno.spec.pipeline import DETECTORS
from inferdyno.spec.quantizing import Task
from inferdyno.stages.heads import MOST_DETECTIONS, Head
from inferdyno.stages.precision import (
    SCORING_THRESHOLDS,
    match,
    overlaps,
    precisions_on,
    with_categories,
)
from inferdyno.stages.recipes import recognise
from inferdyno.stages.tensors import Fit

Outputs = Sequence[Sequence[Any]]
"""A model's, for each sample."""
_FAINTEST = 0.02
_LOST_AT = 0.5
"""The overlap at which a box counts as another one, as it does for mAP."""
_OTHER_CLASS = 0.25
_UNSCALED = Fit(0, 0, 1 << 20, 1 << 20, (1 << 20, 1 << 20))


class _Seen(NamedTuple):
    """The reference's candidates in one image: all that score above `floor`."""

    rows: Any
    floor: float


def _weights(rows: Any, floor: float) -> Any:
    """Faint detections count, as they do for mAP, and none jumps on crossing the floor."""
    return (np.sqrt(rows[:, 4].astype(np.float64)) - floor**0.5).clip(min=0)


def _distance(seen: _Seen, rows: Any) -> float:
    """From each candidate to the nearest on the other side. It is a square, so errors add up."""
    theirs, ours = _weights(seen.rows, seen.floor), _weights(rows, seen.floor)
    apart = ((1 - overlaps(seen.rows, rows)) / (1 - _LOST_AT)) ** 2
    apart[(seen.rows[:, None, :4] == rows[None, :, :4]).all(axis=2)] = 0  # Even with no area.
    apart += _OTHER_CLASS * (seen.rows[:, 5:] != rows[:, 5])
    costs = (theirs[:, None] - ours) ** 2 + 2 * theirs[:, None] * ours * apart
    missed = np.minimum(theirs**2, costs.min(axis=1, initial=np.inf))
    invented = np.minimum(ours**2, costs.min(axis=0, initial=np.inf))
    return float(missed.sum() + invented.sum())


class BoxJudge:
    """`reference` holds the float model's outputs on each calibration sample, in order."""

    def __init__(self, task: Task, reference: Outputs) -> None:
        told = task.boxes
        size, self._batch = tuple(told["size"]), told["batch"]
        shapes = [output.shape for output in reference[0]]
        name = told["head"] or recognise(told["inputs"], told["outputs"], shapes, size, self._batch)
        if name not in DETECTORS:
            raise ValueError("The outputs are not those of a known detector.")
        self._head = Head(name, told["outputs"], size, told["classes"])
        # Lists, by image: left, top, width and height in the tensor, then its own width and height.
        fits = [Fit._make([*fit[:4], tuple(fit[4:])]) for fit in told.get("fits", ())]
        self._fits = fits or [_UNSCALED] * (len(reference) * self._batch)
        self._seen = [
            _Seen(rows, float(rows[-1, 4]) if len(rows) == MOST_DETECTIONS else _FAINTEST)
            for rows in self._candidates(reference)
        ]
        self._truth = [np.array(rows, np.float64).reshape(-1, 6) for rows in told.get("truth", ())]
        self._categories = dict(told.get("categories", ()))
        self._reference_map = self._map(reference)

    def _detections(self, outputs: Outputs, confidence: float, overlap: float) -> list[Any]:
        return [
            self._head.detect(outputs[n // self._batch], n % self._batch, fit, confidence, overlap)
            for n, fit in enumerate(self._fits[: len(outputs) * self._batch])
        ]

    def _candidates(self, outputs: Outputs) -> list[Any]:
        """None is suppressed, since the least change can decide which of two would be."""
        return self._detections(outputs, _FAINTEST, 1.0)

    def _map(self, outputs: Outputs) -> float | None:
        if not self._truth or not self._categories:
            return None
        found = self._detections(outputs, *SCORING_THRESHOLDS)
        found = [with_categories(rows, self._categories) for rows in found]
        precisions = precisions_on(match(found, self._truth[: len(found)]), len(found))
        return float(precisions.mean()) if precisions.size else None

    def harm(self, outputs: Outputs) -> float:
        """On the first samples. It is 0 for the reference's outputs, and about 1 for unrelated."""
        pairs = list(zip(self._seen, self._candidates(outputs)))
        whole = sum(float((_weights(*seen) ** 2).sum()) for seen, _ in pairs)
        return sum(_distance(*pair) for pair in pairs) / max(2 * whole, _FAINTEST)

    def drops(self, outputs: Outputs) -> dict[str, float]:
        """The reference's mAP less these outputs', on all samples, if they have labels."""
        own, theirs = self._map(outputs), self._reference_map
        return {} if own is None or theirs is None else {"map": theirs - own}
