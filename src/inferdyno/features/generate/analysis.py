"""Each row's figures for generation, from the times of its first tokens and of its later ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence, drifts, latencies
from inferdyno.analysis.intervals import Estimate, estimate
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.features.generate.analysis_pick import Pick, generation_of, over_limits, picks
from inferdyno.features.generate.analysis_replies import ServerRecord, with_replies
from inferdyno.spec.codes import Code
from inferdyno.spec.generation import ENDPOINT, Bandwidth, GenerationFigures, Versus
from inferdyno.spec.results import ExitStatus, Outcome, Result, Run, Tensor
from inferdyno.store.journal import Journal


def _per_second(count: float, ms: float | None) -> float | None:
    return 1000 * count / ms if ms else None


def _with_speeds(
    figures: GenerationFigures, row: Result, evidence: Evidence, case: int
) -> GenerationFigures:
    assert row.group is not None
    first = estimate(
        latencies(evidence.first_tokens.replicates(row.group), case).logs, RANKING_ALPHA
    )
    own, prompt = row.latency_ms, figures.prompt_tokens
    later, gap_ms = Estimate(own.typical or 0, own.low, own.high), own.p99
    if figures.replies:
        later, gap_ms = ServerRecord(evidence, row.group, case).token_ms(), figures.gap_p99_ms
        prompt = figures.served_prompt_tokens or 0
    return replace(
        figures,
        ttft_ms=first.value,
        ttft_ms_low=first.low,
        ttft_ms_high=first.high,
        prefill_tokens_per_s=_per_second(prompt, first.value) or None,
        prefill_tokens_per_s_low=_per_second(prompt, first.high) or None,
        prefill_tokens_per_s_high=_per_second(prompt, first.low) or None,
        decode_tokens_per_s=_per_second(1, later.value),
        decode_tokens_per_s_low=_per_second(1, later.high),
        decode_tokens_per_s_high=_per_second(1, later.low),
        gap_p99_ms=gap_ms,
        failed_share=figures.failed_share or 0.0,
        joules_per_token=row.energy_j,
    )


def _with_fidelity(figures: GenerationFigures, journal: Journal, case: int) -> GenerationFigures:
    plan, seen = journal.plan, journal.inspected[case]
    reference, name = plan.cases[case].reference, None
    if reference is not None and seen.check.error is not None:
        right = plan.cases[reference].target
        name = f"{plan.workload_of(reference).model} on {right.engine} in {right.precision}"
    return replace(
        figures,
        kl=seen.check.error,
        kl_high=seen.check.error_high,
        same_top_token=seen.check.same_top,
        reference=name,
        arithmetic=seen.placement.arithmetic,
        cache_type=seen.placement.cache_type,
        over_limits=over_limits(journal, case),
    )


def _with_bandwidth(figures: GenerationFigures, journal: Journal, case: int) -> GenerationFigures:
    """Each token reads the weights, and the cache so far."""
    own, values = journal.plan.cases[case], generation_of(journal, case).cached_values
    found = (
        event.gb_s for event in journal.events(Bandwidth) if event.threads == own.target.threads
    )
    gb_s, weights = next(found, None), own.artifact and own.artifact.weights
    if not (gb_s and weights and figures.decode_tokens_per_s and own.target.device == "cpu"):
        return figures
    figures = replace(figures, bandwidth_gb_s=gb_s)
    if values is None:
        return figures
    bits = re.search(r"\d+", figures.cache_type or "")
    read = weights.read_bytes + figures.depth * values * (int(bits[0]) if bits else 32) / 8
    return replace(figures, bandwidth_share=read * (figures.decode_tokens_per_s or 0) / gb_s / 1e9)


def _row(row: Result, evidence: Evidence, case: int, chosen: Sequence[Pick]) -> Result:
    journal, asked = evidence.journal, generation_of(evidence.journal, case)
    group = row.group or 0
    depth = asked.prompt_tokens + asked.new_tokens // 2
    figures = GenerationFigures(asked.prompt_tokens, asked.new_tokens, depth, family=asked.family)
    prompt = {"prompt": Tensor((1, asked.prompt_tokens), "int32")}
    row = replace(row, generation=figures, inputs=prompt, bytes_moved=None, copy_ms=None)
    if asked.served:
        row = replace(row, rate_hz=journal.plan.cases[case].rate_hz)
        row = with_replies(row, ServerRecord(evidence, group, case))
        figures = row.generation or figures
    elif case in journal.inspected and case not in journal.failures:
        figures = _with_fidelity(figures, journal, case)
        if sum(drifts(evidence.replicates(group), case)) > 0:  # As it must, while its cache grows.
            row = replace(
                row, warnings=tuple(w for w in row.warnings if w.code != Code.NOT_SETTLED)
            )
    if (artifact := journal.plan.cases[case].artifact) and artifact.weights:
        bits = 8 * artifact.weights.size_bytes / artifact.weights.count
        figures = replace(figures, bits_per_weight=bits)
    if row.status == "ok" and row.latency_ms.typical:
        figures = _with_bandwidth(_with_speeds(figures, row, evidence, case), journal, case)
    for pick in chosen:
        if ratio := pick.others.get(case):
            figures = replace(figures, versus_pick=Versus(ratio.value, ratio.low, ratio.high))
    return replace(row, generation=replace(figures, picked=any(p.case == case for p in chosen)))


def with_generation(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Also for a comparison of language models, which picks nothing."""
    plan = evidence.journal.plan
    if not any(workload.generation for workload in plan.workloads):
        return run
    groups = range(len(plan.groups)) if plan.goal.max_kl is not None else ()
    chosen = [pick for group in groups for pick in picks(evidence, group)]
    rows = (_row(row, evidence, case, chosen) for row, case in zip(run.results, cases, strict=True))
    return replace(run, results=tuple(rows))


def generation_outcome(run: Run, evidence: Evidence) -> Outcome:
    """A model that ran, and has no form within the limits, is over its budget.

    A server fails only once its replies are counted.
    """
    if any(row.engine == ENDPOINT and row.status == "failed" for row in run.results):
        return Outcome(ExitStatus.NO_RESULT)
    ran = [(r.group, r.generation) for r in run.results if r.generation and r.status == "ok"]
    over = {(group, own.family) for group, own in ran if own.over_limits}
    picked = {(group, own.family) for group, own in ran if own.picked}
    lacking = over - picked and evidence.journal.plan.goal.max_kl is not None
    return Outcome(ExitStatus.SLOWER if lacking else ExitStatus.FINE)
