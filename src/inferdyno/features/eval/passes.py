"""The pass over the samples. A chunk of images is cropped once, and then read by every case."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.host.environments import own_environment
from inferdyno.host.usage import tracing_memory
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.accuracy import MOST_KEPT_VALUES, SCORE_FIELDS, Crop, Readout, Samples, Scored
from inferdyno.spec.errors import UsageError
from inferdyno.spec.events import Failed
from inferdyno.spec.messages import Classified, Classify, CropImages, Request, ScoreRequests
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.quantizing import Task

CHUNK_BYTES = 256 << 20
_FILES_A_REQUEST = 64
_REQUEST_S = 0.5
_UNEVEN = Failure(
    "unsupported",
    "The output's size differs between samples, so it is neither class scores nor an embedding.",
)


@dataclass(frozen=True)
class _Chunk:
    path: Path | None
    """Of the images' pixels."""
    start: int
    readable: list[int]
    unreadable: list[tuple[int, str]]


def _prepare(work: PassContext, samples: Samples, start: int, stop: int) -> _Chunk:
    """Images in a process of their own, so that none can cost the run its memory."""
    if samples.preprocessing is None:
        return _Chunk(None, start, list(range(start, stop)), [])
    pixels = work.writer.scratch / "pixels"
    pixels.unlink(missing_ok=True)
    chunk = _Chunk(pixels, start, [], [])
    if not os.path.isdir(samples.folder):
        raise UsageError(f"The images in {samples.folder} are gone. Put them back, and --resume.")
    files = work.writer.journal.array(samples.files)
    method = work.writer.journal.plan.method
    pin = () if work.pool.site.address else method.pin
    try:
        with Worker(own_environment(), work.writer.logs / "images.log", cpus=pin) as worker:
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
    work: PassContext, handle: WorkerHandle, samples: Samples, chunk: _Chunk, readout: Readout
) -> tuple[int, list[Any]]:
    journal = work.writer.journal
    case, warm_up = journal.plan.cases[handle.case], journal.inspected[handle.case].warm_up
    left = warm_up.calls + 2
    while left > 0:
        left -= handle.turn(0, left, _REQUEST_S, stay_awake=True).calls
    step = max(1, min(200, int(_REQUEST_S * 1e9 / max(warm_up.call_ns, 1))))
    name = f"{journal.plan.workloads[case.workload].model} on {case.target.engine}"
    classes, rows, started = 0, list[Any](), time.monotonic()
    numbers = journal.array(samples.requests).tolist() if samples.requests else []
    for first in range(0, len(chunk.readable), step):
        done = chunk.start + first
        left_s = (time.monotonic() - started) / first * (samples.count - done) if first else None
        place = f"{samples.noun} {done + 1:,} of {samples.count:,}"
        work.report(Progress(f"Scoring {name}, {place}", left_s))
        count = min(step, len(chunk.readable) - first)
        request: Request[Classified] = (
            Classify(str(chunk.path), first, count, samples.preprocessing, readout)
            if samples.preprocessing
            else ScoreRequests(numbers[done : done + count], readout)
        )
        classes, scored = handle.ask(request, stay_awake=True)
        rows += scored
    return classes, [(sample, *row) for sample, row in zip(chunk.readable, rows, strict=True)]


def _score(work: PassContext, case: int, samples: Samples, chunk: _Chunk) -> None:
    on_device = work.writer.journal.plan.cases[case].target.device != "cpu"
    task = work.writer.journal.plan.workload_of(case).task or Task("classes")
    kept = work.writer.scratch / "vectors"
    kept.write_bytes(b"")
    path, widest = None if samples.labels else str(kept), MOST_KEPT_VALUES // samples.count
    readout = Readout(
        task.output, task.kind == "embedding", samples.mask, path, widest, samples.threshold
    )
    try:
        with work.pool.loading(case) as handle:
            site = handle.worker.site
            loaded = site.keep(threading.Event)
            with site.hold(tracing_memory, handle.worker, on_device, loaded) as growing:
                handle.await_load()
                site.call(threading.Event.set, loaded)
                classes, rows = _classify(work, handle, samples, chunk, readout)
            trace: list[float] = site.call(list, growing)
    except WorkerError as error:
        work.writer.append(Failed(case, error.failure))
        return
    kinds = ("samples", "memory", "vectors")
    array, traced, vectors = (f"case-{case}-{kind}-{chunk.start}.npy" for kind in kinds)
    if path:
        values = np.fromfile(kept, "<f4")
        if values.size != len(rows) * classes:
            work.writer.append(Failed(case, _UNEVEN))
            return
        np.save(work.writer.arrays / vectors, values.reshape(len(rows), classes))
    np.save(work.writer.arrays / array, np.array(rows, np.dtype(SCORE_FIELDS)))
    np.save(work.writer.arrays / traced, np.reshape(trace, (-1, 3)))
    unreadable = tuple(chunk.unreadable)
    work.writer.append(
        Scored(case, chunk.start, array, traced, classes, unreadable, path and vectors)
    )


def score_cases(work: PassContext) -> None:
    """References are scored too, and so are mismatches: their accuracy is what shows the harm."""
    journal = work.writer.journal
    by_crop: defaultdict[Crop | None, dict[int, Samples]] = defaultdict(dict)
    for case in journal.inspected:
        samples = journal.plan.workload_of(case).samples
        if samples and journal.plan.cases[case].scored_as is None:
            by_crop[samples.preprocessing.crop if samples.preprocessing else None][case] = samples
    done = {(event.case, event.start) for event in journal.events(Scored)}
    for crop, cases in by_crop.items():
        shared = next(iter(cases.values()))
        size = shared.count
        if crop:
            size = max(1, CHUNK_BYTES // (crop.height * crop.width * crop.channels))
        for start, stop in itertools.pairwise([*range(0, shared.count, size), shared.count]):
            pending = [c for c in cases if c not in journal.failures and (c, start) not in done]
            if pending:
                chunk = _prepare(work, shared, start, stop)
                for case in pending:
                    _score(work, case, cases[case], chunk)
