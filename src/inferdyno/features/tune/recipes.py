"""The int8 recipes that a search tries. Only calibration samples have a say in which."""

from __future__ import annotations

import math
from dataclasses import replace

from inferdyno.measuring.planner import Choice, Planner
from inferdyno.spec.quantizing import MIXED, Quantized
from inferdyno.spec.search import Search

_OPTIMISM = 1.25
"""A model does a little better on the samples that set its ranges than on others."""


def _is_safe(made: Quantized | None, search: Search, scored: int) -> bool:
    """Whether that many other samples are all but sure to find it within the limit."""
    drop = made and made.drops.get("top1", made.drops.get("cosine"))
    if made is None or drop is None or search.max_accuracy_drop is None:
        return False
    if not search.has_labels:
        drop = made.drops.get("same_top", drop)
    chance = 2 * math.sqrt(made.drops.get("same_top", 0) / scored)
    return _OPTIMISM * drop + chance <= search.max_accuracy_drop / 100


def with_recipes(
    planner: Planner, workload: int, choice: Choice, search: Search, scored: int
) -> list[Choice]:
    """For an int8 choice: itself, the other recipes that suit the model, and a ladder if in doubt.

    `scored` is the number of samples that will check them. With none, only named recipes are tried.
    """
    if planner.settings.recipe or not scored:
        return planner.rungs(workload, choice)
    static = next(iter(planner.files_for(workload, choice)), None)
    if static is None or static.quantized is None:
        return [choice]
    recipes = [*static.other_recipes]
    if not _is_safe(static.quantized, search, scored):
        for file in planner.files_for(workload, replace(choice, recipe=MIXED)):
            assert file.quantized is not None
            recipes.append(file.quantized.recipe)
            if _is_safe(file.quantized, search, scored):
                break
    return [choice, *(replace(choice, recipe=recipe) for recipe in recipes)]
