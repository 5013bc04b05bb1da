"""Accuracy as every table and sentence spells it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from inferdyno.render.cases import grouped, target_labels, valid_time_ms
from inferdyno.render.leads import is_settled, lead_remark, rank_against
from inferdyno.render.wording import duration, listed, target_label
from inferdyno.spec.accuracy import Accuracy, Figure, Preprocessing
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

Scored = tuple[Result, Accuracy]
RANDOM_WEIGHTS = "random weights"
_NAMES = {"top1": "Top-1", "map": "mAP", "same_top": "Top-class agreement", "cosine": "Cosine"}


def scored(results: Iterable[Result]) -> list[Scored]:
    """The results of classifiers and of embedding models."""
    return [(r, r.accuracy) for r in results if r.accuracy and r.accuracy.map is None]


def percent(share: float | None) -> str:
    """Without the sign."""
    return "-" if share is None else f"{100 * share:.1f}"


def points(change: float | None, places: int = 1) -> str:
    """Percentage points, signed."""
    return "-" if change is None else f"{round(100 * change, places) + 0:+.{places}f}"


def decimals(value: float | None) -> str:
    """A cosine or a divergence."""
    return "-" if value is None else f"{value:.4f}"


def figure_name(accuracy: Accuracy) -> str:
    """That of the figure that decides."""
    return _NAMES[accuracy.figure]


def figure_value(accuracy: Accuracy) -> float | None:
    """That of the figure that decides."""
    value: float | None = getattr(accuracy, accuracy.figure)
    return value


def figure_bounds(accuracy: Accuracy) -> tuple[float, float] | None:
    """Its 95% interval. The reference's agreement with itself has none."""
    if accuracy.figure in ("top1", "map"):
        low, high = (getattr(accuracy, f"{accuracy.figure}_{end}") for end in ("low", "high"))
        return None if low is None or high is None else (low, high)
    low, high = accuracy.change_low, accuracy.change_high
    return None if low is None or high is None else (1 + low, 1 + high)


def spelling(figure: Figure) -> Callable[[float | None], str]:
    """Shares of samples are in percent, and the others from 0 to 1."""
    if figure == "map":
        return lambda value: "-" if value is None else f"{value:.3f}"
    return decimals if figure == "cosine" else percent


def figure_text(accuracy: Accuracy) -> str:
    """The figure that decides with its interval, for a table's cell."""
    spell, bounds = spelling(accuracy.figure), figure_bounds(accuracy)
    between = " to " if bounds and bounds[0] < 0 else "-"
    interval = f" ({between.join(map(spell, bounds))})" if bounds else ""
    return spell(figure_value(accuracy)) + interval


def top5_text(accuracy: Accuracy) -> str:
    """With its interval."""
    return f"{percent(accuracy.top5)} ({percent(accuracy.top5_low)}-{percent(accuracy.top5_high)})"


def change_text(accuracy: Accuracy) -> str:
    """In points, with its interval. A point of cosine is 0.01."""
    if accuracy.change is None:
        return "-"
    change, low, high = (
        points(value, 2 if accuracy.figure == "cosine" else 1)
        for value in (accuracy.change, accuracy.change_low, accuracy.change_high)
    )
    return f"{change} ({low} to {high})"


class Measure(NamedTuple):
    """A column of the tables."""

    title: str
    figure: Figure
    """That of the rows which have it."""
    text: Callable[[Accuracy], str]
    heading: str
    """The title in a terminal."""
    brief: Callable[[Accuracy], str] | None = None
    """In place of `text`, in a terminal."""

    def cell(self, accuracy: Accuracy | None, *, briefly: bool = False) -> str:
        """A dash for a row that lacks it."""
        if accuracy is None or accuracy.figure != self.figure:
            return "-"
        return (self.brief if briefly and self.brief else self.text)(accuracy)


_A_POINT = 0.01
_TOP_5 = Measure("Top-5 %", "top1", top5_text, "top-5\n%", lambda a: percent(a.top5))
_MEASURES = (
    Measure("Top-1 %", "top1", figure_text, "top-1 %\n(95% interval)"),
    _TOP_5,
    Measure("Change, points", "top1", change_text, "change,\npoints"),
    Measure("Same top class %", "same_top", figure_text, "same top class %\n(95% interval)"),
    Measure("KL, nats", "same_top", lambda a: decimals(a.kl), "KL,\nnats"),
    Measure("Cosine", "cosine", figure_text, "cosine\n(95% interval)"),
    Measure("Same neighbour %", "cosine", lambda a: percent(a.same_neighbour), "same\nneighbour %"),
)


def measures(results: Iterable[Result]) -> list[Measure]:
    """The columns that these results call for."""
    scores = [accuracy for _, accuracy in scored(results)]
    figures = {accuracy.figure for accuracy in scores}
    has_five = any(accuracy.top5 is not None for accuracy in scores)
    return [m for m in _MEASURES if m.figure in figures and (has_five or m is not _TOP_5)]


