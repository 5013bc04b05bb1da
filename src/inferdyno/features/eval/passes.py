"""The pass over labelled images. Each chunk is cropped once, and then read by every case."""

from __future__ import annotations

import itertools
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.host.environments import own_environment
from inferdyno.host.sensors.memory import memory_trace
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.runner.hooks import PassContext
from inferdyno.runner.pool import WorkerHandle
from inferdyno.spec.accuracy import SCORE_FIELDS, Crop, Samples, Scored
from inferdyno.spec.errors import UsageError
from inferdyno.spec.events import Failed
from inferdyno.spec.messages import Classify, CropImages
from inferdyno.spec.plan import Progress

CHUNK_BYTES = 256 << 20
_FILES_A_REQUEST = 64
_REQUEST_S = 0.5


@dataclass(frozen=True)
class _Chunk:
    path: Path
    start: int
    readable: list[int]
    unreadable: list[tuple[int, str]]


def _prepare(work: PassContext, samples: Samples, start: int, stop: int) -> _Chunk:
    """In a process of its own, so that no image can cost the run its memory."""
    chunk = _Chunk(work.writer.scratch / "pixels", start, [], [])
    chunk.path.unlink(missing_ok=True)
    if not os.path.isdir(samples.folder):
        raise UsageError(f"The images in {samples.folder} are gone. Put them back, and --resume.")
    files = work.writer.journal.array(samples.files)
    method = work.writer.journal.plan.method
    try:
        with Worker(own_environment(), work.writer.logs / "images.log", cpus=method.pin) as worker:
            for first in range(start, stop, _FILES_A_REQUEST):
                work.report(Progress(f"Preparing image {first + 1:,} of {samples.count:,}"))
                names = files[first : min(first + _FILES_A_REQUEST, stop)]
                paths = [os.path.join(samples.folder, name) for name in names]
                request = CropImages(paths, samples.preprocessing.crop, str(chunk.path))
                reasons = worker.ask(request, method.case_timeout_s + 60)
                for sample, reason in enumerate(reasons, first):
                    if reason is None:
                        chunk.readable.append(sample)
                    else:
                        chunk.unreadable.append((sample, reason))
    except WorkerError as error:
        raise UsageError(
            f"Cannot prepare the images: {error} What was measured is kept for --resume."
        ) from error
    return chunk


def _classify(
    work: PassContext, handle: WorkerHandle, samples: Samples, chunk: _Chunk
) -> tuple[int, list[Any]]:
    journal = work.writer.journal
    case, warm_up = journal.plan.cases[handle.case], journal.inspected[handle.case].warm_up
    left = warm_up.calls + 2
    while left > 0:
        left -= handle.turn(0, left, _REQUEST_S, stay_awake=True).calls
    step = max(1, min(200, int(_REQUEST_S * 1e9 / max(warm_up.call_ns, 1))))
    name = f"{journal.plan.workloads[case.workload].model} on {case.target.engine}"
    classes, rows, started = 0, list[Any](), time.monotonic()
    for first in range(0, len(chunk.readable), step):
        done = chunk.start + first
        left_s = (time.monotonic() - started) / first * (samples.count - done) if first else None
        work.report(Progress(f"Scoring {name}, image {done + 1:,} of {samples.count:,}", left_s))
        count = min(step, len(chunk.readable) - first)
        request = Classify(str(chunk.path), first, count, samples.preprocessing)
        classes, scored = handle.ask(request, stay_awake=True)
        rows += scored
    return classes, [(sample, *row) for sample, row in zip(chunk.readable, rows, strict=True)]


def _score(work: PassContext, case: int, samples: Samples, chunk: _Chunk) -> None:
    on_device = work.writer.journal.plan.cases[case].target.device != "cpu"
    try:
        with (
            work.pool.loading(case) as handle,
            memory_trace(
                handle.worker.pid, on_device=on_device, loading=lambda: not handle.load_ns
            ) as trace,
        ):
            handle.await_load()
            classes, rows = _classify(work, handle, samples, chunk)
    except WorkerError as error:
        work.writer.append(Failed(case, error.failure))
        return
    array, traced = (f"case-{case}-{kind}-{chunk.start}.npy" for kind in ("samples", "memory"))
    np.save(work.writer.arrays / array, np.array(rows, np.dtype(SCORE_FIELDS)))
    np.save(work.writer.arrays / traced, np.reshape(trace, (-1, 3)))
    work.writer.append(Scored(case, chunk.start, array, traced, classes, tuple(chunk.unreadable)))


def score_cases(work: PassContext) -> None:
    """References are scored too, and so are mismatches: their accuracy is what shows the harm."""
    journal = work.writer.journal
    by_crop: defaultdict[Crop, dict[int, Samples]] = defaultdict(dict)
    for case in journal.inspected:
        samples = journal.plan.workload_of(case).samples
        if samples and journal.plan.cases[case].scored_as is None:
            by_crop[samples.preprocessing.crop][case] = samples
    done = {(event.case, event.start) for event in journal.events(Scored)}
    for crop, cases in by_crop.items():
        shared = next(iter(cases.values()))
        size = max(1, CHUNK_BYTES // (crop.height * crop.width * crop.channels))
        for start, stop in itertools.pairwise([*range(0, shared.count, size), shared.count]):
            pending = [c for c in cases if c not in journal.failures and (c, start) not in done]
            if pending:
                chunk = _prepare(work, shared, start, stop)
                for case in pending:
                    _score(work, case, cases[case], chunk)
