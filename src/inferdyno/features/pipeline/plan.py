"""From scenarios and their images to a plan. Images are transcoded here, before any timing."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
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
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.measuring.sources import open_models
from inferdyno.models.published.opening import is_published
from inferdyno.models.sources import open_model
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnsupportedError, UsageError
from inferdyno.spec.pipeline import DETECTORS, Annotated, ImageFeed, Pipeline, ScenarioSpec
from inferdyno.spec.plan import Failure, Goal, Method, Plan, Progress
from inferdyno.spec.target import Notice
from inferdyno.spec.video import Playback
from inferdyno.spec.workload import Artifact, Workload
from inferdyno.stages.recipes import width_and_height

_GOAL = Goal(half_width=0.03, give_up_s=8.0)
_CALIBRATION_FOR_TIMING = 16
_INTERLEAVED_SHARE = 0.5
"""Of a timeout. The rest is for each scenario's own iterations, and for mAP."""
_Images = tuple[frames.Frames, str | None]
"""The images in one format, and the file of their annotations."""
_Prepared = tuple[Mapping[str | None, _Images], list[Path]]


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
    several_confidences: bool = False


def prepare_images(planner: Planner, job: Job) -> _Prepared:
    """In each format, and any others that are left over to calibrate int8 on."""
    settings, scratch = planner.settings, planner.writer.scratch
    formats = list(dict.fromkeys(scenario.image_format for scenario in job.scenarios))
    if frames.is_video(job.images):
        if job.annotations:
            raise UsageError("--annotations name image files, and --images is a video. Drop one.")
        most = 1 if settings.dry_run else frames.MOST_VIDEO_FRAMES
        made = frames.from_video(job.images, most, formats, scratch / "images", announcer(planner))
        kinds = " and ".join(f"{(kind or 'jpeg').upper()}s" for kind in formats)
        message = (
            f"--images times {kinds} made from up to {frames.MOST_VIDEO_FRAMES} frames of "
            f"{job.images.name}, not the video's own decoding. For that, give it with --video."
        )
        planner.notices.append(Notice(Code.FRAMES_AS_IMAGES, message))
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
    spare = annotated.spare(names) if annotated and needs_samples(settings) else []
    others = decoded(planner, {name: listed[name] for name in spare})[None]
    return prepared, list(others.files.values())


def needs_samples(settings: Settings) -> bool:
    """Whether int8 is to be calibrated on the run's own images."""
    return settings.calibration is None and "int8" in settings.precision and not settings.dry_run


def inside(planner: Planner, path: Path) -> str:
    """As the plan names a file of its run folder."""
    return path.relative_to(planner.writer.path).as_posix()


