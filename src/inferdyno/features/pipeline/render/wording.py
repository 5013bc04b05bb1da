"""What pipelines' results are called, and their answer in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.render.cases import options_text
from inferdyno.render.leads import is_settled, lead_remark, rank_against, rate_bounds
from inferdyno.render.rankings import numbered
from inferdyno.render.wording import distinct_label, figure
from inferdyno.spec.results import Result, Run

Named = Sequence[tuple[str, Result]]
"""Results, with their labels."""
_LIMITS = {
    "read": "Reading files",
    "decode": "Decoding",
    "resize": "Resizing",
    "normalise": "Normalising",
    "transfer": "Copying tensors",
    "inference": "The model",
    "postprocess": "Post-processing",
}


def pipeline_results(run: Run) -> list[Result]:
    """Those of a scenario."""
    return [row for row in run.results if row.pipeline]


def is_timed(row: Result) -> bool:
    """Whether it has a frame rate that may be shown and ranked."""
    return row.status == "ok" and row.fps is not None


def labelled(run: Run) -> Named:
    """Each scenario's name, with whatever tells its targets apart, and its result."""
    rows, found = pipeline_results(run), []
    for row in rows:
        alike = [replace(other, model="") for other in rows if other.scenario == row.scenario]
        target = distinct_label(replace(row, model=""), alike)
        options = options_text(row) if len({options_text(r) for r in alike}) > 1 else ""
        found.append(" ".join(filter(None, (row.scenario, target, options))))
    return list(zip(numbered(found), rows, strict=True))


def frame_stages_ms(row: Result) -> dict[str, float]:
    """For one frame, whatever the batch."""
    batch = (row.pipeline and row.pipeline.scenario.batch_size) or 1
    return {stage: ms / batch for stage, ms in (row.stages_ms or {}).items()}


def fps_range(row: Result) -> str | None:
    """The 95% interval."""
    return f"{figure(row.fps_low)}-{figure(row.fps_high)}" if row.fps_low else None


def answers(run: Run) -> list[str]:
    """The scenario with the highest frame rate and what limits it, then the highest mAP."""
    named = labelled(run)
    timed = [(label, row) for label, row in named if is_timed(row)]
    if not timed:
        return ["No scenario gave a valid result."] if named else []
    name, best = max(timed, key=lambda pair: pair[1].fps or 0)
    ranks = {
        label: rank_against(best, row, lambda row: rate_bounds(row.fps_low, row.fps_high))
        for label, row in timed
        if row is not best
    }
    speed = f"{name} runs at {figure(best.fps)} FPS."
    if ranks and is_settled(ranks):
        speed = f"Best performing scenario: {name} ({figure(best.fps)} FPS)."
    stages = best.stages_ms or {}
    limit = max(stages, key=stages.__getitem__)
    part = stages[limit] / sum(stages.values())
    cause = f"{_LIMITS[limit]} is its limit, at {part:.0%} of a frame."
    sentences = [f"{speed} {cause}{lead_remark(run, ranks)}"]
    scored = [(row.accuracy.map, label, row) for label, row in timed if row.accuracy]
    if len(scored) > 1:
        score, label, row = max(scored, key=lambda entry: (entry[0] or 0, entry[2].fps or 0))
        figures = f"{label} ({score:.3f}, {figure(row.fps)} FPS)"
        sentences.append(f"Highest mAP on these images, with no interval: {figures}.")
    return sentences
