"""A pipeline's passes alone: its own iterations, or a watch, and then every image untimed."""

from __future__ import annotations

import contextlib
import math
import time
from array import array
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from inferdyno.features.detection.passes import unscored_cases
from inferdyno.host.usage import available_bytes, resident_mib, usage_of
from inferdyno.host.workers import WorkerError
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.events import Failed
from inferdyno.spec.messages import RunStretch, Stretch
from inferdyno.spec.pipeline import (
    LOG_COLUMNS,
    SAMPLE_COLUMNS,
    STAGES,
    Detected,
    Pipeline,
    Streamed,
    Usage,
)
from inferdyno.spec.plan import Failure, Progress, Reading

_STRETCH_S = 1.0
_STRETCHES = 12
"""Memory is read at least this often in a scenario's iterations."""
_MEMORY_SHARE = 0.8


class _Streams:
    """One process for each stream, all running at once."""

    def __init__(
        self, handles: Sequence[WorkerHandle], pipeline: Pipeline, timeout_s: float
    ) -> None:
        self._handles, self._pipeline, self._timeout_s = handles, pipeline, timeout_s
        self._workers = [handle.worker for handle in handles]
        self.done = [0] * len(handles)

    def stretch(self, until: float, most: int, *, log: bool = False) -> dict[int, Stretch]:
        """Up to `most` more calls in each stream that has made fewer than `until`."""
        pipeline, batch = self._pipeline, self._pipeline.scenario.batch_size or 1
        running = [number for number, done in enumerate(self.done) if done < until]
        for number in running:
            done, worker = self.done[number], self._handles[number].worker
            start = number * pipeline.images // len(self._handles) + done * batch
            worker.send(RunStretch(start, int(min(most, until - done)), int(_STRETCH_S * 1e9), log))
            worker.resume()
        replies: dict[int, Stretch] = {}
        for number in running:
            replies[number] = self._handles[number].worker.receive(self._timeout_s + _STRETCH_S)
            self.done[number] += replies[number].calls
        return replies

    def memory_mib(self) -> float:
        return self._workers[0].site.call(resident_mib, self._workers)

    def usage(self) -> Usage:
        return self._workers[0].site.call(usage_of, self._workers)


class _Record:
    """What the stretches gave, in buffers small enough for a watch of days."""

    def __init__(self) -> None:
        self.samples, self.log = array("d"), array("q")
        self.head = "none"
        self.peaks_mib: dict[int, float] = {}
        self.detections = self.collections = self.image_bytes = 0

    def add(self, by_stream: dict[int, Stretch], memory_mib: float) -> list[float]:
        """Returns the stretch's row of `SAMPLE_COLUMNS`."""
        replies = by_stream.values()
        *stages, detections = np.sum([reply.totals for reply in replies], axis=0).tolist()
        # Streams that outnumber the CPUs may run one after another, each at full speed.
        ended_ns = max(reply.began_ns + reply.busy_ns for reply in replies)
        seconds = (ended_ns - min(reply.began_ns for reply in replies)) / 1e9
        row = [seconds, sum(reply.calls for reply in replies), memory_mib, *stages]
        self.samples.extend(row)
        self.detections += detections
        for stream, reply in by_stream.items():
            self.head = reply.head
            self.peaks_mib[stream] = reply.peak_mib or 0
            self.collections += reply.collections
            self.image_bytes += reply.image_bytes
            self.log.extend([value for call in reply.log for value in (stream, *call)])
        return row


def _iterate(work: PassContext, streams: _Streams, pipeline: Pipeline, record: _Record) -> None:
    scenario, started = pipeline.scenario, time.monotonic()
    most = math.ceil(scenario.iterations / _STRETCHES)
    while (done := min(streams.done)) < scenario.iterations:
        left_s = (time.monotonic() - started) * (scenario.iterations - done) / max(1, done)
        work.report(Progress(f"Running {scenario.name}: {done} of {scenario.iterations}", left_s))
        replies = streams.stretch(scenario.iterations, most, log=pipeline.detailed_log)
        record.add(replies, streams.memory_mib())