def unique(name: str, taken: set[str]) -> str:
    """With a number if it is in `taken`, to which it is then added."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    name = next(each for each in itertools.chain([name], numbered) if each not in taken)
    taken.add(name)
    return name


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


class Scenarios:
    """Adds each scenario's workload and cases."""

    def __init__(self, planner: Planner, job: Job, images: Callable[[], _Prepared]) -> None:
        """`images` is called once the models have been opened."""
        self._planner, self._job, self._settings = planner, job, planner.settings
        self._settings.progress(Progress("Reading the models"))
        paths = dict.fromkeys(scenario.model_path for scenario in job.scenarios)
        self._models = {
            path: open_models([path], self._settings, one_each=True)[0].model
            if is_published(path)
            else open_model(path)
            for path in paths
        }
        self._images, self._spare = images()
        self._workloads: dict[Fitting, tuple[Workload, Path | None]] = {}
        self._feeds: dict[int, str] = {}
        self.fit = functools.cache(self._fit)

    def _fit(self, scenario: ScenarioSpec) -> Fitting | Failure:
        model = self._models[scenario.model_path]
        try:
            fitting = fit_model(model, scenario)
        except UnsupportedError as error:
            return Failure("unsupported", str(error))
        if self._job.only_detectors and fitting.head not in (None, *DETECTORS):
            reason = f"The outputs of {model.name} are not those of a known detector."
            return Failure("unsupported", f"{reason} Name its head with `pipeline --head`.")
        return fitting

    def _fitted(self, asked: ScenarioSpec) -> ScenarioSpec:
        """With the size and the batch that its model takes."""
        if isinstance(fitting := self.fit(asked), Failure):
            return asked
        shape = fitting.image_shape
        return replace(asked, resolution=width_and_height(shape), batch_size=shape[0])

    def name(self, asked: ScenarioSpec) -> str:
        """Its own, or one made of its settings. Another scenario may have it too."""
        scenario, several = self._fitted(asked), self._job.several_confidences
        width, height = scenario.resolution or (0, 0)
        parts = (
            scenario.model_type or self._models[asked.model_path].name,
            width if width == height else f"{width}x{height}",
            scenario.image_format,
            (scenario.batch_size or 1) > 1 and f"batch{scenario.batch_size}",
        )
        name = scenario.name or "_".join(map(str, filter(None, parts)))
        return f"{name}_conf{scenario.confidence:g}" if several else name

    def is_optional(self, asked: ScenarioSpec) -> bool:
        """Whether a preset chose its size, so that its model need not take that."""
        return asked in self._job.optional

    def flops(self, asked: ScenarioSpec) -> int | None:
        """Of one call, where the graph shows them."""
        if isinstance(fitting := self.fit(asked), Failure):
            return None
        files = self._images[asked.image_format][0].files
        return self._workload(fitting, list(files.values()))[0].flops

    def choices(self, asked: ScenarioSpec) -> list[Choice]:
        """Its targets."""
        planner, engine, settings = self._planner, asked.engine, self._settings
        planner.engines.check_names({engine} if engine else set(), "engine_type")
        own = replace(settings, engine=(engine,)) if engine else settings
        return planner.choices([self._models[asked.model_path].format], own, only_own_engine=True)

    def _workload(self, fitting: Fitting, files: Sequence[Path]) -> tuple[Workload, Path | None]:
        """With its calibration. Formats share both, and so share their conversions."""
        if fitting not in self._workloads:
            settings = self._settings
            stem = self._planner.writer.scratch / f"first-{len(self._workloads)}"
            workload = make_workload(fitting, files, settings.seed, stem)
            if self._job.annotations and fitting.head in DETECTORS:
                workload = replace(workload, task=box_task(fitting, {}))
            calibration = settings.calibration
            if needs_samples(settings):
                calibration = stem.with_name(f"calibration-{len(self._workloads)}.npz")
                most = CALIBRATION_IMAGES if self._job.annotations else _CALIBRATION_FOR_TIMING
                samples = self._spare or frames.spread(files, most)
                write_samples(fitting, workload, samples, calibration)
            self._workloads[fitting] = workload, calibration
        return self._workloads[fitting]

    def _doubts_on_calibration(self) -> tuple[Notice, ...]:
        remedy = "Lower --samples" if self._job.only_detectors else "Add images with no annotations"
        needed = needs_samples(self._settings)
        return calibration_notices(len(self._spare), remedy) if needed else ()

    def add(
        self,
        asked: ScenarioSpec,
        choices: Sequence[Choice],
        whose: object,
        playback: Playback | None = None,
    ) -> list[int]:
        """A named scenario's cases. One with each `whose` and target must give a result."""
        planner, model, fitting = self._planner, self._models[asked.model_path], self.fit(asked)
        found, annotations = self._images[asked.image_format]
        scenario = self._fitted(asked)
        if isinstance(fitting, Failure):
            head, calibration = None, None
            source = Artifact(str(model.path), model.format, model.precision, ())
            workload = Workload(model.name, model.sha256, model.size_bytes, source, ())
        else:
            head = fitting.head
            workload, calibration = self._workload(fitting, list(found.files.values()))
        pipeline = replace(
            self._job.shared,
            scenario=scenario,
            head=head,
            images=len(found.files) + len(found.broken),
            broken=len(found.broken),
            annotations=annotations,
            playback=playback,
        )
        notices = (*workload.notices, *broken_notices(found))
        workload = replace(workload, pipeline=pipeline, notices=notices)
        feed = planner.writer.scratch / f"feed-{len(self._feeds)}.json"
        if annotations:
            scored = Annotated(len(found.files), inside(planner, feed), annotations)
            workload = replace(workload, annotated=scored)
        doubts = self._doubts_on_calibration() if annotations else ()
        index = planner.add_model(ModelUnderTest(workload, calibration_notices=doubts))
        if isinstance(fitting, Fitting):
            write_feed(feed, fitting, scenario, found)
            self._feeds[index] = inside(planner, feed)

        planner.settings = replace(self._settings, calibration=calibration)
        return [
            planner.add_case(
                index,
                choice,
                refusal=fitting if isinstance(fitting, Failure) else None,
                demand=json.dumps([whose, *choice.demand]),
            )
            for named in choices
            for choice in ([named] if isinstance(fitting, Failure) else planner.rungs(index, named))
        ]

    def finish(self, method: Method, goal: Goal) -> Plan:
        """Each workload's feed becomes the last of its files."""
        plan = self._planner.finish(method, goal)
        workloads = tuple(
            replace(workload, input_files=(*workload.input_files, self._feeds[index]))
            if index in self._feeds
            else workload
            for index, workload in enumerate(plan.workloads)
        )
        return replace(plan, workloads=workloads)


def _time_cap_s(job: Job, cases: int) -> float | None:
    """A timeout only ever shortens measuring: a cap would also lift the limit on patience."""
    usual_s = job.time_s or _GOAL.give_up_s * cases
    share_s = job.timeout_s and job.timeout_s * _INTERLEAVED_SHARE
    return share_s if share_s and share_s < usual_s else job.time_s


def plan_job(planner: Planner, job: Job) -> Plan:
    """All the scenarios take turns in one group, unless the run is to be shared out."""
    settings, taken, groups = planner.settings, set[str](), []
    scenarios = Scenarios(planner, job, lambda: prepare_images(planner, job))
    for number, asked in enumerate(job.scenarios):
        named = replace(asked, name=unique(scenarios.name(asked), taken))
        whose = asked.model_path if scenarios.is_optional(asked) else number
        groups.append(scenarios.add(named, scenarios.choices(asked), whose))
    if job.shared.watch and (cases := sum(map(len, groups))) > 1:
        raise UsageError(
            f"--watch runs one scenario on one target, and these flags make {cases}. "
            "Name one model, resolution, format and engine."
        )
    for group in groups if settings.shard else [[case for each in groups for case in each]]:
        planner.add_group(group)
    # A frame is long beside a bare call, and images differ: a slice holds several.
    method = settings.method(slice_s=0.05, turns_s=0.8, probe_s=0.6, canary=is_virtual())
    return scenarios.finish(replace(method, time_s=_time_cap_s(job, len(planner.cases))), _GOAL)
