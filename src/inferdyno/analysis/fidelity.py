"""How far a language model's next-token distributions are from its reference's."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from inferdyno.analysis.intervals import MIN_PROCESSES, deviation, log_half_width
from inferdyno.spec.events import OutputCheck
from inferdyno.spec.generation import FLOATS

MISMATCH_KL = {"fp32": 0.02, "fp16": 0.05, "bf16": 0.1, "int8": 0.25}
_BELOW_8_BITS = 2.0
"""Each is past what rounding and approximate kernels cost a tiny model. `--max-kl` judges less."""
_REPEAT_KL = 0.001
_ONE_SIDED_95 = 0.1


def mismatch_kl(*precisions: str) -> float:
    """By the coarsest of them."""
    return max(MISMATCH_KL.get(precision, _BELOW_8_BITS) for precision in precisions)


def _array(path: Path, name: str) -> NDArray[Any]:
    with np.load(path) as archive:
        values: NDArray[Any] = archive[name]
    return values


def divergence(right: NDArray[Any], own: NDArray[Any]) -> tuple[float, float]:
    """The mean KL in nats over rows of logits, and the share with the same top token.

    Converters pad vocabularies, so only the tokens that both have count. A masked token is one
    of very low probability.
    """
    width = min(right.shape[1], own.shape[1])
    theirs, ours = (
        log_softmax(np.maximum(logits[:, :width], -1e9).astype(np.float64), axis=1)
        for logits in (right, own)
    )
    kl = float((np.exp(theirs) * (theirs - ours)).sum(axis=1).mean())
    return max(kl, 0), float((theirs.argmax(axis=1) == ours.argmax(axis=1)).mean())


def _is_dead(logits: NDArray[Any]) -> bool:
    tops = logits.max(axis=1)
    return not np.isfinite(tops).all() or bool((tops == logits.min(axis=1)).any())


def check_alone(outputs: Sequence[Path], first: Path) -> OutputCheck | None:
    """What is wrong without any reference. `first` holds a fresh process's first logits."""
    repeats = [_array(path, "0") for path in (first, *outputs[:2])]
    if any(map(_is_dead, [*repeats, *(_array(path, "logits") for path in outputs[2:])])):
        return OutputCheck(False, None, "Its logits are NaN, infinite or all equal.")
    drift = max(divergence(repeats[0], again)[0] for again in repeats[1:])
    if drift <= _REPEAT_KL:
        return None
    reason = (
        f"The same prompt gave other logits later (KL {drift:.2g}), as when the cache is not reset."
    )
    return OutputCheck(False, None, reason)


def check_against(outputs: Sequence[Path], theirs: Sequence[Path], limit: float) -> OutputCheck:
    """Both were fed the same tokens, prompt by prompt."""
    pairs = list(zip(theirs[2:], outputs[2:], strict=False))
    if not pairs or any(
        _array(a, "tokens").tolist() != _array(b, "tokens").tolist() for a, b in pairs
    ):
        return OutputCheck(None, None, "The two were not fed the same tokens, so they have no KL.")
    found = (divergence(*(_array(path, "logits") for path in pair)) for pair in pairs)
    kls, tops = zip(*found, strict=True)
    kl, high = statistics.fmean(kls), None
    if len(kls) >= MIN_PROCESSES:  # The tokens of one reply share their luck.
        high = kl + log_half_width(deviation(kls), len(kls), _ONE_SIDED_95)
    reason = (
        f"Its KL from the reference is {kl:.2g}, over the {limit:g} that rounding could explain. "
        "If it is another model of the same shape, add `--reference none`."
    )
    passed = kl <= limit
    return OutputCheck(
        passed, kl, None if passed else reason, same_top=statistics.fmean(tops), error_high=high
    )


def check_own(precision: str) -> OutputCheck:
    """For a reference. One that is quantized is not known to be faithful to anything."""
    if precision in FLOATS:
        return OutputCheck(True, 0.0, same_top=1.0)
    reason = "Its fidelity was not measured. Name the float model with --reference."
    return OutputCheck(None, None, reason)
