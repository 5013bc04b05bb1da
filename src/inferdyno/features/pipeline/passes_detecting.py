"""A scenario's untimed pass over every image, for mAP and the images with their boxes drawn."""

from __future__ import annotations

import re
from pathlib import Path

from inferdyno.datasets import coco
from inferdyno.datasets.drawing import draw_boxes
from inferdyno.datasets.pairing import class_names
from inferdyno.features.detection.passes import Shown, detect_all, read_feed
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import Detections
from inferdyno.spec.pipeline import DETECTORS, Detected, Pipeline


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


def _drawing(work: PassContext, case: int, pipeline: Pipeline, path: Path) -> Shown:
    feed, folder, file = read_feed(path), _folder(work, case, pipeline), pipeline.annotations
    categories = coco.read_annotations(work.writer.path / file).categories if file else ()

    def draw(image: int, reply: Detections, slot: int) -> None:
        names = class_names(reply.classes, categories, feed.class_names)
        names = names if reply.head in DETECTORS else {}
        name = feed.names[image]
        drawn = folder / (name if name.endswith(".jpg") else f"{name}.jpg")
        try:
            draw_boxes(path.parent / feed.files[image], reply.found[0][slot], names, drawn)
        except OSError as error:
            raise UsageError(
                f"Cannot write {drawn}: {error.strerror}. Mend that, then add --resume."
            ) from error

    return draw


def detect_and_draw(work: PassContext, case: int, pipeline: Pipeline) -> Detected:
    """A reference, or a case whose outputs are wrong, is only scored. Raises WorkerError."""
    journal = work.writer.journal
    path = work.writer.path / journal.plan.workload_of(case).input_files[-1]
    draws = pipeline.save_images and case in journal.sound_cases()
    shown = _drawing(work, case, pipeline, path) if draws else None
    return detect_all(work, case, path, pipeline.annotations, shown)
