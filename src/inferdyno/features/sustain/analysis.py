"""Slowdowns and leaks, from a case's long use, and leaks also from its pass alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.evidence import Evidence
from inferdyno.features.sustain.trends import SLOWER, Change, keeps_growing, speed_change
from inferdyno.render.wording import duration, figure
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Result, Run
from inferdyno.spec.sustain import Endured, Moment, Sustained
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal

_TRACE_POINTS = 50
_BEHIND_IN_MOST_ROUNDS = 1.03

_Resident = Sequence[tuple[float, float]]
"""The calls made so far, and the MiB then held."""


def _leak(resident: _Resident, advice: str = "", *, out_of_room: bool = False) -> list[Notice]:
    if not resident:
        return []
    (first_calls, first_mib), (last_calls, last_mib) = resident[0], resident[-1]
    calls, growth_mib = max(1, last_calls - first_calls), last_mib - first_mib
    if not out_of_room and not keeps_growing([mib for _, mib in resident], calls):
        return []
    message = (
        f"Memory grew by {figure(growth_mib)} MiB over {calls:,.0f} calls, "
        f"{figure(1024 * growth_mib / calls)} KiB a call, and had not levelled off."
    )
    if out_of_room:
        advice = "It was stopped when it had taken half of the free memory."
    return [Notice(Code.MEMORY_GROWS, f"{message} {advice}".strip())]


def _slowing(
    change: Change, over_fresh: Sequence[float], seconds: float, own_clock: bool
) -> list[Notice]:
    """Another guest on a host slows every process unseen, so only heat may slow a fresh one."""
    if change.ratio < SLOWER:
        return []
    message = (
        f"A call went from {duration(change.first_ns / 1e6)} to "
        f"{duration(change.last_ns / 1e6)} in {figure(seconds)} s of use."
    )
    if not over_fresh:
        return [Notice(Code.SLOWS_DOWN, message)] if change.quiet else []
    low, middle = np.quantile(over_fresh, (0.25, 0.5))
    if middle >= SLOWER and low > _BEHIND_IN_MOST_ROUNDS:
        cause = f"It then took {middle:.2f} times as long as in a fresh process."
    elif change.quiet and own_clock:
        cause = "A fresh process was about as slow: the machine slowed, as it does when hot."
    else:
        return []
    return [Notice(Code.SLOWS_DOWN, f"{message} {cause}")]


def _trace(moments: NDArray[np.float64]) -> tuple[tuple[float, float, float | None], ...]:
    parts = np.array_split(moments, min(len(moments), _TRACE_POINTS))
    middles = (Moment(*np.median(part, axis=0).tolist()) for part in parts)
    return tuple(
        (m.elapsed_s, m.call_ns / 1e6, None if math.isnan(m.resident_mib) else m.resident_mib)
        for m in middles
    )


def _with_long_use(row: Result, journal: Journal, event: Endured, alone: _Resident) -> Result:
    moments = journal.array(event.array)
    if not len(moments):
        return row
    series = [Moment(*values) for values in moments.tolist()]
    resident = [(m.calls, m.resident_mib) for m in series if not math.isnan(m.resident_mib)]
    change, last = speed_change(moments), series[-1]
    over_fresh = [old_ns / fresh_ns for old_ns, fresh_ns in event.beside_fresh]
    sustained = Sustained(
        seconds=round(last.elapsed_s, 3),
        last_over_first=change.ratio if change else None,
        memory_growth_mib=round(resident[-1][1] - resident[0][1], 3) if len(resident) > 1 else None,
        calls=int(last.calls),
        last_over_fresh=float(np.median(over_fresh)) if over_fresh else None,
        trace=_trace(moments),
    )
    notices = _leak(resident, out_of_room=event.out_of_room)
    if not notices and alone and alone[-1][0] > last.calls / 2:  # It saw little more than they did.
        notices = _leak(alone)
    if change:
        own_clock = journal.manifest.machine.governor is not None
        notices += _slowing(change, over_fresh, last.elapsed_s, own_clock)
    return replace(row, sustained=sustained, warnings=(*row.warnings, *notices))


def with_long_use(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """What each sustained case showed, and any leak that a model showed in its pass alone."""
    journal = evidence.journal
    endured = {event.case: event for event in journal.events(Endured)}

    def derived(row: Result, case: int) -> Result:
        kind = journal.plan.workload_of(case).kind
        if case not in journal.inspected or kind not in ("model", "generation"):
            return row
        # Within a reply, a language model's cache grows as a leak would.
        alone = journal.inspected[case].resident if kind == "model" else ()
        if case in endured:
            return _with_long_use(row, journal, endured[case], alone)
        leak = _leak(alone, "`run --sustain 60` shows whether it goes on.")
        return replace(row, warnings=(*row.warnings, *leak)) if leak else row

    return replace(run, results=tuple(map(derived, run.results, cases)))
