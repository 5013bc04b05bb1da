"""`inferdyno eval`: accuracy, per-sample latency, memory and energy on the user's samples."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from inferdyno.features.eval.labelled import (
    DEFAULT_SAMPLES,
    announce_downloads,
    boxes_in,
    labelled_model,
    open_data,
    preprocessing_flags,
    refuse_other_inputs,
    select,
)
from inferdyno.features.eval.render.files import write_evaluation
from inferdyno.features.eval.render.table_detectors import detector_tables
from inferdyno.features.eval.scoring import scored_models
from inferdyno.features.eval.suite import SUITE_DATA, SUITE_ENGINES, downloads, members, open_suite
from inferdyno.features.eval.tasks import task_flag
from inferdyno.host.conditions import is_virtual
from inferdyno.measuring.archives import write_archive
from inferdyno.measuring.flags import require_positive
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, ModelOptions, check_options
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import is_module, source_text
from inferdyno.models.sources import open_model
from inferdyno.models.weights import weight_bytes
from inferdyno.render.latex import write_run_tables
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Case, Goal, Plan, Progress
from inferdyno.spec.results import Run

BLAZE_SAMPLES = 10
_GOAL = Goal(half_width=0.05, min_processes=3, give_up_s=4.0)


def _for_a_paper(case: Case, planner: Planner) -> Case:
    """With deterministic kernels, and the sizes of the file that the engine really reads."""
    artifact = case.artifact
    if artifact and not planner.settings.dry_run:
        model = open_model(planner.writer.path / artifact.path)
        artifact = replace(artifact, size_bytes=model.size_bytes, weight_bytes=weight_bytes(model))
    return replace(case, target=replace(case.target, deterministic=True), artifact=artifact)


def _add_suite(
    planner: Planner, sources: Sequence[str], data: str, count: int, flags: Mapping[str, Any]
) -> None:
    settings = planner.settings
    weights = sources and not (settings.random_weights or settings.dry_run)
    announce_downloads(data, settings, downloads(sources) if weights else None)
    selection = select(open_data(data, settings), count, settings.seed)
    targets = settings if settings.engine else replace(settings, engine=SUITE_ENGINES)
    for each in open_suite(planner, sources):
        tested = labelled_model(each, selection, flags, settings, planner.writer)
        planner.add_rivals(tested, targets)


def _finished(planner: Planner) -> Plan:
    settings = planner.settings
    plan = planner.finish(settings.method(canary=is_virtual(), probe_s=1.0), _GOAL)
    return replace(plan, cases=tuple(_for_a_paper(case, planner) for case in plan.cases))


def eval(
    *models: AnyPath | Any,
    data: AnyPath | None = None,
    annotations: AnyPath | None = None,
    samples: int | None = None,
    blaze: bool = False,
    suite: bool = False,
    archive: bool = False,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    task: str | None = None,
    **options: Unpack[ModelOptions],
) -> Run:
    """Score each model on every target, one sample at a time.

    `data` is a `manifest.csv`, a folder with a folder for each class, an archive or its URL,
    `imagenetv2`, or a `.csv` or `.jsonl` file with `text` and `label`. Requests with no labels, as
    `data` or `input_data`, are scored on agreement with the reference, and `task` says whether the
    output is `classes` or an `embedding` where its name does not.
    The models are detectors if `data` is YOLO's `data.yaml`, an export with boxes, or a folder of
    images with COCO `annotations`.
    `samples` defaults to 1000, and `blaze` makes it 10. `suite` stands for thirteen classifiers,
    or for those of them that `models` names.
    Tables go into the run folder's `results/`, and with `archive` into a tarball in this folder.
    The other keywords override the models' own preprocessing.
    """
    settings = check_options(options, ModelOptions)
    require_positive("--samples", samples)
    if blaze and samples:
        raise UsageError(f"--blaze means --samples {BLAZE_SAMPLES}. Drop one of them.")
    if suite and settings.weights:
        raise UsageError("--weights fits one architecture, and --suite has thirteen. Drop one.")
    if suite:
        refuse_other_inputs(settings)
    if not any(map(is_module, models)):
        settings = settings.ignoring("the inputs are the samples", "example_inputs")
    count = BLAZE_SAMPLES if blaze else samples
    flags = preprocessing_flags(resize, crop, interpolation, mean, std, bgr) | task_flag(task)
    sources, images = tuple(map(source_text, models)), data and os.fspath(data)

    def make_plan(planner: Planner) -> Plan:
        given = images or (settings.input_data and os.fspath(settings.input_data))
        if not (suite or (models and given)):
            raise UsageError("Name a model and samples to score: inferdyno eval MODEL --data DIR.")
        scoring = (given or SUITE_DATA, count or DEFAULT_SAMPLES, flags)
        if suite:
            _add_suite(planner, members(sources, settings.shard), *scoring)
        else:
            for tested in scored_models(planner, models, *scoring):
                planner.add_rivals(tested, settings)
        return _finished(planner)

    boxes = (
        None
        if suite or not images
        else boxes_in(images, Path(annotations).expanduser() if annotations else None, settings)
    )
    if annotations is None and boxes is None:
        own = {"data": images, "samples": count, "suite": bool(suite), **flags}
        run = measure(Request("eval", settings, sources, own), make_plan, export=write_evaluation)
    elif not (models and boxes):
        raise UsageError("For mAP, name detectors, and give their images as --data.")
    elif flags:
        raise UsageError(
            f"A detector's head decides how it is run. Drop --{min(flags)}; `inferdyno pipeline` "
            "has flags to change the head."
        )
    else:
        from inferdyno.features.pipeline.api import eval_detectors

        refuse_other_inputs(settings)
        run = eval_detectors(sources, *boxes, count, settings)
        write_run_tables(run, detector_tables(run))
    if archive and run.run_dir:
        settings.progress(Progress(f"Archive: {write_archive(run, Path())}", lasting=True))
    return run
