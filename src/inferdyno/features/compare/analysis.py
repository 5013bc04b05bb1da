"""A comparison's verdicts, its limits on the candidate, and when both are decided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis import verdicts
from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.ranking import valid_cases
from inferdyno.features.compare.metrics import base_figure, overall, sample_of
from inferdyno.features.load.render import typical_name
from inferdyno.spec.events import Inspected
from inferdyno.spec.plan import Goal, Plan
from inferdyno.spec.results import (
    Change,
    Comparison,
    ExitStatus,
    Gate,
    MetricName,
    Outcome,
    Result,
    Run,
)
from inferdyno.spec.target import Notice

_GROSS = 1.2


def _within_latency(row: Result, limit_ms: float) -> bool | None:
    """None while the interval straddles the limit. An overloaded row has no latency, and fails."""
    figures = row.latency_ms
    if figures.typical is None:
        return False
    latency = Estimate(figures.typical, figures.low, figures.high)
    return latency.value < limit_ms if latency.excludes(limit_ms) else None


def _latency_gate(result: int, row: Result, limit_ms: float) -> Gate:
    figures, limit = row.latency_ms, f"against a limit of {limit_ms:g} ms."
    if figures.typical is None:
        message = f"It is overloaded, so its latency grows without end, {limit}"
        return Gate("max-latency", result, False, message)
    bounds = f" ({figures.low:.4g} to {figures.high:.4g})" if figures.low else ", with no interval,"
    name = f"The {typical_name(row)} latency" if row.pacing else "Latency"
    message = f"{name} is {figures.typical:.4g} ms{bounds} {limit}"
    return Gate("max-latency", result, _within_latency(row, limit_ms), message)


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
        amount = f"{'a KL of ' if check.same_top is not None else ''}{check.error or 0:.2g}"
        message = check.reason or f"The outputs differ from the base's by {amount}."
        message = message.replace("the reference", "the base")
        found.append(Gate("same-outputs", result, check.passed, message))
    return found


def _comparison_alpha(plan: Plan) -> float:
    return verdicts.COMPARISON_ALPHA / len(plan.groups)


def _changes(evidence: Evidence, group: int, *, stopping: bool = False) -> dict[MetricName, Change]:
    """For a group whose sides are both valid."""
    plan = evidence.journal.plan

    def change(metric: MetricName, margin: float) -> Change:
        sample = sample_of(evidence, group, metric)
        if not sample.logs:
            return Change(None, None, None, "undecided", margin)
        ratio = sample.estimate(_comparison_alpha(plan))
        verdict = verdicts.comparison_verdict(ratio, margin)
        if stopping:
            verdict = verdicts.verdict_to_stop_on(sample, margin, len(plan.groups))
        return Change(ratio.value, ratio.low, ratio.high, verdict, margin)

    margins = plan.goal.margins or {"typical": plan.goal.margin or 0}
    return {metric: change(metric, margin) for metric, margin in margins.items()}


def _comparison(
    evidence: Evidence, group: int, numbers: dict[int, int], margin: float
) -> Comparison:
    plan = evidence.journal.plan
    base, candidate = (numbers[case] for case in plan.groups[group])
    if len(valid_cases(evidence, group)) < 2:
        return Comparison(base, candidate, None, None, None, "undecided", margin)
    ratio = sample_of(evidence, group, "typical").estimate(_comparison_alpha(plan))
    changes = {
        metric: replace(change, base=base_figure(evidence, group, metric))
        for metric, change in _changes(evidence, group).items()
    }
    verdict, decided_by = overall(changes)
    detectable = None if ratio.high is None else 100 * ratio.half_width
    figures = (ratio.value, ratio.low, ratio.high)
    return Comparison(base, candidate, *figures, verdict, margin, detectable, decided_by, changes)


class ComparisonPolicy(Policy):
    """Each group is a base and a candidate, measured until their verdict is known."""

    def __init__(self, evidence: Evidence, margin: float) -> None:
        super().__init__(evidence)
        self._margin, self._alpha = margin, _comparison_alpha(self._plan)

    def is_slower(self, group: int) -> bool:
        """Whether that is the verdict on its candidate."""
        valid = len(valid_cases(self.evidence, group)) == 2
        return valid and overall(_changes(self.evidence, group))[0] == "slower"

    def _is_decided(self, group: int, *, early: bool) -> bool:
        """Too few processes can all miss a slow one, so only a gross slowdown ends it `early`."""
        changes = _changes(self.evidence, group, stopping=True)
        verdict, metric = overall(changes)
        if verdict == "undecided" or (early and (changes[metric].low or 0) < _GROSS):
            return False
        if (limit := self._plan.goal.max_latency_ms) is None:
            return True
        return (
            _within_latency(self.group_rows(group)[self._plan.groups[group][1]], limit) is not None
        )

    def _until_goal(self, group: int, cases: list[int], at_least: int) -> int:
        if len(cases) < 2:
            return 0
        logs, looks = sample_of(self.evidence, group, "typical").logs, verdicts.COMPARISON_LOOKS
        done = len(logs)
        if done >= looks[-1] or (done in looks and self._is_decided(group, early=done < at_least)):
            return 0
        coming = [look for look in looks if look > done and look >= at_least]
        return verdicts.processes_for(logs, self._margin / 100, self._alpha, coming) - done

    def processes_to_come(self, group: int) -> int:
        """By the spread of the undecided metric. None at all if the last look would not do."""
        wanted = super().processes_to_come(group)
        if not wanted or len(valid_cases(self.evidence, group)) < 2:
            return wanted
        changes = _changes(self.evidence, group)
        verdict, metric = overall(changes)
        if verdict != "undecided" or changes[metric].high is None:
            return wanted
        logs, done = sample_of(self.evidence, group, metric).logs, len(self._journal.timed[group])
        most = verdicts.COMPARISON_LOOKS[-1] * len(logs) // done
        margin = changes[metric].margin / 100
        needed = verdicts.processes_for(logs, margin, self._alpha, range(most + 2))
        return 0 if needed > most else max(1, (needed - len(logs)) * done // len(logs))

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
    measured = all(pair.has_intervals for pair in run.comparisons)
    allowed = measured and evidence.journal.plan.goal.allow_undecided
    undecided = said & {"undecided", None} and not allowed
    return Outcome(ExitStatus.UNDECIDED if undecided else ExitStatus.FINE)
