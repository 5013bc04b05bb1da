"""One case's latency figures, and the warnings that belong with them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.evidence import Evidence, drifts, latencies, ratios
from inferdyno.analysis.intervals import MIN_PROCESSES, Estimate, estimate
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Histogram, Latency
from inferdyno.spec.target import Notice

P99_CALLS = math.ceil(math.log(0.05, 0.99))
_BINS = 32
_TWO_SPEEDS = 1.25
_NVIDIA_DEVICES = ("cuda", "tensorrt")


def percentile(calls: NDArray[np.float64], percent: int) -> float | None:
    """None unless the sample has a 95% chance of holding a call beyond it: 299 calls for p99."""
    return float(np.percentile(calls, percent)) if (percent / 100) ** len(calls) <= 0.05 else None


def latency_figures(typical: Estimate, calls: NDArray[np.float64]) -> Latency:
    """`calls` holds every timed call, disturbed or not, untrimmed."""
    return Latency(
        typical.value,
        typical.low,
        typical.high,
        float(calls.mean()),
        float(calls.std(ddof=1)) if len(calls) > 1 else None,
        float(calls.min()),
        float(calls.max()),
        *(percentile(calls, percent) for percent in (50, 90, 95, 99)),
    )


def histogram(calls: NDArray[np.float64]) -> Histogram:
    """On a logarithmic scale, since tails are long."""
    counts, edges = np.histogram(
        calls, np.geomspace(calls.min() * 0.999, calls.max() * 1.001, _BINS + 1)
    )
    return Histogram(tuple(edges.tolist()), tuple(counts.tolist()))


def _unsettled(evidence: Evidence, group: int, case: int) -> bool:
    """Noise can mimic a trend in one process, but not the same trend in every process."""
    logs = drifts(evidence.replicates(group), case)
    settled_alone = evidence.journal.inspected[case].warm_up.settled
    if not logs:
        return not settled_alone
    drift = estimate(logs, RANKING_ALPHA / 3)
    size = abs(math.log(drift.value))
    if drift.low is None:
        return not settled_alone and size > 0.03
    return drift.excludes(1) and size > (0.03 if settled_alone else 0.01)


def _gap_between_speeds(logs: Sequence[float]) -> float:
    """The ratio of two clusters of processes that lie further apart than they are wide; else 1."""
    ordered = sorted(logs)
    for cut in range(2, len(ordered) - 1):
        quick, slow = ordered[:cut], ordered[cut:]
        if slow[0] - quick[-1] > quick[-1] - quick[0] + slow[-1] - slow[0]:
            return math.exp(statistics.fmean(slow) - statistics.fmean(quick))
    return 1


def timing_notices(evidence: Evidence, group: int, case: int) -> list[Notice]:
    """Each reason to trust this case's timing less."""
    sample = latencies(evidence.replicates(group), case)
    others = set(evidence.journal.remaining(group)) - {case}
    pairs = [ratios(evidence.replicates(group), other, case) for other in others]
    preempted = any(one.disturbed for one in (sample, *pairs))
    gap = min(_gap_between_speeds(one.logs) for one in (sample, *pairs) if one.logs)
    if not pairs and evidence.journal.plan.workload_of(case).requests:
        gap = 1  # Its processes may have served requests of different lengths.
    threads = evidence.journal.plan.cases[case].target.threads
    cpus = evidence.journal.manifest.machine.logical_cpus
    slices = [piece for times in evidence.processes(group, case) for piece in times.slices]
    held_back = sum(piece.throttled for piece in slices)
    on_nvidia = evidence.journal.inspected[case].placement.device.startswith(_NVIDIA_DEVICES)
    conditions = {
        Code.NO_INTERVAL: (
            len(sample.logs) < MIN_PROCESSES,
            f"Fewer than {MIN_PROCESSES} processes were measured, so there is no interval. "
            "Allow more --time.",
        ),
        Code.DISTURBED: (
            preempted or sample.busy_host,
            "The machine was seldom quiet, so the figures include others' interference."
            if preempted
            else "Other guests kept the host busy, which moves latencies more than ratios.",
        ),
        Code.TWO_SPEEDS: (
            gap > _TWO_SPEEDS and not preempted and not sample.busy_host,
            f"Some of its processes take about {gap:.2g} times as long as the others, so its speed "
            "is a matter of luck at each start.",
        ),
        Code.OVERSUBSCRIBED: (
            threads > cpus,
            f"{threads} threads on {cpus} CPU(s) wait on one another. Use fewer --threads.",
        ),
        Code.NO_NOISE_EVIDENCE: (
            all(piece.lost_share is None for piece in slices),
            "This system does not report scheduling delays, so disturbed slices were kept.",
        ),
        Code.THROTTLED: (
            held_back > 0 and not on_nvidia,
            "The CPU quota throttled this case. Use fewer --threads, or raise the quota.",
        ),
        Code.GPU_DISTURBED: (
            held_back > 0 and on_nvidia,
            f"The GPU was throttled, below its usual clock or shared in {held_back} of "
            f"{len(slices)} slices. See `nvidia-smi`; --tune-machine locks its clocks.",
        ),
        Code.NOT_SETTLED: (
            _unsettled(evidence, group, case),
            "The speed did not settle: it was still changing as calls went on.",
        ),
        Code.NOT_INTERLEAVED: (
            not all(timed.interleaved for timed in evidence.journal.timed[group]),
            "The cases did not fit in memory, or on one GPU, together. Whole processes took turns.",
        ),
    }
    return [Notice(code, message) for code, (holds, message) in conditions.items() if holds]
