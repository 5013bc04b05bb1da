"""A comparison's optional limits on the candidate."""

from __future__ import annotations

from inferdyno.analysis.intervals import Estimate
from inferdyno.spec.events import Inspected
from inferdyno.spec.plan import Goal
from inferdyno.spec.results import Gate


def within_latency(latency: Estimate, limit_ms: float) -> bool | None:
    """None while the interval straddles the limit."""
    return latency.value < limit_ms if latency.excludes(limit_ms) else None


def gates(goal: Goal, result: int, inspected: Inspected, latency: Estimate) -> list[Gate]:
    """Those that were asked for, on the candidate that is result number `result`."""
    found = []
    if (limit := goal.max_latency_ms) is not None:
        bounds = (
            f" ({latency.low:.4g} to {latency.high:.4g})" if latency.low else ", with no interval,"
        )
        message = f"Latency is {latency.value:.4g} ms{bounds} against a limit of {limit:g} ms."
        found.append(Gate("max-latency", result, within_latency(latency, limit), message))
    if (limit := goal.max_memory_mib) is not None:
        peak = inspected.memory_mib.peak
        amount = "not measured" if peak is None else f"{peak:.0f} MiB"
        message = f"Peak memory is {amount} against a limit of {limit:g} MiB."
        found.append(Gate("max-memory", result, None if peak is None else peak <= limit, message))
    if (check := inspected.peer_check) is not None:
        message = check.reason or f"The outputs differ from the base's by {check.error or 0:.2g}."
        message = message.replace("the reference", "the base")
        found.append(Gate("same-outputs", result, check.passed, message))
    return found
