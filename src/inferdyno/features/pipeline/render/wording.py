"""What pipelines' results are called, and their answer in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.features.detection.render import is_hopeless, map_change_text, map_of, map_text
from inferdyno.render.cases import options_text
from inferdyno.render.leads import is_settled, lead_remark, rank_against, rate_bounds
from inferdyno.render.rankings import numbered
from inferdyno.render.wording import distinct_label, figure
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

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
    """Those of a scenario on images. A video's have tables of their own."""
    return [row for row in run.results if row.pipeline and not row.video]


def is_timed(row: Result) -> bool:
    """Whether it has a frame rate that may be shown and ranked."""
    return row.status == "ok" and row.fps is not None


def frame_rate(row: Result) -> tuple[float | None, float | None, float | None]:
    """The one to quote, with its interval. Several processes give their sum, which has none."""
    if not is_timed(row):
        return None, None, None
    summed = row.concurrency > 1 and not row.video
    return (row.throughput, None, None) if summed else (row.fps, row.fps_low, row.fps_high)


def detections_a_frame(row: Result) -> float | None:
    """In its run alone."""
    alone = row.pipeline and row.pipeline.sustained
    return row.detections / alone.frames if alone and row.detections is not None else None


def labelled(run: Run) -> Named:
    """Each scenario's name, with whatever tells its target from the others', and its result."""
    rows, found = pipeline_results(run), []
    targets = [replace(row, model="") for row in rows]
    for row, target in zip(rows, targets, strict=True):
        alike = {options_text(other) for other in rows if other.scenario == row.scenario}
        options = options_text(row) if len(alike) > 1 else ""
        found.append(
            " ".join(filter(None, (row.scenario, distinct_label(target, targets), options)))
        )
    return list(zip(numbered(found), rows, strict=True))


def frame_stages_ms(row: Result) -> dict[str, float]:
    """For one frame, whatever the batch."""
    batch = (row.pipeline and row.pipeline.scenario.batch_size) or 1
    return {stage: ms / batch for stage, ms in (row.stages_ms or {}).items()}


def fps_range(row: Result) -> str | None:
    """The 95% interval."""
    _, low, high = frame_rate(row)
    return f"{figure(low)}-{figure(high)}" if low else None


def _accuracy_answers(timed: Named, name: str) -> list[str]:
    """The mAP of the scenario that is called `name`, the highest, and the largest sure loss."""
    scored = {label: (accuracy, row) for label, row in timed if (accuracy := map_of(row))}
    sentences = []
    if name in scored and not is_hopeless(scored[name][1]):
        own, _ = scored[name]
        text = f"Its mAP is {map_text(own)} on {count(own.samples, 'image')}"
        change = f", a change of {map_change_text(own)} from the reference" if own.change else ""
        sentences.append(f"{text}{change}.")
    if scored:
        label = max(scored, key=lambda key: (round(scored[key][0].map or 0, 3), key == name))
        accuracy, row = scored[label]
        if label != name and not is_hopeless(row):
            figures = f"{map_text(accuracy)} at {figure(frame_rate(row)[0])} FPS"
            sentences.append(f"Highest mAP on these images: {label}, with {figures}.")
    worse = [label for label, (own, _) in scored.items() if (own.change_high or 0) < 0]
    label = min(worse, key=lambda key: scored[key][0].change or 0, default=name)
    if label != name:
        own, _ = scored[label]
        sentences.append(f"{label} loses mAP: {own.map:.3f}, a change of {map_change_text(own)}.")
    return sentences


def answers(run: Run) -> list[str]:
    """The scenario with the highest frame rate and what limits it, then its mAP."""
    named = labelled(run)
    timed = [(label, row) for label, row in named if is_timed(row)]
    if not timed:
        return ["No scenario gave a valid result."] if named else []
    timed = [pair for pair in timed if not is_hopeless(pair[1])] or timed
    name, best = max(timed, key=lambda pair: frame_rate(pair[1])[0] or 0)
    ranks = {
        label: rank_against(best, row, lambda row: rate_bounds(row.fps_low, row.fps_high))
        for label, row in timed
        if row is not best
    }
    fps, remark = figure(frame_rate(best)[0]), lead_remark(run, ranks)
    speed = f"{name} runs at {fps} FPS."
    if best.concurrency > 1:
        speed = f"{name} runs at {fps} FPS over {best.concurrency} streams."
        remark = " No winner: several streams run once, so they have no interval." if ranks else ""
    elif ranks and is_settled(ranks):
        speed = f"Best performing scenario: {name} ({fps} FPS)."
    stages = best.stages_ms or {}
    limit = max(stages, key=stages.__getitem__)
    part = stages[limit] / sum(stages.values())
    cause = f"{_LIMITS[limit]} is its limit, at {part:.0%} of a frame."
    return [f"{speed} {cause}{remark}", *_accuracy_answers(timed, name)]