def model_title(result: Result) -> str:
    """Its name, which says so if its weights are random."""
    is_random = result.accuracy and result.accuracy.random_weights
    return f"{result.model} ({RANDOM_WEIGHTS})" if is_random else result.model


def samples_text(accuracy: Accuracy) -> str:
    """Such as `200 texts`."""
    return count(accuracy.samples, accuracy.noun)


def sizes_text(pairs: Iterable[Scored]) -> str:
    """Each number of samples that a result was scored on."""
    ordered = sorted((accuracy for _, accuracy in pairs), key=lambda accuracy: accuracy.samples)
    return listed(list(dict.fromkeys(map(samples_text, ordered))))


def pairings(results: Iterable[Result]) -> list[str]:
    """A sentence for each of the user's files that is scored against another."""
    sentences = (
        f"{result.model} in {result.requested.precision} is scored against {accuracy.paired_with}."
        for result, accuracy in scored(results)
        if accuracy.paired_with
    )
    return list(dict.fromkeys(sentences))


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
    reference = accuracy.paired_with or "the reference"
    if not accuracy.top1 and not accuracy.lost:
        return f", as for {reference}"
    if not (accuracy.lost or accuracy.gained):
        return f", right on the same {accuracy.noun}s as {reference}"
    sure = "" if accuracy.change_low <= 0 <= accuracy.change_high else "a real change of "
    return f", {sure}{change_text(accuracy)} points from {reference}"


def _score_text(accuracy: Accuracy) -> str:
    spell, samples = spelling(accuracy.figure), samples_text(accuracy)
    value, interval = spell(figure_value(accuracy)), figure_bounds(accuracy)
    if interval is None:
        return "it is the reference"
    bounds, reference = " to ".join(map(spell, interval)), accuracy.paired_with or "the reference"
    if accuracy.figure == "top1":
        return f"top-1 {value}% of {samples} ({bounds}){_verdict(accuracy)}"
    if accuracy.figure == "same_top":
        kl = "" if accuracy.kl is None else f", with a KL of {decimals(accuracy.kl)}"
        return f"the top class of {reference} on {value}% of {samples} ({bounds}){kl}"
    same = accuracy.same_neighbour
    kept = "" if same is None else f", and {percent(same)}% keep their nearest neighbour"
    return f"a cosine of {value} with {reference} over {samples} ({bounds}){kept}"


def _answer(run: Run, rows: Sequence[Result]) -> str:
    valid = [pair for pair in scored(rows) if valid_time_ms(pair[0])]
    if not valid:
        return f"No engine gave a valid result for {rows[0].model}."
    best, accuracy = min(valid, key=lambda pair: valid_time_ms(pair[0]) or 0)
    timed = [row for row, _ in valid]
    named = zip(target_labels(timed), timed, strict=True)
    ranks = {label: rank_against(best, row) for label, row in named if row is not best}
    return (
        f"{model_title(best)} {'is fastest' if ranks and is_settled(ranks) else 'runs'} on "
        f"{target_label(best)}, at {duration(valid_time_ms(best) or 0)}: "
        f"{_score_text(accuracy)}.{lead_remark(run, ranks)}{_remedy(best, accuracy)}"
    )


def _remedy(best: Result, accuracy: Accuracy) -> str:
    surely_worse = best.quantized and (accuracy.change_high or 0) < -_A_POINT
    return " `inferdyno tune` tries other recipes for int8." if surely_worse else ""


def faults(rows: Sequence[Result]) -> Iterator[str]:
    """What the scores of one model show to be broken."""
    pairs = scored(rows)
    labels = target_labels([result for result, _ in pairs])
    by_fault = grouped(zip(labels, pairs, strict=True), lambda entry: entry[1][1].fault)
    for fault, entries in by_fault.items():
        where = "" if len(entries) == len(pairs) else f" on {listed([e[0] for e in entries])}"
        if fault:
            yield f"Something is wrong with {rows[0].model}{where}. {fault}"


def accuracy_answers(run: Run) -> list[str]:
    """For each model of an evaluation, the score of its fastest target, and any faults.

    A search gets only a fault that all its candidates share.
    """
    pairs = scored(run.results)
    if run.command != "eval":
        is_shared = pairs and all(accuracy.fault for _, accuracy in pairs)
        return list(faults([pairs[0][0]])) if is_shared else []
    models = grouped((row for row in run.results if row.kind == "model"), lambda row: row.group)
    answers = [line for rows in models.values() for line in (_answer(run, rows), *faults(rows))]
    if pairs and all(a.top1 is None and figure_bounds(a) is None for _, a in pairs):
        answers.append(
            "There are no labels, and only the reference ran, so nothing was compared. Add a "
            "--precision or an --engine."
        )
    return answers
