"""Accuracy as every table and sentence spells it."""

from collections.abc import Iterable

from inferdyno.render.cases import grouped, valid_time_ms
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


def accuracy_answers(run: Run) -> list[str]:
    """For each model, the accuracy of its fastest valid target."""
    valid = [pair for pair in scored(run.results) if valid_time_ms(pair[0])]
    sentences = []
    for pairs in grouped(valid, lambda pair: pair[0].group).values():
        row, accuracy = min(
            pairs, key=lambda pair: pair[0].relative.ratio if pair[0].relative else 0
        )
        sentences.append(
            f"{row.model} {'is fastest' if len(pairs) > 1 else 'runs'} on {target_label(row)}, "
            f"at {duration(valid_time_ms(row) or 0)}: "
            f"top-1 {percent(accuracy.top1)}% of {accuracy.samples:,} images "
            f"({percent(accuracy.top1_low)} to {percent(accuracy.top1_high)}){_verdict(accuracy)}."
        )
    return sentences
