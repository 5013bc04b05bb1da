"""A ladder of static models, each with more of the most harmful layers returned to float."""

from __future__ import annotations

import math

import numpy as np

from inferdyno.convert.quantizing.static import Layer, Static
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import MIXED, Quantized, file_of

_SAMPLES = 8
_TRIAL_BYTES = 6e9
"""Each trial copies and loads the model, so a large one has its layers tried several at a time."""
_FEWEST_TRIALS, _MOST_TRIALS = 24, 200
_HARM_LEFT = (1 / 2, 1 / 4, 1 / 10, 1 / 30, 1 / 100)


def _harms(static: Static) -> list[tuple[float, list[Layer]]]:
    """Of each layer when it alone is int8, the worst first."""
    source, layers = static.source, static.layers
    affordable = int(_TRIAL_BYTES / max(1, sum(source.weight_bytes.values())))
    size = math.ceil(len(layers) / min(max(affordable, _FEWEST_TRIALS), _MOST_TRIALS))
    harms = []
    for start in range(0, len(layers), size):
        trial = static.write(layers[start : start + size], source.job.scratch / "trial.onnx")
        harms.append((source.harm(trial, _SAMPLES), layers[start : start + size]))
    return sorted(harms, key=lambda entry: -entry[0])


def write_ladder(static: Static) -> list[Quantized]:
    """Into the job's folder, the one with the fewest float layers first."""
    source, harms = static.source, _harms(static)
    done = np.cumsum([harm for harm, _ in harms])
    counts = {int(np.searchsorted(done, (1 - left) * done[-1])) + 1 for left in _HARM_LEFT}
    ladder = []
    for count in sorted(counts):
        floats = [layer for _, layers in harms[:count] for layer in layers]
        kept = [layer for layer in static.layers if layer not in floats]
        if any(map(static.has_weights, kept)):
            recipe, names = f"{MIXED}-{len(floats)}", tuple(layer[0] for layer in floats)
            path = static.write(kept, source.job.folder / file_of(recipe))
            narrow = tuple(name for name in static.narrow if name not in names)
            ladder.append(source.judged(path, recipe, float_layers=names, narrow_layers=narrow))
    if not ladder:
        raise UnsupportedError("with its most harmful layer in float, nothing is left in int8")
    return ladder
