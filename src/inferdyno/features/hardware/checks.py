"""The four checks, on what a worker showed of one device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inferdyno.models.graph import Array
from inferdyno.spec.codes import Code
from inferdyno.spec.hardware import Check
from inferdyno.spec.messages import Observed, OneCall
from inferdyno.spec.target import Target

_MOST_ERROR = {"fp32": 1e-4, "fp16": 2e-2}
_MOST_FETCHING = 0.5
"""Of a call. Work that a call leaves unfinished is waited for when its outputs are fetched."""
_CLOCK_SHARE, _LAUNCH_NS = 0.1, 100_000


@dataclass(frozen=True)
class Seen:
    """`outputs` are those of each of `calls`, and `call_ns` is a typical call's."""

    outputs: Sequence[Array]
    calls: Sequence[OneCall]
    call_ns: int
    observed: Observed


def check_device(seen: Seen, target: Target, expected: Array) -> tuple[Check, ...]:
    """Its outputs, what it says that it ran on, that a call waits for it, and its clock."""
    return (
        _outputs(seen.outputs, expected, _MOST_ERROR[target.precision]),
        _read_back(seen.observed, target),
        _waiting(seen.calls),
        _clock(seen.call_ns, seen.observed.device_ns),
    )


def _outputs(outputs: Sequence[Array], expected: Array, limit: float) -> Check:
    if wrong := {each.shape for each in outputs} - {expected.shape}:
        return Check("outputs", False, f"The shape is {min(wrong)}, not {expected.shape}.")
    error = np.max([np.linalg.norm(each - expected) for each in outputs]) / np.linalg.norm(expected)
    detail = f"The error against NumPy is {error:.1e}, and the limit {limit:g}."
    return Check("outputs", bool(error <= limit), detail)


def _read_back(observed: Observed, target: Target) -> Check:
    placement, work = observed.placement, Counter[tuple[str, str | None]]()
    for kernel in observed.kernels or ():
        work[kernel.device, kernel.precision or placement.precision] += kernel.macs
    ran, source = (placement.device, placement.precision), "The engine says that it ran"
    if work.total():
        ran, macs = work.most_common(1)[0]
        source = f"By its kernels, {macs / work.total():.0%} of the work ran"
    detail = f"{source} on {ran[0]} in {ran[1] or 'an unknown precision'}."
    if {placement.device, ran[0]} != {target.device} or ran[1] not in (target.precision, None):
        asked = f"It was asked for {target.device} in {target.precision}."
        return Check("read-back", False, f"{detail} {asked}")
    # With no kernels to show, an engine's word may only echo the request.
    shown = target.device in {kernel.device for kernel in observed.kernels or ()}
    doubted = any(notice.code == Code.PLACEMENT_UNVERIFIED for notice in placement.notices)
    return Check("read-back", (shown and not doubted) or None, detail)


def _waiting(calls: Sequence[OneCall]) -> Check:
    call_ns, get_ns = (min(column) for column in zip(*calls, strict=True))
    detail = f"A call takes {_ms(call_ns)}, and fetching its few outputs {_ms(get_ns)}."
    return Check("waiting", get_ns <= _MOST_FETCHING * call_ns, detail)


def _clock(call_ns: int, device_ns: int | None) -> Check:
    if device_ns is None:
        return Check("clock", None, "The engine offers no clock of the device's own.")
    agrees = abs(call_ns - device_ns) <= _CLOCK_SHARE * device_ns + _LAUNCH_NS
    detail = f"A call takes {_ms(call_ns)} by the host's clock, and {_ms(device_ns)} by its own."
    return Check("clock", agrees, detail)


def _ms(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.3g} ms"
