"""The untimed pass over every image, which gives mAP and the images with their boxes drawn."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.datasets import coco
from inferdyno.datasets.drawing import draw_boxes
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import Detect, Detections
from inferdyno.spec.pipeline import DETECTORS, Detected, ImageFeed, Pipeline
from inferdyno.spec.plan import Progress

_HOPELESS_MAP50 = 0.05


def _folder(work: PassContext, case: int, pipeline: Pipeline) -> Path:
    """Named for the scenario. Its number is added where another case could share that name."""
    plan = work.writer.journal.plan

    def safe(index: int) -> str:
        own = plan.workload_of(index).pipeline
        return re.sub(r"[^\w-]", "_", own.scenario.name)[:80] if own else ""

    names = [safe(index).casefold() for group in plan.groups for index in group]
    name = safe(case)
    if names.count(name.casefold()) > 1:
        name = f"{name}.{plan.cases[case].target.engine}.{case}"
    return work.writer.path / str(pipeline.save_images) / name


def _each_image(
    work: PassContext, case: int, pipeline: Pipeline, images: int
) -> Iterator[tuple[Detections, int]]:
    """The reply for each image's batch, and its place in that."""
    scenario, started = pipeline.scenario, time.monotonic()
    batch = scenario.batch_size or 1
    thresholds = [(scenario.confidence, scenario.nms), (coco.CONFIDENCE, coco.NMS)]
    with work.alone(case) as handle:
        for start in range(0, images, batch):
            left_s = (time.monotonic() - started) * (images - start) / max(1, start)
            work.report(Progress(f"Detecting with {scenario.name}: {start} of {images}", left_s))
            reply = handle.ask(Detect(start, thresholds), stay_awake=True)
            yield from ((reply, slot) for slot in range(min(batch, images - start)))


def _scored(
    case: int, images: int, array: str, found: Any, truth: coco.Annotations, classes: int | None
) -> Detected:
    ids = coco.category_ids(classes, truth.categories)
    scores = coco.mean_average_precision(truth, found, ids)
    if scores is None:
        return Detected(case, images, array, caution="There is no mAP: these images have no boxes.")
    caution = None
    in_order = ids == dict(enumerate(sorted(ids.values()))) and ids != {n: n for n in ids}
    if scores[1] < _HOPELESS_MAP50:
        caution = "mAP is near zero, so the head or the order of classes may be wrong. See --head."
    elif in_order and classes not in (None, len(ids)):
        caution = (
            f"The model has {classes} classes and the annotations {len(truth.categories)} "
            "categories. They were paired in order, so mAP may mean little."
        )
    return Detected(case, images, array, *scores, caution)


def detect_all(work: PassContext, case: int, pipeline: Pipeline) -> Detected:
    """Raises WorkerError."""
    writer, plan = work.writer, work.writer.journal.plan
    path = writer.path / plan.workload_of(case).input_files[-1]
    feed = ImageFeed(**json.loads(path.read_bytes()))
    truth = (
        coco.read_annotations(writer.path / pipeline.annotations) if pipeline.annotations else None
    )
    folder, images, found = _folder(work, case, pipeline), len(feed.files), []
    for image, (reply, slot) in enumerate(_each_image(work, case, pipeline, images)):
        shown, scored = (batch[slot] for batch in reply.found)
        found.append(np.array([(image, *row) for row in scored], np.float32).reshape(-1, 7))
        if pipeline.save_images:
            labelled = reply.head in DETECTORS
            names = coco.class_names(reply.classes, truth.categories if truth else ())
            name = feed.names[image]
            drawn = folder / (name if name.endswith(".jpg") else f"{name}.jpg")
            try:
                draw_boxes(path.parent / feed.files[image], shown, names if labelled else {}, drawn)
            except OSError as error:
                raise UsageError(
                    f"Cannot write {drawn}: {error.strerror}. Mend that, then add --resume."
                ) from error
    if truth is None:
        return Detected(case, images)
    if reply.head not in DETECTORS:
        why = "There is no mAP: the outputs are not a known detector's. Name one with --head."
        return Detected(case, images, caution=why)
    array, rows = f"case-{case}-detections.npy", np.concatenate(found)
    np.save(writer.arrays / array, rows)
    return _scored(case, images, array, rows, truth, reply.classes)
