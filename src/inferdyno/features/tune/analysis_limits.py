"""Whether a search's candidate is within the user's limits."""

from __future__ import annotations

from inferdyno.analysis.intervals import MIN_PROCESSES
from inferdyno.analysis.latency import P99_CALLS
from inferdyno.features.tune.analysis_accuracy import accuracy_doubts, accuracy_objection
from inferdyno.features.tune.analysis_queue import LATE_SHARE
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Result
from inferdyno.spec.search import RATE_PRECISION, Search
from inferdyno.spec.target import Notice

_NOT_BY_CHANCE = 4
"""Late requests come in bunches, so a few thousand can show 3 times their true share."""


def objection(row: Result, search: Search, own_precision: str) -> str | None:
    """The first limit that the row is known to break."""
    latency, peak = row.latency_ms, row.memory_mib.peak
    if row.load_ms is None or row.status == "mismatch":
        return row.reason
    if reason := accuracy_objection(row, search, own_precision):
        return reason
    if row.pacing and row.pacing.overloaded:
        return f"It cannot keep up with {row.pacing.rate_hz:g} requests a second."
    if search.max_memory_mib is not None and peak is not None and peak > search.max_memory_mib:
        return f"It takes {peak:.0f} MiB, and {search.max_memory_mib:g} are allowed."
    # Until there are calls enough for p99, a lower percentile can already be over the limit.
    tail = latency.p99 or latency.p95 or latency.p50 or latency.min
    if search.max_p99_ms is not None and tail is not None and tail > search.max_p99_ms:
        return f"Its p99 is at least {tail:.3g} ms, and {search.max_p99_ms:g} are allowed."
    return None


def _doubt_on_rate(row: Result) -> str | None:
    rate, low, pacing = row.max_rate, row.max_rate_low, row.pacing
    if not rate or pacing is None:
        return None
    check = f"Check it with `run --rate {rate:.3g} --arrivals poisson`."
    if low is None:
        return (
            f"A lower bound on the rate takes {MIN_PROCESSES} processes and {P99_CALLS} "
            "undisturbed requests. A longer --time gives more of both."
        )
    if not low:
        return (
            "No rate is sure to hold: too many calls are near the limit with no queue, or too few "
            "were made. Raise --max-p99, or allow a longer --time."
        )
    if pacing.rate_hz > 2 * rate:
        return (
            f"It was tried at {pacing.rate_hz:.3g} a second, and idles longer at this rate. {check}"
        )
    if (
        pacing.rate_hz <= rate * (1 + RATE_PRECISION)
        and pacing.missed_share > _NOT_BY_CHANCE * LATE_SHARE
    ):
        return (
            "More requests were late in its real turns than in the replay, which leaves out turns "
            f"that other processes disturbed. {check}"
        )
    if rate > low * (1 + 2 * RATE_PRECISION):
        return (
            f"The rate's lower bound is {1 - low / rate:.0%} below it. A longer --time or a "
            "quieter machine helps."
        )
    return None


def doubts(row: Result, search: Search) -> list[Notice]:
    """The limits that the pick's evidence does not settle."""
    found = [Notice(Code.ACCURACY_UNRESOLVED, doubt) for doubt in accuracy_doubts(row, search)]
    if search.objective == "rate":
        found += [Notice(Code.RATE_UNRESOLVED, doubt)] if (doubt := _doubt_on_rate(row)) else []
    elif search.max_p99_ms is not None and row.latency_ms.p99 is None:
        message = (
            f"{row.calls} calls are too few for p99, which needs {P99_CALLS}. "
            "Check the pick with `run`."
        )
        found.append(Notice(Code.P99_UNRESOLVED, message))
    return found
