"""How far a language model's next-token distributions are from its reference's."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from inferdyno.analysis.intervals import MIN_PROCESSES, deviation, log_half_width
from inferdyno.spec.events import OutputCheck
from inferdyno.spec.generation import FLOATS, TRANSFORMERS
from inferdyno.spec.plan import Plan
from inferdyno.store.journal import Journal

MISMATCH_KL = {"fp32": 0.02, "fp16": 0.05, "bf16": 0.1, "int8": 0.25}
_BELOW_8_BITS = 2.0
"""Each is past what rounding and approximate kernels cost a tiny model. `--max-kl` judges less."""
_REPEAT_KL = 0.001
_ONE_SIDED_95 = 0.1


def _mismatch_kl(*precisions: str) -> float:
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


def _check_alone(outputs: Sequence[Path], first: Path) -> OutputCheck | None:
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


def _check_against(outputs: Sequence[Path], theirs: Sequence[Path], limit: float) -> OutputCheck:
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
    reason = f"Its KL from the reference is {kl:.2g}, over the {limit:g} that rounding explains."
    passed = kl <= limit
    return OutputCheck(
        passed, kl, None if passed else reason, same_top=statistics.fmean(tops), error_high=high
    )


def _check_own(plan: Plan, case: int) -> OutputCheck:
    """A reference counts as right if it is as published, or a float file that others follow."""
    file = plan.cases[case].artifact
    followed = any(other.reference == case for n, other in enumerate(plan.cases) if n != case)
    if file and file.precision in FLOATS and (followed or file.format == TRANSFORMERS):
        return OutputCheck(True, 0.0, same_top=1.0)
    reason = "Its fidelity was not measured: no model that it was made from was given."
    return OutputCheck(None, None, reason)


def check_logits(
    journal: Journal,
    case: int,
    outputs: Sequence[Path],
    other: int | None,
    theirs: Sequence[Path] | None,
) -> OutputCheck:
    """A case's against those of the case `other`, which a server lacks."""
    plan = journal.plan
    if other is None:
        return OutputCheck(None, None, "A server gives no logits, so only lengths were checked.")
    if fault := _check_alone(outputs, (theirs if theirs and other == case else outputs)[0]):
        return fault
    if other == case:
        return _check_own(plan, case)
    failure, seen = journal.failures.get(other), journal.inspected.get(other)
    if theirs is None or failure or (seen and seen.check.passed is False):
        cause = failure.reason if failure else seen and seen.check.reason
        why = f"Its fidelity was not measured: the reference failed. {cause or ''}"
        return OutputCheck(None, None, why.strip())
    files = (plan.cases[index].artifact for index in (case, other))
    usual = _mismatch_kl(*(file.precision for file in files if file))
    tolerance = plan.method.tolerance
    check = _check_against(outputs, theirs, usual if tolerance is None else tolerance)
    own, right = (
        g and g.rope_base for g in (plan.workload_of(i).generation for i in (case, other))
    )
    if own and right and own != right and tolerance is None:  # Short prompts would hide it.
        reason = f"Its RoPE base is {own:,.0f}, and that of the reference is {right:,.0f}."
        check = replace(check, passed=False, reason=reason)
    if check.passed is False and plan.goal.max_kl is not None:
        advice = "If it is another model of the same shape, add `--reference none`."
        check = replace(check, reason=f"{check.reason} {advice}")
    return check
