"""Accuracy as every table and sentence spells it."""

from collections.abc import Iterable, Sequence

from inferdyno.render.cases import grouped, target_labels, valid_time_ms
from inferdyno.render.leads import is_settled, lead_remark, rank_against
from inferdyno.render.wording import duration, target_label
from inferdyno.spec.accuracy import Accuracy, Preprocessing
from inferdyno.spec.results import Result, Run

Scored = tuple[Result, Accuracy]


def scored(results: Iterable[Result]) -> list[Scored]:
    """The classifiers' results."""
    return [(r, r.accuracy) for r in results if r.accuracy and r.accuracy.top1 is not None]


def percent(share: float | None) -> str:
    """Without the sign."""
    return "-" if share is None else f"{100 * share:.1f}"


def points(change: float | None) -> str:
    """Percentage points, signed."""
    return "-" if change is None else f"{100 * change:+.1f}"


def top1_text(accuracy: Accuracy) -> str:
    """With its interval."""
    return f"{percent(accuracy.top1)} ({percent(accuracy.top1_low)}-{percent(accuracy.top1_high)})"


def top5_text(accuracy: Accuracy) -> str:
    """With its interval."""
    return f"{percent(accuracy.top5)} ({percent(accuracy.top5_low)}-{percent(accuracy.top5_high)})"


def change_text(accuracy: Accuracy) -> str:
    """With its interval."""
    if accuracy.change is None:
        return "-"
    low, high = points(accuracy.change_low), points(accuracy.change_high)
    return f"{points(accuracy.change)} ({low} to {high})"


def preprocessing_text(steps: Preprocessing) -> str:
    """Enough to repeat it."""
    crop = steps.crop
    size = f"{crop.width}x{crop.height}"
    cut = f"resize {crop.resize}, crop {size}" if crop.resize else f"stretch to {size}"
    mean, std = (" ".join(f"{v:g}" for v in values or ()) for values in (steps.mean, steps.std))
    scaling = f"mean {mean}, std {std}" if mean else "raw pixels"
    order = ", BGR" if steps.bgr else ""
    return f"{cut}, {crop.interpolation}, {scaling}{order} (from {steps.origin})"


def _verdict(accuracy: Accuracy) -> str:
    if accuracy.change is None or accuracy.change_low is None or accuracy.change_high is None:
        return ""
    if not (accuracy.lost or accuracy.gained):
        return ", right on the same images as the reference"
    sure = "" if accuracy.change_low <= 0 <= accuracy.change_high else "a real change of "
    return f", {sure}{change_text(accuracy)} points from the reference"


def _answer(run: Run, rows: Sequence[Result]) -> str:
    valid = [pair for pair in scored(rows) if valid_time_ms(pair[0])]
    if not valid:
        return f"No engine gave a valid result for {rows[0].model}."
    best, accuracy = min(valid, key=lambda pair: valid_time_ms(pair[0]) or 0)
    timed = [row for row, _ in valid]
    named = zip(target_labels(timed), timed, strict=True)
    ranks = {label: rank_against(best, row) for label, row in named if row is not best}
    return (
        f"{best.model} {'is fastest' if ranks and is_settled(ranks) else 'runs'} on "
        f"{target_label(best)}, at {duration(valid_time_ms(best) or 0)}: "
        f"top-1 {percent(accuracy.top1)}% of {accuracy.samples:,} images "
        f"({percent(accuracy.top1_low)} to {percent(accuracy.top1_high)}){_verdict(accuracy)}."
        f"{lead_remark(run, ranks)}"
    )


def accuracy_answers(run: Run) -> list[str]:
    """For each classifier of an evaluation, the accuracy of the target with the lowest time."""
    models = (row for row in run.results if run.command == "eval" and row.kind == "model")
    return [_answer(run, rows) for rows in grouped(models, lambda row: row.group).values()]
