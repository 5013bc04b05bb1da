"""From scenarios and their images to a plan. Images are transcoded here, before any timing."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from inferdyno.datasets import frames
from inferdyno.features.detection.images import (
    CALIBRATION_IMAGES,
    announcer,
    broken_notices,
    calibration_notices,
    decoded,
    drawn,
    open_annotated,
    require_some,
)
from inferdyno.features.pipeline.inputs import (
    Fitting,
    box_task,
    fit_model,
    make_workload,
    write_calibration,
)
from inferdyno.host.conditions import is_virtual
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import open_models
from inferdyno.models.published.opening import is_published
from inferdyno.models.sources import Model, open_model
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnsupportedError, UsageError
from inferdyno.spec.pipeline import DETECTORS, Annotated, ImageFeed, Pipeline, ScenarioSpec
from inferdyno.spec.plan import Failure, Goal, Plan, Progress
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Workload
from inferdyno.stages.recipes import width_and_height

_GOAL = Goal(half_width=0.03, give_up_s=8.0)
_CALIBRATION_FOR_TIMING = 16
_INTERLEAVED_SHARE = 0.5
"""Of a timeout. The rest is for each scenario's own iterations, and for mAP."""
_Images = tuple[frames.Frames, str | None]
"""The images in one format, and the file of their annotations."""


@dataclass(frozen=True)
class Job:
    """Checked scenarios, and all that they share."""

    scenarios: Sequence[ScenarioSpec]
    images: Path
    shared: Pipeline
    """Each scenario's pipeline is this one, with its own scenario, head and images."""
    annotations: Path | None = None
    samples: int | None = None
    """Score only so many images, drawn at random."""
    optional: Sequence[ScenarioSpec] = ()
    """Those whose size a preset chose. A model need only run at one of them."""
    time_s: float | None = None
    only_detectors: bool = False
    timeout_s: float | None = None


def _prepare_images(planner: Planner, job: Job) -> tuple[Mapping[str | None, _Images], list[Path]]:
    """In each format, and any others that are left over to calibrate int8 on."""
    settings, scratch = planner.settings, planner.writer.scratch
    formats = list(dict.fromkeys(scenario.image_format for scenario in job.scenarios))
    if frames.is_video(job.images):
        if job.annotations:
            raise UsageError("--annotations name image files, and --images is a video. Drop one.")
        most = 1 if settings.dry_run else frames.MOST_VIDEO_FRAMES
        made = frames.from_video(job.images, most, formats, scratch / "images", announcer(planner))
        return {image_format: (found, None) for image_format, found in made.items()}, []

    annotated = open_annotated(planner, job.images, job.annotations) if job.annotations else None
    listed = annotated.files if annotated else frames.list_images(job.images)
    if annotated:
        names = drawn(list(annotated.matched), job.samples, settings.seed)
    else:
        names = frames.spread(list(listed), frames.MOST_IMAGES)
    if not annotated and len(names) < len(listed):
        message = f"Of the {len(listed):,} images, {len(names)} at even steps are used."
        planner.notices.append(Notice(Code.IMAGES_SAMPLED, message))
    chosen = {name: listed[name] for name in (names[:10] if settings.dry_run else names)}
    prepared = {}
    for kind, found in decoded(planner, chosen, formats).items():
        require_some(found, job.images)
        subset = scratch / f"annotations-{kind}.json"
        if annotated:
            annotated.write(list(found.files), subset)
        prepared[kind] = found, inside(planner, subset) if annotated else None
    spare = annotated.spare(names) if annotated and _needs_samples(settings) else []
    others = decoded(planner, {name: listed[name] for name in spare})[None]
    return prepared, list(others.files.values())


def _needs_samples(settings: Settings) -> bool:
    return settings.calibration is None and "int8" in settings.precision and not settings.dry_run


def inside(planner: Planner, path: Path) -> str:
    """As the plan names a file of its run folder."""
    return path.relative_to(planner.writer.path).as_posix()


