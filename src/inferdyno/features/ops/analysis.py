"""A machine's own ceilings, and each operator's share of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.rows import result_row
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.spec.machine import ASSUMED_CACHE_MIB
from inferdyno.spec.results import Ceiling, Result, Run

_BEYOND_CACHE = 4
"""Data this many times the last-level cache comes from memory."""


def _key(result: Result) -> tuple[str, str, int | None]:
    precision = result.actual.precision or result.requested.precision or "fp32"
    return result.requested.device, precision, result.requested.threads


def find_ceilings(results: Sequence[Result], cache_bytes: float) -> tuple[Ceiling, ...]:
    """The best that any engine reached. Bandwidth counts only data too large for the cache."""
    valid = [result for result in results if result.status == "ok" and result.latency_ms.typical]
    ceilings = []
    for device, precision, threads in dict.fromkeys(map(_key, valid)):
        rates = [r.gflops or 0 for r in valid if _key(r) == (device, precision, threads)]
        bandwidths = [
            r.bytes_moved / r.latency_ms.typical / 1e6
            for r in valid
            if (r.requested.device, r.requested.threads) == (device, threads)
            and r.latency_ms.typical
            and r.bytes_moved
            and r.bytes_moved >= _BEYOND_CACHE * cache_bytes
        ]
        ceilings.append(
            Ceiling(device, precision, threads, max(rates) or None, max(bandwidths, default=None))
        )
    return tuple(ceilings)


def place_under_roof(
    result: Result, ceilings: Sequence[Ceiling], cache_bytes: float | None
) -> Result:
    """Add the roofline share. It can pass 1 for data that stays in the cache, which is marked."""
    if result.status != "ok" or not (result.gflops and result.flops and result.bytes_moved):
        return result
    ceiling = next(c for c in ceilings if (c.device, c.precision, c.threads) == _key(result))
    share = None
    if ceiling.gflops and ceiling.bandwidth_gb_s:
        roof = min(ceiling.gflops, ceiling.bandwidth_gb_s * result.flops / result.bytes_moved)
        share = result.gflops / roof
    known = cache_bytes is not None and result.requested.device == "cpu"
    resident = result.bytes_moved <= (cache_bytes or 0) if known else None
    return replace(result, roofline_share=share, cache_resident=resident)


def with_ceilings(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """A sweep's ceilings, and each result under them."""
    plan, cache_mib = evidence.journal.plan, evidence.journal.manifest.machine.cache_mib
    probes = [
        result_row(evidence, group, case, RANKING_ALPHA)
        for group, members in enumerate(plan.groups)
        for case in members
        if plan.cases[case].role == "ceiling"
    ]
    if not probes:
        return run
    ceilings = find_ceilings([*run.results, *probes], (cache_mib or ASSUMED_CACHE_MIB) * 2**20)
    rows = (place_under_roof(row, ceilings, cache_mib and cache_mib * 2**20) for row in run.results)
    return replace(run, results=tuple(rows), ceilings=ceilings)
