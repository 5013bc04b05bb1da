"""A detector that is timed bare, as any model is, and given its stages only to be scored."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.datasets import frames
from inferdyno.datasets.pairing import category_ids, why_unpaired
from inferdyno.features.detection.images import (
    CALIBRATION_IMAGES,
    AnnotatedImages,
    broken_notices,
    calibration_notices,
    decoded,
    drawn,
    open_annotated,
    require_some,
)
from inferdyno.features.detection.scoring import category_places, true_boxes
from inferdyno.features.pipeline.inputs import Fitting, box_task, fit_model, make_workload
from inferdyno.features.pipeline.plan import inside, write_feed, write_samples
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import open_models
from inferdyno.models.conversion.calibration import check_calibration
from inferdyno.models.sources import Model
from inferdyno.spec.errors import UnsupportedError, UsageError
from inferdyno.spec.pipeline import DETECTORS, Annotated, ScenarioSpec
from inferdyno.spec.workload import Port, Workload
from inferdyno.stages.decoding import decode
from inferdyno.stages.heads import Head
from inferdyno.stages.recipes import width_and_height
from inferdyno.stages.tensors import Batch, Fit

_SCENARIO = ScenarioSpec("", image_format=None)
_IN_A_DRY_RUN = 10


def _fitted(model: Model) -> Fitting:
    try:
        fitting = fit_model(model, _SCENARIO)
    except UnsupportedError as error:
        raise UsageError(str(error)) from error
    if fitting.head not in (None, *DETECTORS):
        raise UsageError(
            f"The outputs of {model.name} are not those of a known detector, so it has no mAP. "
            "Give --data labelled images, with no annotations."
        )
    return fitting


def _class_count(fitting: Fitting, workload: Workload) -> int | None:
    """By the metadata, or by what the head makes of blank outputs. None if neither shows it."""
    ports, size = workload.source.outputs, width_and_height(fitting.image_shape)
    shapes = [port.shape for port in ports if port.shape]
    head = Head(fitting.head or "none", [p.name for p in ports], size, fitting.metadata.classes)
    if len(shapes) == len(ports):
        with contextlib.suppress(ValueError, IndexError):
            blank = [np.zeros(shape, np.float32) for shape in shapes]
            head.detect(blank, 0, Fit(0, 0, *size, size), 1, 1)
    return head.classes


def _labels(
    fitting: Fitting, workload: Workload, annotated: AnnotatedImages, samples: Mapping[str, Path]
) -> dict[str, Any]:
    """Of the calibration images, as `BoxJudge` takes them."""
    truth, batch = annotated.truth, Batch(fitting.head or "none", Port("", fitting.image_shape))
    ids = category_ids(_class_count(fitting, workload), truth.categories, fitting.metadata.names)
    fits = (batch.resize(decode(file.read_bytes()))[1] for file in samples.values())
    boxes = true_boxes(truth, [annotated.matched[name] for name in samples])
    return {
        "fits": [[*fit[:4], *fit.source] for fit in fits],
        "truth": [rows.tolist() for rows in boxes],
        "categories": list(map(list, category_places(truth, ids).items())),
    }


def _split(
    planner: Planner, annotated: AnnotatedImages, count: int | None, calibrates: bool
) -> tuple[list[str], list[str]]:
    """The images to score, and others to calibrate on."""
    names = list(annotated.matched)
    apart = frames.spread(names, min(CALIBRATION_IMAGES, len(names) // 3) if calibrates else 0)
    return drawn([name for name in names if name not in apart], count, planner.settings.seed), apart


def _usable(planner: Planner, annotated: AnnotatedImages, names: Sequence[str]) -> frames.Frames:
    some = names[:_IN_A_DRY_RUN] if planner.settings.dry_run else names
    return decoded(planner, {name: annotated.files[name] for name in some})[None]


def detector_model(
    planner: Planner, model: Any, images: Path, annotations: Path, count: int | None
) -> ModelUnderTest:
    """Its input is the first of `count` scored images, or of all that int8 is not calibrated on.

    Raises UsageError for a model or a data set that can give no mAP.
    """
    settings, scratch = planner.settings, planner.writer.scratch
    (opened,) = open_models([model], settings, one_each=True)
    fitting, annotated = _fitted(opened.model), open_annotated(planner, images, annotations)
    quantizes = "int8" in (settings.precision or ["int8"]) and opened.model.precision != "int8"
    calibrates = quantizes and settings.calibration is None
    names, apart = _split(planner, annotated, count, calibrates)
    found = _usable(planner, annotated, names)
    require_some(found, images)
    boxes = true_boxes(annotated.truth, [annotated.matched[name] for name in names])
    if np.concatenate(boxes)[:, 4].all():
        raise UsageError(f"{annotations} has no box in the images to score. Give one that has.")

    stem = f"detector-{len(list(scratch.iterdir()))}"
    kept = planner.writer.arrays / stem  # A search's pick is written once the scratch has gone.
    workload = make_workload(fitting, list(found.files.values()), settings.seed, kept)
    classes, categories = _class_count(fitting, workload), annotated.truth.categories
    if classes and (why := why_unpaired(classes, categories, fitting.metadata.names)):
        raise UsageError(why)
    feed, subset = scratch / f"{stem}-feed.json", scratch / f"{stem}-annotations.json"
    write_feed(feed, fitting, _SCENARIO, found)
    annotated.write(list(found.files), subset)
    workload = replace(
        workload,
        annotated=Annotated(
            len(names) - len(found.broken), *(inside(planner, f) for f in (feed, subset))
        ),
        notices=(*workload.notices, *broken_notices(found)),
        task=box_task(fitting, {}),
    )
    tested = ModelUnderTest(workload, opened.native_files(workload))
    if settings.calibration is not None:
        check_calibration(settings.calibration, [workload])
    if not calibrates or settings.dry_run:
        return tested

    spare = _usable(planner, annotated, apart).files
    samples = spare or dict(list(found.files.items())[:CALIBRATION_IMAGES])
    calibration = scratch / f"calibration-{stem}.npz"
    write_samples(fitting, workload, list(samples.values()), calibration)
    task = box_task(fitting, _labels(fitting, workload, annotated, samples))
    return replace(
        tested,
        workload=replace(workload, task=task),
        calibration=calibration,
        calibration_notices=calibration_notices(len(spare), "Annotate more images"),
    )
