"""A pipeline's figures: frames a second, its stages, and what it used alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.evidence import Evidence, Replicate, latencies
from inferdyno.analysis.intervals import estimate
from inferdyno.analysis.ranking import rank, valid_cases
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.features.sustain.trends import keeps_growing
from inferdyno.spec.codes import Code
from inferdyno.spec.events import is_quiet
from inferdyno.spec.pipeline import (
    STAGES,
    Detected,
    Pipeline,
    PipelineFigures,
    Streamed,
    Sustained,
    stages_file,
)
from inferdyno.spec.plan import Progress, Reading
from inferdyno.spec.results import ExitStatus, Outcome, Relative, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.store.journal import Journal, read_journal

_TRACE_POINTS = 100
_MOST_READINGS = 4096


def alerts(fps: float, min_fps: float | None, memory_mib: Sequence[float]) -> tuple[Notice, ...]:
    """`memory_mib` holds the readings so far, in order."""
    raised = []
    if min_fps is not None and fps < min_fps:
        raised.append(Notice(Code.LOW_FPS, f"{fps:.1f} FPS is below --min-fps {min_fps:g}."))
    if keeps_growing(memory_mib):
        span = f"from {memory_mib[0]:,.0f} to {memory_mib[-1]:,.0f} MiB"
        raised.append(Notice(Code.MEMORY_GROWING, f"Memory keeps growing: {span}."))
    return tuple(raised)


def _mean_stages_ms(evidence: Evidence, group: int, case: int) -> list[NDArray[np.float64]]:
    """For each process, over its undisturbed calls. A median would hide the costly images."""
    sample = latencies(evidence.replicates(group), case)
    means = []
    for times in evidence.processes(group, case):
        stages = evidence.journal.array(stages_file(times.array))
        quiet = (s for s in times.slices if is_quiet(s.lost_share))
        calm = [s for s in quiet if sample.busy_host or not s.host_share]
        slices = times.slices if sample.disturbed else calm
        if calls := [stages[piece.start : piece.start + piece.calls] for piece in slices]:
            means.append(np.concatenate(calls).mean(axis=0) / 1e6)
    return means


def _with_speed(row: Result, means: Sequence[NDArray[np.float64]]) -> Result:
    assert row.pipeline is not None
    call = estimate([math.log(stages.sum()) for stages in means], RANKING_ALPHA)
    shares = np.mean([stages / stages.sum() for stages in means], axis=0)
    frames_ms = 1000 * (row.pipeline.scenario.batch_size or 1)
    return replace(
        row,
        fps=frames_ms / call.value,
        fps_low=call.high and frames_ms / call.high,
        fps_high=call.low and frames_ms / call.low,
        stages_ms=dict(zip(STAGES, (shares * call.value).tolist(), strict=True)),
        pipeline=replace(row.pipeline, call_ms=call.value),
    )


def _sustained(event: Streamed, samples: NDArray[np.float64], batch: int) -> Sustained:
    seconds, calls, memory_mib = samples[:, :3].T
    trace = np.column_stack([seconds.cumsum().round(3), memory_mib.round(1)])
    return Sustained(
        frames=int(calls.sum()) * batch,
        duration_s=float(seconds.sum()),
        fps=float(calls.sum() * batch / seconds.sum()),
        stages_s=dict(zip(STAGES, (samples[:, 3:].sum(axis=0) / 1e9).tolist(), strict=True)),
        memory_mean_mib=float(memory_mib.mean()),
        memory_end_mib=float(memory_mib[-1]),
        memory_peak_mib=event.peak_mib and max(event.peak_mib, float(memory_mib.max())),
        memory_growth_mib=float(memory_mib[-1] - memory_mib[0]) if len(samples) > 1 else None,
        collections=event.collections,
        image_bytes=event.image_bytes,
        usage=event.usage,
        memory_trace=tuple(map(tuple, trace[:: math.ceil(len(trace) / _TRACE_POINTS)].tolist())),
    )


def _with_stream(row: Result, journal: Journal, event: Streamed, asked: Pipeline) -> Result:
    samples, batch = journal.array(event.samples), asked.scenario.batch_size or 1
    sustained = _sustained(event, samples, batch)
    notices, streams = list(row.warnings), asked.concurrency
    if asked.watch:  # It has one process, and the watch is the better evidence.
        row = _with_speed(row, [samples[:, 3:].sum(axis=0) / samples[:, 1].sum() / 1e6])
        notices = [
            notice for notice in notices if notice.code not in (Code.NO_INTERVAL, Code.DISTURBED)
        ]
        judged = float((samples[:, 1] * batch / samples[:, 0]).min())
    else:
        judged = sustained.fps if streams > 1 or row.fps is None else row.fps
    notices += alerts(judged, asked.min_fps, samples[:, 2].tolist())
    if event.head == "none" and not asked.scenario.head:
        message = "The outputs are not those of a known head, so there are no detections."
        notices.append(Notice(Code.UNKNOWN_HEAD, f"{message} Name one with --head."))
    threads, cpus = row.requested.threads or 1, journal.manifest.machine.logical_cpus
    if streams > 1 and streams * threads > cpus:
        message = (
            f"{streams} streams of {count(threads, 'thread')} wait on one another "
            f"on {count(cpus, 'CPU')}."
        )
        notices.append(Notice(Code.OVERSUBSCRIBED, f"{message} Use fewer --threads or streams."))
    assert row.pipeline is not None
    return replace(
        row,
        throughput=sustained.fps,
        detections=None if event.head == "none" else event.detections,
        pipeline=replace(row.pipeline, head=event.head, sustained=sustained),
        warnings=tuple(notices),
    )


def _ranked_by_frame(evidence: Evidence, group: int) -> dict[int, Relative]:
    """A call's time would count against the larger batch."""

    def shift(case: int) -> float:
        asked = evidence.journal.plan.workload_of(case).pipeline
        return math.log((asked and asked.scenario.batch_size) or 1)

    replicates = [
        Replicate(
            {c: {n: log - shift(c) for n, log in logs.items()} for c, logs in each.slices.items()},
            each.quiet,
            each.interleaved,
            {case: log - shift(case) for case, log in each.fastest_calls.items()},
        )
        for each in evidence.replicates(group)
    ]
    return rank(replicates, valid_cases(evidence, group))


