"""A comparison's optional limits on the candidate."""

from __future__ import annotations

from inferdyno.analysis.intervals import Estimate
from inferdyno.spec.events import Inspected
from inferdyno.spec.plan import Goal
from inferdyno.spec.results import Gate, Result


def within_latency(latency: Estimate, limit_ms: float) -> bool | None:
    """None while the interval straddles the limit."""
    return latency.value < limit_ms if latency.excludes(limit_ms) else None


def _latency_gate(result: int, row: Result, limit_ms: float) -> Gate:
    figures, limit = row.latency_ms, f"against a limit of {limit_ms:g} ms."
    if figures.typical is None:
        message = f"It is overloaded, so its latency grows without end, {limit}"
        return Gate("max-latency", result, False, message)
    latency = Estimate(figures.typical, figures.low, figures.high)
    bounds = f" ({latency.low:.4g} to {latency.high:.4g})" if latency.low else ", with no interval,"
    message = f"Latency is {latency.value:.4g} ms{bounds} {limit}"
    return Gate("max-latency", result, within_latency(latency, limit_ms), message)


def gates(goal: Goal, result: int, row: Result, inspected: Inspected) -> list[Gate]:
    """Those that were asked for, on a timed candidate that is result number `result`."""
    found = []
    if (limit := goal.max_latency_ms) is not None:
        found.append(_latency_gate(result, row, limit))
    if (limit := goal.max_memory_mib) is not None:
        peak = row.memory_mib.peak
        amount = "not measured" if peak is None else f"{peak:.0f} MiB"
        message = f"Peak memory is {amount} against a limit of {limit:g} MiB."
        found.append(Gate("max-memory", result, None if peak is None else peak <= limit, message))
    if (check := inspected.peer_check) is not None:
        message = check.reason or f"The outputs differ from the base's by {check.error or 0:.2g}."
        message = message.replace("the reference", "the base")
        found.append(Gate("same-outputs", result, check.passed, message))
    return found
