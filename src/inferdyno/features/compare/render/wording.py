"""A comparison's answer in plain sentences, for the terminal, the page and the exports."""

from __future__ import annotations

from inferdyno.render.wording import change, distinct_label, more_time
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Comparison, Run


def side_names(run: Run, comparison: Comparison) -> tuple[str, str]:
    """What to call a comparison's base and its candidate."""
    sides = [run.results[comparison.base], run.results[comparison.candidate]]
    base, candidate = (distinct_label(side, sides) for side in sides)
    levels = {side.concurrency for side in sides}
    several = len(levels) < len({row.concurrency for row in run.results}) and len(levels) == 1
    load = f" at {sides[0].concurrency} in flight" if several else ""
    if sides[0].model != sides[1].model:
        return base, candidate + load
    model = sides[0].model
    return f"{model} ({base or 'base'})", f"{model} ({candidate or 'candidate'}){load}"


def comparison_sentence(run: Run, comparison: Comparison) -> str:
    """The verdict, the ratio and its interval."""
    base, candidate = side_names(run, comparison)
    if comparison.ratio is None:
        sides = (run.results[comparison.base], run.results[comparison.candidate])
        reason = next((side.reason for side in sides if side.status != "ok"), None) or ""
        return f"No verdict on {candidate}: a side gave no valid result. {reason}".strip()
    way = "more" if comparison.ratio >= 1 else "less"
    size = f"{candidate} takes {change(comparison.ratio)[1:]} {way} time than {base}"
    if comparison.low is None or comparison.high is None:
        return f"Undecided: {size}, from too few processes for an interval. {more_time(run)}."
    size += f" ({change(comparison.low)} to {change(comparison.high)})"
    margin = f"the {comparison.margin:g}% margin"
    if comparison.verdict == "undecided":
        return (
            f"Undecided: {size}. The smallest change that this run could have seen is "
            f"{comparison.detectable:.1f}%. {more_time(run)}, or widen {margin}."
        )
    where = "inside" if comparison.verdict == "equivalent" else "past"
    return f"{comparison.verdict.capitalize()}: {size}, {where} {margin}."


def answers(run: Run) -> list[str]:
    """One sentence for each comparison and gate, and for sides that do different work."""
    outcomes = {True: "Passed", False: "Failed", None: "Undecided"}
    several = run.comparisons if len(run.comparisons) > 1 else ()
    whose = {c.candidate: f" for {side_names(run, c)[1]}" for c in several}
    gates = [
        f"{outcomes[gate.passed]} --{gate.name}{whose.get(gate.result, '')}: {gate.message}"
        for gate in run.gates
    ]
    verdicts = [comparison_sentence(run, comparison) for comparison in run.comparisons]
    doubts = (notice.message for notice in run.warnings if notice.code == Code.UNLIKE_INPUTS)
    return [*verdicts, *doubts, *gates]
