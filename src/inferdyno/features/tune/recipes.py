"""The int8 recipes that a search tries. Only calibration samples have a say in which."""

from __future__ import annotations

import math
from dataclasses import replace

from inferdyno.measuring.planner import Choice, Planner
from inferdyno.spec.accuracy import Samples
from inferdyno.spec.quantizing import MIXED, Quantized
from inferdyno.spec.search import Search
from inferdyno.spec.workload import Workload

_OPTIMISM = 1.25
"""A model does a little better on the samples that set its ranges than on others."""


def _is_safe(made: Quantized, samples: Samples | None, search: Search) -> bool:
    """Whether the scored samples are all but sure to find it within the limit.

    A detector never is: mAP on a few dozen images says too little.
    """
    drops, limit = made.drops, search.max_accuracy_drop
    if samples is None or limit is None:
        return False
    drop = drops.get("top1" if samples.labels else "same_top", drops.get("cosine", math.inf))
    chance = 2 * math.sqrt(drops.get("same_top", 0) / samples.count)
    return _OPTIMISM * drop + chance <= limit / 100


def with_recipes(
    planner: Planner, index: int, workload: Workload, choice: Choice, search: Search
) -> list[Choice]:
    """For an int8 choice: itself, the other recipes that suit the model, and a ladder if in doubt.

    With nothing to check them on, only the recipes that the user named are tried.
    """
    if planner.settings.recipe or not search.checks_accuracy:
        return planner.rungs(index, choice)
    static = next(iter(planner.files_for(index, choice)), None)
    if static is None or static.quantized is None:
        return [choice]
    recipes = [*static.other_recipes]
    if not _is_safe(static.quantized, workload.samples, search):
        for file in planner.files_for(index, replace(choice, recipe=MIXED)):
            assert file.quantized is not None
            recipes.append(file.quantized.recipe)
            if _is_safe(file.quantized, workload.samples, search):
                break
    return [choice, *(replace(choice, recipe=recipe) for recipe in recipes)]
