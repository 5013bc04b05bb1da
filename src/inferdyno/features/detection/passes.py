"""The untimed pass in which a detector is given every annotated image."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.datasets import coco
from inferdyno.datasets.pairing import category_ids, why_unpaired
from inferdyno.features.detection.scoring import scored
from inferdyno.host.workers import WorkerError
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.errors import UsageError
from inferdyno.spec.events import Failed
from inferdyno.spec.messages import AddStages, Detect, Detections
from inferdyno.spec.pipeline import DETECTORS, Detected, ImageFeed
from inferdyno.spec.plan import Progress
from inferdyno.stages.precision import SCORING_THRESHOLDS
from inferdyno.store.journal import Journal

Shown = Callable[[int, Detections, int], None]
"""Is given each image's number, its batch's detections, and its place in that batch."""


def read_feed(path: Path) -> ImageFeed:
    """Raises UsageError if its images have gone, which a failed case could not be resumed from."""
    feed = ImageFeed(**json.loads(path.read_bytes()))
    if lost := next((file for file in feed.files if not (path.parent / file).exists()), None):
        raise UsageError(f"{lost}, which the run needs, is gone. Put it back, and --resume.")
    return feed


def _detections(
    work: PassContext, case: int, path: Path, feed: ImageFeed, shown: Shown | None
) -> tuple[list[np.ndarray], Detections]:
    """Those to score in each image, and the last reply."""
    plan, images = work.writer.journal.plan, len(feed.files)
    workload, found = plan.workload_of(case), list[np.ndarray]()
    name = workload.pipeline.scenario.name if workload.pipeline else workload.model
    name = f"{name} on {plan.cases[case].target.engine}"
    thresholds = [(feed.confidence, feed.nms)] if shown else []
    with work.alone(case) as handle:
        if workload.pipeline is None:
            handle.ask(AddStages(str(path)), stay_awake=True)
        started = time.monotonic()
        while (done := len(found)) < images:
            left_s = (time.monotonic() - started) * (images - done) / max(1, done)
            work.report(Progress(f"Detecting with {name}: {done:,} of {images:,}", left_s))
            reply = handle.ask(Detect(done, [*thresholds, SCORING_THRESHOLDS]), stay_awake=True)
            for slot, rows in enumerate(reply.found[-1][: images - done]):
                found.append(np.array(rows, np.float32).reshape(-1, 6))
                if shown:
                    shown(done + slot, reply, slot)
    return found, reply


def detect_all(
    work: PassContext, case: int, path: Path, annotations: str | None, shown: Shown | None = None
) -> Detected:
    """On the feed at `path`. `shown` sees those at its own thresholds first. Raises WorkerError."""
    writer, feed = work.writer, read_feed(path)
    found, reply = _detections(work, case, path, feed, shown)
    event = Detected(case, len(found))
    if annotations is None:
        return event
    if reply.head not in DETECTORS:
        why = "the outputs are not a known detector's. Name one with pipeline --head"
        return replace(event, caution=f"There is no mAP: {why}.")
    event = replace(event, array=f"case-{case}-detections.npy")
    numbers = np.repeat(np.arange(len(found), dtype=np.float32), [len(rows) for rows in found])
    np.save(writer.arrays / str(event.array), np.column_stack([numbers, np.concatenate(found)]))
    truth = coco.read_annotations(writer.path / annotations)
    sides = reply.classes, truth.categories, feed.class_names
    if not (ids := category_ids(*sides)):
        return replace(event, caution=f"There is no mAP. {why_unpaired(*sides)}")
    return scored(event, found, truth, ids, writer.arrays)


def unscored_cases(journal: Journal) -> list[int]:
    """References are scored too, and so are mismatches: their mAP is what shows the harm."""
    plan, done = journal.plan, {event.case for event in journal.events(Detected)}
    return [
        case
        for case in journal.inspected
        if plan.workload_of(case).annotated and plan.cases[case].scored_as is None
        if case not in done and case not in journal.failures
    ]


def score_detectors(work: PassContext) -> None:
    """Those that are timed bare. A pipeline's turn comes after its timing."""
    writer = work.writer
    for case in unscored_cases(writer.journal):
        workload = writer.journal.plan.workload_of(case)
        if (annotated := workload.annotated) and workload.pipeline is None:
            try:
                feed = writer.path / annotated.feed
                writer.append(detect_all(work, case, feed, annotated.annotations))
            except WorkerError as error:
                writer.append(Failed(case, error.failure))
