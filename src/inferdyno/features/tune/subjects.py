"""What a search runs: a model with samples to score, or at each of its batch sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inferdyno.features.eval.labelled import DEFAULT_SAMPLES, boxes_in, refuse_other_inputs
from inferdyno.features.eval.scoring import scored_model
from inferdyno.measuring.inputs import ModelUnderTest, prepare_models
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.spec.errors import UsageError

_BATCHES = (1, 8)


@dataclass(frozen=True)
class Scoring:
    """The flags that say what accuracy is measured on."""

    data: str
    annotations: Path | None
    samples: int | None
    flags: Mapping[str, Any]
    """Those given of the preprocessing and `task`."""
    needs_boxes: bool


def model_to_score(planner: Planner, model: Any, scoring: Scoring) -> ModelUnderTest:
    """With calibration samples that are kept apart from the scored ones."""
    settings, count = planner.settings, scoring.samples or DEFAULT_SAMPLES
    boxes = boxes_in(scoring.data, scoring.annotations, settings)
    if boxes is None:
        if scoring.needs_boxes:
            raise UsageError(
                f"--min-map needs boxes, and {scoring.data} has none. Add --annotations."
            )
        return scored_model(planner, model, scoring.data, count, scoring.flags)
    if scoring.flags:
        raise UsageError(f"A detector's head decides how it is run. Drop --{min(scoring.flags)}.")
    refuse_other_inputs(settings)
    from inferdyno.features.pipeline.api import require_image_libraries

    require_image_libraries()
    from inferdyno.features.pipeline.detector import detector_model  # It needs them.

    return detector_model(planner, model, *boxes, count)


def _as_one(planner: Planner, model: Any, settings: Settings) -> ModelUnderTest:
    """Shapes in turn are one model under test, whose latency is the whole cycle's."""
    first = prepare_models([model], settings, planner.writer, one_each=True)[0]
    if not settings.turns:
        return first
    name = f"{first.workload.model} and {len(settings.turns) - 1} more, in turn"
    return replace(first, workload=replace(first.workload, model=name, flops=None))


def batched_models(
    planner: Planner, model: Any, sizes: Sequence[int], throughput: bool
) -> list[ModelUnderTest]:
    """A free batch is searched for throughput."""
    settings = planner.settings
    first = _as_one(planner, model, settings)
    name = first.workload.batch_name
    if first.workload.requests:
        if sizes:
            raise UsageError("A set of requests is served one at a time. Drop --batch.")
        return [first]
    if sizes and name is None:
        raise UsageError(f"{first.workload.model} has no free batch to search. Drop --batch.")
    if name is None or not (sizes or throughput):
        return [first]
    tested_models = []
    for size in dict.fromkeys(sizes or _BATCHES):
        turns = tuple((shape, {**dim, name: size}) for shape, dim in settings.turns)
        sized = replace(settings, dim={**settings.dim, name: size}, turns=turns)
        tested = _as_one(planner, model, sized)
        tested_models.append(replace(tested, workload=replace(tested.workload, batch=size)))
    return tested_models