def _watch(work: PassContext, streams: _Streams, pipeline: Pipeline, record: _Record) -> None:
    assert pipeline.watch is not None
    scenario, started, elapsed_s = pipeline.scenario, time.monotonic(), 0.0
    try:
        while elapsed_s < (pipeline.watch.seconds or math.inf):
            replies = streams.stretch(math.inf, 10**9, log=pipeline.detailed_log)
            seconds, calls, memory_mib, *stages = record.add(replies, streams.memory_mib())
            elapsed_s = time.monotonic() - started
            reading = Reading(
                scenario.name,
                elapsed_s=elapsed_s,
                fps=calls * (scenario.batch_size or 1) / seconds,
                stages_ms={name: ns / calls / 1e6 for name, ns in zip(STAGES, stages, strict=True)},
                memory_mib=memory_mib,
            )
            work.report(reading)
    except KeyboardInterrupt:  # The ordinary end of a watch.
        if not record.samples:
            raise


def _check_memory(work: PassContext, case: int, streams: int) -> None:
    needed_mib = streams * (work.writer.journal.inspected[case].memory_mib.peak or 0)
    free_mib = work.pool.site.call(available_bytes) / 2**20
    if streams > 1 and needed_mib > _MEMORY_SHARE * free_mib:
        reason = f"{streams} streams need {needed_mib:,.0f} MiB, and {free_mib:,.0f} MiB is free."
        raise WorkerError(Failure("skipped", f"{reason} Lower the concurrency."))


def _stream(work: PassContext, case: int, pipeline: Pipeline) -> Streamed:
    _check_memory(work, case, pipeline.concurrency)
    scenario, record = pipeline.scenario, _Record()
    with contextlib.ExitStack() as stack:
        handles = [stack.enter_context(work.alone(case)) for _ in range(pipeline.concurrency)]
        streams = _Streams(handles, pipeline, work.writer.journal.plan.method.case_timeout_s)
        while min(streams.done) < scenario.warmup_runs:
            work.report(Progress(f"Warming up {scenario.name}", 0))
            streams.stretch(scenario.warmup_runs, scenario.warmup_runs)
        streams.done = [0] * len(handles)
        before = astuple(streams.usage())
        (_watch if pipeline.watch else _iterate)(work, streams, pipeline, record)
        pairs = zip(before, astuple(streams.usage()), strict=True)
        used: list[Any] = [None if None in pair else round(pair[1] - pair[0], 3) for pair in pairs]

    samples, log = f"case-{case}-stream.npy", f"case-{case}-stream-log.npy"
    np.save(work.writer.arrays / samples, np.reshape(record.samples, (-1, len(SAMPLE_COLUMNS))))
    if record.log:
        np.save(work.writer.arrays / log, np.reshape(record.log, (-1, len(LOG_COLUMNS))))
    return Streamed(
        case,
        record.head,
        samples,
        record.detections,
        record.collections,
        record.image_bytes,
        sum(record.peaks_mib.values()) or None,
        Usage(*used),
        log if record.log else None,
    )


def _asked(
    work: PassContext, cases: Sequence[int], done: type[Streamed | Detected]
) -> list[tuple[int, Pipeline]]:
    journal = work.writer.journal
    plan, recorded = journal.plan, {event.case for event in journal.events(done)}
    return [
        (case, pipeline)
        for case in dict.fromkeys(cases)
        if case not in recorded and (pipeline := plan.workload_of(case).pipeline)
    ]


def stream_cases(work: PassContext) -> None:
    """Does nothing unless the plan asks for it."""
    journal = work.writer.journal
    for case, pipeline in _asked(work, journal.sound_cases(), Streamed):
        if pipeline.playback:  # Its streams have a pass of their own.
            continue
        try:
            work.writer.append(_stream(work, case, pipeline))
        except WorkerError as error:
            work.writer.append(Failed(case, error.failure))
    wanted = [*journal.sound_cases(), *unscored_cases(journal)]
    for case, pipeline in _asked(work, wanted, Detected):
        is_scored = pipeline.annotations and journal.plan.cases[case].scored_as is None
        if is_scored or pipeline.save_images:
            # Deferred, since it imports OpenCV.
            from inferdyno.features.pipeline.passes_detecting import detect_and_draw

            try:
                work.writer.append(detect_and_draw(work, case, pipeline))
            except WorkerError as error:
                work.writer.append(Failed(case, error.failure))
