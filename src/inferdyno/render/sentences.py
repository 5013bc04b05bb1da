"""A run's answer in plain sentences, shared by the terminal, the page and the exports."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from inferdyno.render.wording import change, distinct_label, duration, target_label
from inferdyno.spec.results import Comparison, Result, Run

_LOSSY = ("bf16", "fp16", "int8")


def _against_the_rest(best: Result, others: Sequence[Result]) -> str:
    if not others:
        return ""
    runner_up = others[0]
    assert runner_up.relative is not None
    tied = [row for row in others if row.relative and row.relative.verdict == "tied"]
    names = [distinct_label(row, [best, row]) or target_label(row) for row in tied or [runner_up]]
    if tied:
        return f", tied with {' and '.join(names)}"
    ratio = runner_up.relative.ratio
    gap = f"{ratio - 1:.0%}" if ratio >= 1.01 else "under 1%"
    lead = f"{ratio:.2f} times as long" if ratio >= 1.5 else f"{gap} longer"
    doubt = (
        ", though too few processes ran to be sure" if runner_up.relative.verdict is None else ""
    )
    return f"; {names[0]} takes {lead}{doubt}"


def _what_to_ship(rows: Sequence[Result]) -> str:
    ranked = sorted((row for row in rows if row.relative), key=lambda row: row.relative.ratio)  # type: ignore[union-attr]
    if not ranked:
        return f"Nothing to ship for {rows[0].model}: no engine gave a valid result."
    best, *others = ranked
    caveat = ""
    if any(warning.code == "outputs-unchecked" for warning in best.warnings):
        caveat = ", once you have checked its outputs"
    elif best.actual.precision in _LOSSY and any(r.actual.precision == "fp32" for r in others):
        caveat = ", if its accuracy holds on your data"
    speed = f"{duration(best.latency_ms.typical or 0)} a call{_against_the_rest(best, others)}"
    return f"Ship {best.model} on {target_label(best)}{caveat}: {speed}."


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
        return f"Undecided: {size}, from too few processes for an interval. Allow more --time."
    size += f" ({change(comparison.low)} to {change(comparison.high)})"
    margin = f"the {comparison.margin:g}% margin"
    if comparison.verdict == "undecided":
        return (
            f"Undecided: {size}. The smallest change that this run could have seen is "
            f"{comparison.detectable:.1f}%. Allow more --time, or widen {margin}."
        )
    where = "inside" if comparison.verdict == "equivalent" else "past"
    return f"{comparison.verdict.capitalize()}: {size}, {where} {margin}."


def answers(run: Run) -> list[str]:
    """One sentence for each model, comparison and gate; none for operators or an imported file."""
    if run.comparisons:
        outcomes = {True: "Passed", False: "Failed", None: "Undecided"}
        several = run.comparisons if len(run.comparisons) > 1 else ()
        whose = {c.candidate: f" for {side_names(run, c)[1]}" for c in several}
        gates = [
            f"{outcomes[gate.passed]} --{gate.name}{whose.get(gate.result, '')}: {gate.message}"
            for gate in run.gates
        ]
        return [comparison_sentence(run, comparison) for comparison in run.comparisons] + gates
    models = [row for row in run.results if row.operator is None and row.group is not None]
    return [_what_to_ship(list(rows)) for _, rows in itertools.groupby(models, lambda r: r.group)]
