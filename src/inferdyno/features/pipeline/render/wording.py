"""What pipelines' results are called, and their answer in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.render.cases import options_text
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
    """The fastest scenario and what limits it, and the most accurate where that is another."""
    named = labelled(run)
    timed = [(label, row) for label, row in named if is_timed(row)]
    if not timed:
        return ["No scenario gave a valid result."] if named else []
    name, best = max(timed, key=lambda pair: pair[1].fps or 0)
    others = {
        label: row.relative.verdict
        for label, row in timed
        if row.relative and row is not best and row.group == best.group
    }
    close = [label for label, verdict in others.items() if verdict in ("tied", "fastest")]
    tied = f", too close to call with {', '.join(close)}" if close else ""
    if None in others.values():
        tied = ", though too few processes ran to be sure"
    stages = best.stages_ms or {}
    limit = max(stages, key=stages.__getitem__)
    speed = f"{name} ({figure(best.fps)} FPS)"
    sentences = [
        f"Best performing scenario: {speed}{tied}."
        if len(timed) > 1
        else f"{name} runs at {figure(best.fps)} FPS.",
        f"{_LIMITS[limit]} is its limit, at {stages[limit] / sum(stages.values()):.0%} of a frame.",
    ]
    scored = [(row.accuracy.map, label, row) for label, row in timed if row.accuracy]
    if len(scored) > 1:
        score, label, row = max(scored, key=lambda entry: (entry[0] or 0, entry[2].fps or 0))
        sentences.append(f"Most accurate: {label} (mAP {score:.3f}, {figure(row.fps)} FPS).")
    return [" ".join(sentences[:2]), *sentences[2:]]