def _named(scenario: ScenarioSpec, model: Model, taken: set[str]) -> ScenarioSpec:
    width, height = scenario.resolution or (0, 0)
    parts = (
        scenario.model_type or model.name,
        width if width == height else f"{width}x{height}",
        scenario.image_format,
        (scenario.batch_size or 1) > 1 and f"batch{scenario.batch_size}",
    )
    name = base = scenario.name or "_".join(map(str, filter(None, parts)))
    number = 1
    while name in taken:
        number += 1
        name = f"{base}_{number}"
    taken.add(name)
    return replace(scenario, name=name)


def write_feed(path: Path, fitting: Fitting, scenario: ScenarioSpec, found: frames.Frames) -> None:
    """What a worker needs to run the stages on these images."""
    files = (
        file.relative_to(path.parent) if file.is_relative_to(path.parent) else file
        for file in found.files.values()
    )
    feed = ImageFeed(
        tuple(map(str, files)),
        tuple(found.files),
        fitting.head,
        tuple(port.name for port in fitting.model.graph.outputs),
        fitting.image_input,
        fitting.sizes_input,
        scenario.confidence,
        scenario.nms,
        fitting.metadata.classes,
        fitting.metadata.names,
    )
    path.write_text(json.dumps(asdict(feed)))


def write_samples(fitting: Fitting, workload: Workload, files: Sequence[Path], path: Path) -> None:
    """For int8, from every one of these images, in order."""
    batch, calls = fitting.image_shape[0], []
    for start in range(0, len(files), batch):
        write_calibration(fitting, workload, files[start : start + batch], path)
        with np.load(path) as call:
            calls.append(dict(call))
    stacks = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
    np.savez(path, **stacks)  # type: ignore[arg-type]


def _fit(job: Job, model: Model, scenario: ScenarioSpec) -> Fitting | Failure:
    try:
        fitting = fit_model(model, scenario)
    except UnsupportedError as error:
        return Failure("unsupported", str(error))
    if job.only_detectors and fitting.head not in (None, *DETECTORS):
        reason = f"The outputs of {model.name} are not those of a known detector."
        return Failure("unsupported", f"{reason} Name its head with `pipeline --head`.")
    return fitting


