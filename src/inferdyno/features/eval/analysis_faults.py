"""When a figure shows that something is broken, and what that most likely is."""

from __future__ import annotations

import numpy as np

from inferdyno.features.eval.analysis_figures import is_right, wilson
from inferdyno.spec.accuracy import Accuracy, SampleTable

_SURELY_LOST = 0.1
_MOST_BY_CHANCE = 0.6
"""However common one class is, keeping 80% of the reference's predictions is no collapse."""
_LEAST_COSINE = 0.8
_LEAST_NEIGHBOURS = 0.25
_MISSED_BY_A_CONSTANT = 10


def _is_constant(table: SampleTable) -> bool:
    """One answer for all looks like skill where one class is common."""
    missed = int((~is_right(table)).sum())
    return len(np.unique(table.top[:, 0])) == 1 and missed >= _MISSED_BY_A_CONSTANT


def is_near_chance(table: SampleTable, classes: int) -> bool:
    """Whether guessing could have done as well."""
    right, total, chance = int(is_right(table).sum()), len(table.files), 1 / classes
    near = right / total < 1.5 * chance + 0.03 and wilson(right, total)[0] < chance + 0.03
    return near or _is_constant(table)


def rules_out_skill(table: SampleTable, classes: int) -> bool:
    """Whether there are samples enough to tell it from a model half way from chance to perfect."""
    high = wilson(int(is_right(table).sum()), len(table.files))[1]
    return high < (1 + 1 / classes) / 2 or _is_constant(table)


def likely_cause(
    accuracy: Accuracy, table: SampleTable, reference: SampleTable | None, classes: int
) -> str:
    """Of a top-1 near chance."""
    guesses = table.top[:, 0]
    if accuracy.random_weights:
        return "The weights are random."
    if reference is not None and not is_near_chance(reference, classes):
        return "The reference does well, so the conversion or the precision is at fault."
    if (guesses < 0).mean() > 0.5:
        return "The outputs hold NaN."
    if classes == 2 and (accuracy.top1_high or 1) < 0.5 and len(np.unique(guesses)) > 1:
        return "The predictions are the opposite of the labels, so the two classes are swapped."
    if classes > 3 and max((guesses == table.labels + step).mean() for step in (-1, 1)) > 0.3:
        return "The predictions are the labels shifted by one: look for a background class."
    if len(np.unique(guesses)) <= max(1, len(np.unique(table.labels)) // 4):
        inputs = {
            "image": "the pixels are probably scaled wrongly (see --mean and --std)",
            "text": "the tokenizer is probably another model's",
            "request": "they are probably not prepared as the model's were",
        }
        return (
            f"Most {accuracy.noun}s get the same few classes, so {inputs[accuracy.noun]}, or the "
            "weights are random."
        )
    return (
        "The predictions vary, so the classes are in another order, the model was trained for "
        "other labels, or the weights are random."
    )


def _embedding_collapse(accuracy: Accuracy) -> str | None:
    if accuracy.cosine is not None and accuracy.cosine < _LEAST_COSINE:
        return f"The embeddings' cosine with the reference's is only {accuracy.cosine:.2f}."
    same, total = accuracy.same_neighbour, accuracy.samples
    # Some models' embeddings all point one way, so that even a constant has a high cosine.
    if same is not None and wilson(round(same * total), total)[1] < _LEAST_NEIGHBOURS:
        return f"Only {same:.0%} of the embeddings keep their nearest neighbour."
    return None


def collapse(accuracy: Accuracy, reference: SampleTable, classes: int) -> str | None:
    """In words, where a case keeps under half of what the reference has over guessing."""
    if accuracy.figure == "cosine":
        return _embedding_collapse(accuracy)
    change = accuracy.change
    if change is None or (accuracy.change_high or 0) > -_SURELY_LOST:
        return None
    if accuracy.top1 is not None:
        theirs = accuracy.top1 - change
        fell = -change > (theirs - 1 / classes) / 2
        return f"Top-1 falls from {theirs:.1%} to {accuracy.top1:.1%}." if fell else None
    commonest = np.unique(reference.top[:, 0], return_counts=True)[1].max() / accuracy.samples
    fell = -change > (1 - min(commonest, _MOST_BY_CHANCE)) / 2
    return f"Only {accuracy.same_top:.0%} of its predictions are the reference's." if fell else None
