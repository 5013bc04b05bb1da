"""Whether a series of readings shows a leak or a slowdown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferdyno.spec.events import DISTURBED_SHARE
from inferdyno.spec.sustain import Moment

SLOWER = 1.1
"""From this ratio on, calls have slowed."""
_PARTS = 4
_STEP_MIB = 1.0
_LEAST_STEP_MIB = 0.25
_LEAK_MIB_A_CALL = 4 / 1024
_LEAST_SLICES = 2


def _steps(memory_mib: Sequence[float], parts: int) -> NDArray[np.float64]:
    return np.diff([part.min() for part in np.array_split(np.array(memory_mib), parts)])


def keeps_growing(memory_mib: Sequence[float], calls: float | None = None) -> bool:
    """Whether each quarter's lowest reading is above the last's. A cache that fills levels off.

    Over few `calls` a leak is small. It then counts if it is smooth, as a settling heap is not.
    """
    if len(memory_mib) < 2 * _PARTS:
        return False
    step_mib = _STEP_MIB
    if calls is not None and _steps(memory_mib, 2 * _PARTS).min() > _LEAK_MIB_A_CALL:
        step_mib = min(max(_LEAK_MIB_A_CALL * calls / _PARTS, _LEAST_STEP_MIB), _STEP_MIB)
    still_rising = np.ptp(memory_mib[-(len(memory_mib) // _PARTS) :]) > step_mib / _PARTS
    return bool(_steps(memory_mib, _PARTS).min() > step_mib and still_rising)


class Change(NamedTuple):
    """A call's time at the start and at the end."""

    first_ns: float
    last_ns: float
    quiet: bool
    """The kernel vouches for the slices behind both."""

    @property
    def ratio(self) -> float:
        """The last over the first."""
        return self.last_ns / self.first_ns


def _level(moments: NDArray[np.float64]) -> tuple[float, bool]:
    """From the first tenth's worth of quiet slices that lie within the first third."""
    third = Moment(*moments[: len(moments) // 3].T)
    call_ns, quiet = np.asarray(third.call_ns), np.less(third.lost_share, DISTURBED_SHARE)
    enough = bool(quiet.sum() >= _LEAST_SLICES)
    chosen = (call_ns[quiet] if enough else call_ns)[: max(_LEAST_SLICES, len(moments) // 10)]
    return float(np.quantile(chosen, 0.25)), enough  # Noise only ever adds time.


def speed_change(moments: NDArray[np.float64]) -> Change | None:
    """For rows of `Moment`. None if they are too few."""
    if len(moments) < 3 * _LEAST_SLICES:
        return None
    (first_ns, early), (last_ns, late) = _level(moments), _level(moments[::-1])
    return Change(first_ns, last_ns, early and late)


def ends_slower(moments: NDArray[np.float64]) -> bool:
    """Whatever the cause."""
    change = speed_change(moments)
    return change is not None and change.ratio >= SLOWER
