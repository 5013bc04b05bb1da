"""A layer-by-layer difference in words, as every report spells it."""

import math

from inferdyno.render.wording import duration, figure
from inferdyno.spec.layers import Difference, LayerGap
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_STANDS_OUT = 0.25
"""One layer explains a gap if it has this much of all the time that moved, either way."""


def sides(run: Run, difference: Difference) -> tuple[Profile, Profile]:
    """The base and the candidate."""
    return run.profiles[difference.base], run.profiles[difference.candidate]


def signed(value: float) -> str:
    """As `figure` writes it, always with a sign."""
    return f"{'-' if value < 0 else '+'}{figure(abs(value))}"


def layer_label(layer: LayerGap) -> str:
    """Such as `conv1 and 2 more`, for a group of three nodes."""
    return f"{layer.name} and {len(layer.nodes) - 1} more" if len(layer.nodes) > 1 else layer.name


def shown_layers(difference: Difference, most: int) -> list[LayerGap]:
    """The largest gaps, and then the others as one row, so that the rows add up."""
    first, rest = list(difference.layers[:most]), difference.layers[most:]
    if len(rest) < 2:
        return [*first, *rest]
    base_ms = math.fsum(layer.base_ms for layer in rest)
    candidate_ms = math.fsum(layer.candidate_ms for layer in rest)
    name, gap_ms = f"{count(len(rest), 'other layer')}", candidate_ms - base_ms
    return [*first, LayerGap(name, "layer", (), base_ms, candidate_ms, gap_ms, (), ())]


def summary(run: Run, difference: Difference) -> str:
    """The whole gap, and the layer that adds most to it."""
    base, candidate = sides(run, difference)
    gap_ms, way = difference.gap_ms, "more" if difference.gap_ms >= 0 else "less"
    verb = "are estimated to take" if base.estimated or candidate.estimated else "take"
    size = f"{duration(abs(gap_ms))} {way} than" if gap_ms else "as long as"
    text = f"The kernels of {candidate.name} {verb} {size} those of {base.name}"
    layer = next((each for each in difference.layers if each.gap_ms * gap_ms > 0), None)
    if layer is None:
        return f"{text}."
    what = "what the engines added" if layer.kind == "added" else layer.name
    times = f"from {duration(layer.base_ms)} to {duration(layer.candidate_ms)}"
    moved_ms = math.fsum(abs(each.gap_ms) for each in difference.layers)
    if abs(layer.gap_ms) >= _STANDS_OUT * moved_ms:
        text += f". The largest part is {what}, {times}."
    else:
        text += f". No one layer explains it; the largest part is {what}, {times}."
    if difference.matched_by == "order":
        text += " The models name their nodes differently, so they were lined up by order."
    return text
