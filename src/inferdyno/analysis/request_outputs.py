"""Whether two cases' outputs agree on the requests of a set that both were checked on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.outputs import OTHER_SHAPE, TOO_FAR, Standard, check_outputs, worst
from inferdyno.spec.events import OutputCheck

Arrays = Mapping[str, NDArray[Any]]
_TIES_SHARE = 0.1
_ONE_REQUEST = 3
"""One request may be off by this many limits, against its own size or the usual one."""


def _pooled(requests: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([one[name].ravel() for one in requests]) for name in requests[0]}


def _size(values: NDArray[Any]) -> float:
    numeric = values.dtype.kind != "U" and values.size
    return float(np.sqrt(np.mean(np.abs(values[np.isfinite(values)]) ** 2.0))) if numeric else 0.0


def _is_far(ours: Arrays, theirs: Arrays, scales: Mapping[str, float], limit: float) -> bool:
    return any(
        _size(1.0 * ours[name].ravel() - theirs[name].ravel())
        > limit * max(scale, _size(theirs[name]))
        for name, scale in scales.items()
        if scale
    )


def _is_distance(check: OutputCheck) -> bool:
    """Rather than a wrong shape, NaN, zeros or a shuffle."""
    return TOO_FAR in (check.reason or "")


def _is_near_tie(check: OutputCheck) -> bool:
    """One more detection, or one fewer, changes a shape."""
    return _is_distance(check) or OTHER_SHAPE in (check.reason or "")


def check_requests(calls: Sequence[tuple[str, Arrays, Arrays]], standard: Standard) -> OutputCheck:
    """Each call has its request's label, our outputs and theirs. `worst` is a place among them.

    In fp32 each must agree. In a coarser precision, all of them together must. Rounding is large
    beside outputs that happen to be near zero, as a classifier's are when it is in doubt. A request
    that decides nothing, such as an image with no object, yields to the others.
    """
    labels, ours, theirs = zip(*calls, strict=True)
    checks = [check_outputs(a, b, standard) for a, b in zip(ours, theirs, strict=True)]
    failed = {place: check for place, check in enumerate(checks) if check.passed is False}
    coarse = standard.lossy and not standard.selects
    if coarse and all(map(_is_distance, failed.values())):
        scales = {name: _size(values) for name, values in _pooled(theirs).items()}
        limit = _ONE_REQUEST * standard.limit
        failed = {n: c for n, c in failed.items() if _is_far(ours[n], theirs[n], scales, limit)}
    if coarse and not failed:
        together = check_outputs(_pooled(ours), _pooled(theirs), standard)
        reason = together.reason and f"Over {len(set(labels))} requests: {together.reason}"
        return replace(together, reason=reason)
    if not failed:
        return worst([check for check in checks if check.passed] or checks)
    gravest = worst(list(failed.values()))
    at = next(place for place, check in failed.items() if check is gravest)
    label = labels[at]
    wrong, tried = len({labels[place] for place in failed}), len(set(labels))
    if (
        standard.selects
        and wrong <= _TIES_SHARE * tried
        and all(map(_is_near_tie, failed.values()))
    ):
        reason = (
            f"The outputs are a selection, which near ties can change. It differs on {wrong} of "
            f"{tried} requests, most on {label}, and agrees on the others."
        )
        return OutputCheck(None, gravest.error, reason)
    where = f"{wrong} of {tried} requests went wrong, the worst {label}."
    return replace(gravest, reason=f"{where} {gravest.reason}", worst=at)
