"""From a process's start to its first answer, in the processes that started alone."""

from __future__ import annotations

import numpy as np

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import estimate
from inferdyno.spec.events import ProcessTimes

_ALPHA = 0.05
"""It never decides when a ranking stops, so a plain interval holds."""
_PARTS = ("import", "load", "first_call")


def cold_parts_ms(evidence: Evidence, times: ProcessTimes) -> tuple[float, ...] | None:
    """Import, load and first call; None unless this process started alone."""
    if times.import_ns is None:
        return None
    first_call_ns = max(1, int(evidence.journal.array(times.array)[0]))
    return tuple(ns / 1e6 for ns in (times.import_ns, times.load_ns, first_call_ns))


def cold_start(evidence: Evidence, group: int, case: int) -> dict[str, float | None] | None:
    """As `Result.cold_start_ms`. The parts add up to the whole."""
    found = (cold_parts_ms(evidence, times) for times in evidence.processes(group, case))
    parts = np.array(list(filter(None, found)))
    if not len(parts):
        return None
    totals = parts.sum(axis=1, keepdims=True)
    whole = estimate(np.log(totals).ravel().tolist(), _ALPHA)
    shares = zip(_PARTS, (parts / totals).mean(axis=0).tolist(), strict=True)
    ends = {"typical": whole.value, "low": whole.low, "high": whole.high}
    return ends | {name: share * whole.value for name, share in shares}
