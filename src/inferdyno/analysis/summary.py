"""A whole run's results, derived from its folder alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis import verdicts
from inferdyno.analysis.evidence import Evidence, reported_ratio
from inferdyno.analysis.gates import gates
from inferdyno.analysis.ranking import rank, valid_cases
from inferdyno.analysis.rows import result_row
from inferdyno.features.conv.analysis.contests import with_convolutions
from inferdyno.features.energy.analysis import with_energy
from inferdyno.features.eval.analysis import with_accuracy
from inferdyno.features.ops.analysis import find_ceilings, place_under_roof
from inferdyno.features.pipeline.analysis import with_pipelines
from inferdyno.features.profile.analysis.profiles import with_profiles
from inferdyno.features.tune.analysis import candidate_rows, with_tuning
from inferdyno.spec.machine import ASSUMED_CACHE_MIB
from inferdyno.spec.plan import Plan
from inferdyno.spec.results import Comparison, ExitStatus, Gate, Result, Run
from inferdyno.spec.target import Notice

_ADDITIONS = (
    with_accuracy,
    with_pipelines,
    with_energy,
    with_profiles,
    with_convolutions,
    with_tuning,
)
"""Each adds the figures of its own pass, where the run had one."""


def _comparison_alpha(plan: Plan) -> float:
    return verdicts.COMPARISON_ALPHA / len(plan.groups)


def _group_rows(evidence: Evidence, group: int) -> dict[int, Result]:
    plan = evidence.journal.plan
    alpha = verdicts.RANKING_ALPHA if plan.goal.margin is None else _comparison_alpha(plan)
    ranking = rank(evidence.replicates(group), valid_cases(evidence, group))
    return {
        index: replace(result_row(evidence, group, index, alpha), relative=ranking.get(index))
        for index in plan.groups[group]
    }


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


def _gates(evidence: Evidence, rows: dict[int, Result], numbers: dict[int, int]) -> list[Gate]:
    journal, found = evidence.journal, []
    for _, candidate in journal.plan.groups:
        if rows[candidate].calls:
            inspected = journal.inspected[candidate]
            found += gates(journal.plan.goal, numbers[candidate], rows[candidate], inspected)
    return found


def _imprecision(rows: Sequence[Result], plan: Plan) -> list[Notice]:
    """Measuring stops short of its goal when its time or its patience runs out."""
    if plan.method.shared_workers or len(rows) == 1:
        kind, bounds = "latencies", [(r.latency_ms.typical, r.latency_ms.high) for r in rows]
    else:
        slower = (r.relative for r in rows if r.relative and r.relative.verdict != "fastest")
        kind, bounds = "ratios", [(relative.ratio, relative.high) for relative in slower]
    widths = [high / value - 1 for value, high in bounds if value and high]
    wide = [width for width in widths if width > 1.25 * plan.goal.half_width]
    if not wide or plan.method.timed_calls is not None:
        return []
    goal, worst = f"±{plan.goal.half_width:.0%}", f"±{max(wide):.0%}"
    found = (
        f"The interval is {worst}, short of {goal}."
        if len(widths) == 1
        else f"Of the {kind}, {len(wide)} of {len(widths)} fell short of {goal}, at worst {worst}."
    )
    message = f"{found} A longer --time or a quieter machine helps."
    return [Notice("imprecise", message)]


def _exit_status(plan: Plan, rows: dict[int, Result], run: Run) -> ExitStatus:
    met = {plan.cases[index].demand for index, row in rows.items() if row.status == "ok"}
    if not met or any(plan.cases[index].demand not in met for index in rows):
        return ExitStatus.NO_RESULT
    outcomes = {comparison.verdict for comparison in run.comparisons}
    passed = {gate.passed for gate in run.gates}
    if "slower" in outcomes or False in passed:
        return ExitStatus.SLOWER
    if ("undecided" in outcomes or None in passed) and not plan.goal.allow_undecided:
        return ExitStatus.UNDECIDED
    return ExitStatus.FINE


def summarise(evidence: Evidence) -> Run:
    """The run as far as it has got."""
    journal = evidence.journal
    plan, manifest = journal.plan, journal.manifest
    groups = range(len(plan.groups))
    if plan.goal.search:
        measured = candidate_rows(evidence)
    else:
        measured = {i: row for group in groups for i, row in _group_rows(evidence, group).items()}
    rows = {index: row for index, row in measured.items() if plan.cases[index].role == "result"}
    run = Run(
        results=tuple(rows.values()),
        run_dir=str(journal.path),
        command=manifest.command,
        repeat=manifest.repeat,
        started=manifest.started,
        seed=plan.seed,
        machine=manifest.machine,
        finished=journal.finished,
        warnings=plan.notices,
    )
    if (margin := plan.goal.margin) is not None:
        numbers = {index: number for number, index in enumerate(rows)}
        comparisons = tuple(_comparison(evidence, group, numbers, margin) for group in groups)
        run = replace(run, comparisons=comparisons, gates=tuple(_gates(evidence, rows, numbers)))
    elif len(measured) > len(rows):
        cache_mib = manifest.machine.cache_mib
        ceilings = find_ceilings(list(measured.values()), (cache_mib or ASSUMED_CACHE_MIB) * 2**20)
        placed = (
            place_under_roof(row, ceilings, cache_mib and cache_mib * 2**20) for row in run.results
        )
        run = replace(run, results=tuple(placed), ceilings=ceilings)
    if margin is None and plan.goal.search is None:
        run = replace(run, warnings=(*run.warnings, *_imprecision(run.results, plan)))
    run = replace(run, exit_status=_exit_status(plan, rows, run))
    for add in _ADDITIONS:
        run = add(run, evidence, list(rows))
    return run