def _row(row: Result, evidence: Evidence, case: int, relative: Relative | None) -> Result:
    journal = evidence.journal
    asked = journal.plan.workload_of(case).pipeline
    assert asked is not None
    row = replace(
        row,
        scenario=asked.scenario.name,
        concurrency=row.concurrency if asked.playback else asked.concurrency,
        pipeline=PipelineFigures(asked.scenario, asked.head, asked.images),
        relative=relative,
        copy_ms=None,  # A call includes them, as its transfer stage.
        gflops=None,
    )
    if row.status != "ok" or row.group is None or asked.playback:
        return row
    row = _with_speed(row, _mean_stages_ms(evidence, row.group, case))
    assert row.stages_ms is not None
    gflops = row.flops and row.flops / row.stages_ms["inference"] / 1e6
    row = replace(row, error_rate=asked.broken / asked.images, gflops=gflops)
    for streamed in (event for event in journal.events(Streamed) if event.case == case):
        row = _with_stream(row, journal, streamed, asked)
    return row


def with_pipelines(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Each scenario's figures, ranked by frame."""
    if not cases or evidence.journal.plan.workload_of(cases[0]).kind != "pipeline":
        return run
    ranking: dict[int, Relative] = {}
    for group in range(len(evidence.journal.plan.groups)):
        ranking |= _ranked_by_frame(evidence, group)
    rows = tuple(
        _row(row, evidence, case, ranking.get(case))
        for case, row in zip(cases, run.results, strict=True)
    )
    return replace(run, results=rows)


def pipeline_outcome(run: Run, _: Evidence) -> Outcome:
    """For `--min-fps` and `--min-map`."""
    codes = {notice.code for row in run.results for notice in row.warnings}
    return Outcome(ExitStatus.SLOWER if codes & {Code.LOW_FPS, Code.LOW_MAP} else ExitStatus.FINE)


def alert_monitor(
    report: Callable[[Progress], None], watch: Callable[[Reading], None], min_fps: float | None
) -> Callable[[Progress], None]:
    """A progress callback that hands each reading to `watch`, with its alerts."""
    memory_mib: list[float] = []

    def monitor(progress: Progress) -> None:
        if isinstance(progress, Reading):
            memory_mib.append(progress.memory_mib)
            if len(memory_mib) > _MOST_READINGS:
                del memory_mib[1::2]
            watch(replace(progress, alerts=alerts(progress.fps, min_fps, memory_mib)))
        else:
            report(progress)

    return monitor


def timed_out(run: Run, timeout_s: float | None) -> Run:
    """A run that its timeout ended, with each scenario that it cut short marked as such."""
    journal = read_journal(Path(str(run.run_dir)))
    plan = journal.plan
    streamed = {event.case for event in journal.events(Streamed)}
    detected = {event.case for event in journal.events(Detected)}
    reason = f"The timeout of {timeout_s:g} s passed before it finished. Raise it, or add --resume."
    rows = []
    if any(row.video for row in run.results):  # They take turns to the end.
        for row in run.results:
            cut = replace(row, status="timeout", reason=reason)
            rows.append(cut if row.status in ("ok", "skipped") else row)
        return replace(run, results=tuple(rows), exit_status=ExitStatus.NO_RESULT)
    for case, row in zip((c for group in plan.groups for c in group), run.results, strict=True):
        asked = plan.workload_of(case).pipeline
        assert asked is not None
        scored = case in detected or not (asked.annotations or asked.save_images)
        ended = (
            case in journal.failures or row.status == "mismatch" or (case in streamed and scored)
        )
        rows.append(row if ended else replace(row, status="timeout", reason=reason, relative=None))
    return replace(run, results=tuple(rows), exit_status=ExitStatus.NO_RESULT)
