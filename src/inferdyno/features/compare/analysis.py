"""A comparison's verdicts, its limits on the candidate, and when both are decided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis import verdicts
from inferdyno.analysis.evidence import Evidence, latencies, ratios, reported_ratio
from inferdyno.analysis.intervals import Estimate, estimate
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.ranking import valid_cases
from inferdyno.spec.events import Inspected
from inferdyno.spec.plan import Goal, Plan
from inferdyno.spec.results import Comparison, ExitStatus, Gate, Outcome, Result, Run
from inferdyno.spec.target import Notice


def _within_latency(latency: Estimate, limit_ms: float) -> bool | None:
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
    return Gate("max-latency", result, _within_latency(latency, limit_ms), message)


def _gates_on(goal: Goal, result: int, row: Result, inspected: Inspected) -> list[Gate]:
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


def _comparison_alpha(plan: Plan) -> float:
    return verdicts.COMPARISON_ALPHA / len(plan.groups)


def _comparison(
    evidence: Evidence, group: int, numbers: dict[int, int], margin: float
) -> Comparison:
    plan = evidence.journal.plan
    base, candidate = plan.groups[group]
    if len(valid_cases(evidence, group)) < 2:
        return Comparison(numbers[base], numbers[candidate], None, None, None, "undecided", margin)
    ratio = reported_ratio(evidence.replicates(group), base, candidate, _comparison_alpha(plan))
    return Comparison(
        numbers[base],
        numbers[candidate],
        ratio.value,
        ratio.low,
        ratio.high,
        verdicts.comparison_verdict(ratio, margin),
        margin,
        detectable=None if ratio.high is None else 100 * ratio.half_width,
    )


class ComparisonPolicy(Policy):
    """Each group is a base and a candidate, measured until their verdict is known."""

    def __init__(self, evidence: Evidence, margin: float) -> None:
        super().__init__(evidence)
        self._margin, self._alpha = margin, _comparison_alpha(self._plan)

    def is_slower(self, group: int) -> bool:
        """Whether that is the verdict on its candidate."""
        if len(valid_cases(self.evidence, group)) < 2:
            return False
        sample = ratios(self.evidence.replicates(group), *self._plan.groups[group])
        return verdicts.comparison_verdict(sample.estimate(self._alpha), self._margin) == "slower"

    def _until_goal(self, group: int, cases: list[int]) -> int:
        if len(cases) < 2:
            return 0
        replicates, count = self.evidence.replicates(group), len(self._plan.groups)
        base, candidate = self._plan.groups[group]
        sample, looks = ratios(replicates, base, candidate), verdicts.COMPARISON_LOOKS
        logs = sample.logs
        decided = verdicts.comparison_is_decided(logs, self._margin, count, sample.cross_check)
        if decided and (limit := self._plan.goal.max_latency_ms) is not None:
            latency = estimate(latencies(replicates, candidate).logs, self._alpha)
            decided = _within_latency(latency, limit) is not None
        if decided or len(logs) >= looks[-1]:
            return 0
        needed = verdicts.processes_for(logs, self._margin / 100, self._alpha, looks)
        return max(1, needed - len(logs))

    def shortfall(self, rows: Sequence[Result]) -> list[Notice]:
        """An undecided verdict says so itself."""
        return []


def comparison_policy(evidence: Evidence) -> Policy | None:
    """None unless the plan has a margin."""
    margin = evidence.journal.plan.goal.margin
    return None if margin is None else ComparisonPolicy(evidence, margin)


def with_comparisons(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """The verdicts and the gates."""
    journal, plan = evidence.journal, evidence.journal.plan
    if (margin := plan.goal.margin) is None:
        return run
    numbers = {case: number for number, case in enumerate(cases)}
    found = (_comparison(evidence, group, numbers, margin) for group in range(len(plan.groups)))
    gates = (
        gate
        for _, case in plan.groups
        if (row := run.results[numbers[case]]).calls
        for gate in _gates_on(plan.goal, numbers[case], row, journal.inspected[case])
    )
    return replace(run, comparisons=tuple(found), gates=tuple(gates))


def comparison_outcome(run: Run, evidence: Evidence) -> Outcome:
    """A failed gate counts as slower. A ratio with no interval is never too close to call."""
    said = {pair.verdict for pair in run.comparisons} | {gate.passed for gate in run.gates}
    if said & {"slower", False}:
        return Outcome(ExitStatus.SLOWER)
    measured = all(pair.low is not None for pair in run.comparisons)
    allowed = measured and evidence.journal.plan.goal.allow_undecided
    undecided = said & {"undecided", None} and not allowed
    return Outcome(ExitStatus.UNDECIDED if undecided else ExitStatus.FINE)