class _Scenarios:
    """Adds each scenario's workload and cases."""

    def __init__(self, planner: Planner, job: Job) -> None:
        self._planner, self._job, self._settings = planner, job, planner.settings
        self._settings.progress(Progress("Reading the models"))
        paths = dict.fromkeys(scenario.model_path for scenario in job.scenarios)
        self._models = {
            path: open_models([path], self._settings, one_each=True)[0].model
            if is_published(path)
            else open_model(path)
            for path in paths
        }
        self._images, self._spare = _prepare_images(planner, job)
        self._workloads: dict[Fitting, tuple[Workload, Path | None]] = {}
        self._names: set[str] = set()
        self.feeds: dict[int, str] = {}

    def _workload(self, fitting: Fitting, files: Sequence[Path]) -> tuple[Workload, Path | None]:
        """With its calibration. Formats share both, and so share their conversions."""
        if fitting not in self._workloads:
            settings = self._settings
            stem = self._planner.writer.scratch / f"first-{len(self._workloads)}"
            workload = make_workload(fitting, files, settings.seed, stem)
            if self._job.annotations and fitting.head in DETECTORS:
                workload = replace(workload, task=box_task(fitting, {}))
            calibration = settings.calibration
            if _needs_samples(settings):
                calibration = stem.with_name(f"calibration-{len(self._workloads)}.npz")
                most = CALIBRATION_IMAGES if self._job.annotations else _CALIBRATION_FOR_TIMING
                samples = self._spare or frames.spread(files, most)
                write_samples(fitting, workload, samples, calibration)
            self._workloads[fitting] = workload, calibration
        return self._workloads[fitting]

    def _doubts_on_calibration(self) -> tuple[Notice, ...]:
        remedy = "Lower --samples" if self._job.only_detectors else "Add images with no annotations"
        needed = _needs_samples(self._settings)
        return calibration_notices(len(self._spare), remedy) if needed else ()

    def add(self, asked: ScenarioSpec) -> list[int]:
        planner, job, settings = self._planner, self._job, self._settings
        model = self._models[asked.model_path]
        found, annotations = self._images[asked.image_format]
        fitting = _fit(job, model, asked)
        if isinstance(fitting, Failure):
            scenario, head, calibration = asked, None, None
            source = Artifact(str(model.path), model.format, model.precision, ())
            workload = Workload(model.name, model.sha256, model.size_bytes, source, ())
        else:
            shape, head = fitting.image_shape, fitting.head
            scenario = replace(asked, resolution=width_and_height(shape), batch_size=shape[0])
            workload, calibration = self._workload(fitting, list(found.files.values()))
        pipeline = replace(
            job.shared,
            scenario=_named(scenario, model, self._names),
            head=head,
            images=len(found.files) + len(found.broken),
            broken=len(found.broken),
            annotations=annotations,
        )
        notices = (*workload.notices, *broken_notices(found))
        workload = replace(workload, pipeline=pipeline, notices=notices)
        feed = planner.writer.scratch / f"feed-{len(self.feeds)}.json"
        if annotations:
            scored = Annotated(len(found.files), inside(planner, feed), annotations)
            workload = replace(workload, annotated=scored)
        doubts = self._doubts_on_calibration() if annotations else ()
        index = planner.add_model(ModelUnderTest(workload, calibration_notices=doubts))
        if isinstance(fitting, Fitting):
            write_feed(feed, fitting, scenario, found)
            self.feeds[index] = inside(planner, feed)

        own = replace(settings, engine=(scenario.engine,)) if scenario.engine else settings
        planner.engines.check_names({scenario.engine} if scenario.engine else set(), "engine_type")
        planner.settings = replace(settings, calibration=calibration)
        whose = asked.model_path if asked in job.optional else index
        return [
            planner.add_case(
                index,
                choice,
                refusal=fitting if isinstance(fitting, Failure) else None,
                demand=json.dumps([whose, *choice.demand]),
            )
            for named in planner.choices([model.format], own, only_own_engine=True)
            for choice in ([named] if isinstance(fitting, Failure) else planner.rungs(index, named))
        ]


def _time_cap_s(job: Job, cases: int) -> float | None:
    """A timeout only ever shortens measuring: a cap would also lift the limit on patience."""
    usual_s = job.time_s or _GOAL.give_up_s * cases
    share_s = job.timeout_s and job.timeout_s * _INTERLEAVED_SHARE
    return share_s if share_s and share_s < usual_s else job.time_s


def plan_job(planner: Planner, job: Job) -> Plan:
    """All the scenarios take turns in one group, unless the run is to be shared out."""
    settings, scenarios = planner.settings, _Scenarios(planner, job)
    groups = [scenarios.add(scenario) for scenario in job.scenarios]
    if job.shared.watch and (cases := sum(map(len, groups))) > 1:
        raise UsageError(
            f"--watch runs one scenario on one target, and these flags make {cases}. "
            "Name one model, resolution, format and engine."
        )
    for group in groups if settings.shard else [[case for each in groups for case in each]]:
        planner.add_group(group)
    # A frame is long beside a bare call, and images differ: a slice holds several.
    method = settings.method(slice_s=0.05, turns_s=0.8, probe_s=0.6, canary=is_virtual())
    plan = planner.finish(replace(method, time_s=_time_cap_s(job, len(planner.cases))), _GOAL)
    workloads = tuple(
        replace(workload, input_files=(*workload.input_files, scenarios.feeds[index]))
        if index in scenarios.feeds
        else workload
        for index, workload in enumerate(plan.workloads)
    )
    return replace(plan, workloads=workloads)
