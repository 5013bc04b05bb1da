"""`inferdyno pipeline`: frames a second, from encoded images to detections."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from onnx import ModelProto

from inferdyno.datasets import yolo
from inferdyno.features.pipeline.analysis import alert_monitor, timed_out
from inferdyno.features.pipeline.presets import engine_name, from_presets, parse_size, varied
from inferdyno.features.pipeline.render.exports import write_exports
from inferdyno.features.pipeline.scenario_files import (
    MOST_SCENARIOS,
    Config,
    read_config,
    read_scenarios,
)
from inferdyno.features.pipeline.video_flags import video_job
from inferdyno.host.extras import require
from inferdyno.measuring.flags import as_tuple, require_positive, require_whole, unused_argument
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, Options, Settings, check_options
from inferdyno.measuring.planner import Planner
from inferdyno.render.writing import check_writable
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import Pipeline, ScenarioSpec, Watch
from inferdyno.spec.plan import Plan, Progress, Reading
from inferdyno.spec.results import ExitStatus, Run
from inferdyno.store.journal import read_journal

_MOST_STREAMS = 64
_BEFORE_WATCHING_S = 0.5
_Models = Sequence[tuple[str | None, str]]


class PipelineOptions(Options, total=False):
    """The shared options that a pipeline takes."""

    calibration: AnyPath | Any


def require_image_libraries() -> None:
    """Raise UsageError, with the command that installs them, unless they are here."""
    for module in ("cv2", "PIL"):
        require(module, "images", "A pipeline")


def _with_model(scenario: ScenarioSpec, models: _Models) -> ScenarioSpec:
    """One with no model of its own takes that of its type, or the only one."""
    paths = {(kind or "").replace("-", "").lower(): path for kind, path in models}
    only = models[0][1] if len(models) == 1 and None in (models[0][0], scenario.model_type) else ""
    of_type = paths.get(scenario.model_type.replace("-", "").lower()) if scenario.model_type else ""
    return replace(scenario, model_path=scenario.model_path or of_type or only)


def _listed(given: AnyPath | ScenarioSpec | Sequence[ScenarioSpec] | None) -> list[ScenarioSpec]:
    if isinstance(given, str | os.PathLike):
        return read_scenarios(Path(given).expanduser())
    scenarios = list(as_tuple(() if given is None else given))
    if not all(isinstance(scenario, ScenarioSpec) for scenario in scenarios):
        raise UsageError("scenarios takes a file's path, or what ScenarioBuilder.build() returns.")
    return scenarios


def _saving_folder(given: AnyPath | bool, inside_run: str) -> str | None:
    if isinstance(given, bool):
        return inside_run if given else None
    folder = Path(given).expanduser().absolute()
    check_writable(folder / "scenario" / "file")
    return str(folder)


def _check_min_map(min_map: float | None) -> None:
    require_positive("--min-map", min_map, or_zero=True)
    if min_map is not None and min_map > 1:
        raise UsageError(f"--min-map is {min_map:g}. Give mAP from 0 to 1, such as 0.26.")


def pipeline(
    *,
    images: AnyPath | None = None,
    model: AnyPath | ModelProto | Sequence[AnyPath | ModelProto] = (),
    preset: str | Sequence[str] = (),
    config: AnyPath | None = None,
    scenarios: AnyPath | ScenarioSpec | Sequence[ScenarioSpec] | None = None,
    resolution: int | str | Sequence[int | str | Sequence[int]] = (),
    image_format: str | Sequence[str] = (),
    batch_size: int | Sequence[int] = (),
    iterations: int | None = None,
    warmup: int | None = None,
    head: str | None = None,
    confidence: float | Sequence[float] | None = None,
    nms: float | None = None,
    concurrency: int | None = None,
    annotations: AnyPath | None = None,
    save_images: AnyPath | bool = False,
    output: AnyPath | None = None,
    detailed_log: bool = False,
    timeout: float | None = None,
    watch: Callable[[Reading], None] | None = None,
    min_fps: float | None = None,
    min_map: float | None = None,
    video: AnyPath | Sequence[AnyPath] = (),
    streams: int | Sequence[int] = (),
    decoder: str | Sequence[str] = (),
    frame_rate: float | None = None,
    deadline: float | None = None,
    frames: int | None = None,
    save_detections: AnyPath | bool = False,
    save_video: AnyPath | bool = False,
    **options: Unpack[PipelineOptions],
) -> Run:
    """Time every stage from a folder of images, or from video, to detections.

    `preset` is `quick`, `resolutions`, `formats`, `models` or `comprehensive`. `scenarios` is a
    JSON file, or what `ScenarioBuilder` builds. With neither, each model runs at its own size on
    JPEG. A `resolution` is a side, or a text such as `"640x384"`. `watch` keeps one scenario
    running, until Ctrl-C or for `time` seconds, and is called with a reading about every second.

    `video` decodes real clips through overlapping stages, as each number of `streams` at once, and
    each result's `video` says how many cameras kept up. `deadline` is in milliseconds.

    Raises UsageError for bad input, and Interrupted on Ctrl-C. A scenario that fails is a result.
    """
    settings = check_options(options, PipelineOptions)
    filed = Config() if config is None else read_config(Path(config).expanduser())
    if filed.engine and not settings.engine:
        settings = replace(settings, engine=(engine_name(filed.engine),))
    timeout = (filed.timeout_seconds or None) if timeout is None else timeout
    processes = (filed.max_concurrency or 1) if concurrency is None else concurrency
    require_positive("The timeout", timeout)
    require_positive("--min-fps", min_fps)
    _check_min_map(min_map)
    require_whole("The concurrency", processes, 1, _MOST_STREAMS)
    folder = Path(output or filed.output_dir or "benchmark_results").expanduser()
    if not settings.dry_run:
        check_writable(folder / "benchmark_summary.csv")

    named = [os.fspath(path) for path in as_tuple(model)]
    models: _Models = [(None, path) for path in named] if named else [*filed.model_paths.items()]
    presets, sizes = list(as_tuple(preset)), [parse_size(size) for size in as_tuple(resolution)]
    formats, batches = list(as_tuple(image_format)), list(as_tuple(batch_size))
    given = {"iterations": iterations, "head": head, "nms": nms}
    confidences = list(dict.fromkeys(() if confidence is None else as_tuple(confidence)))
    changes: dict[str, Any] = {
        name: value
        for name, value in (given | {"warmup_runs": warmup}).items()
        if value is not None
    }
    listed = [_with_model(scenario, models) for scenario in _listed(scenarios)]
    if listed and not presets and (sizes or formats or batches):
        raise UsageError(
            "Scenarios have their own resolution, format and batch size. Change them there."
        )
    made = from_presets(presets or ([] if listed else ["models"]), models, sizes, formats, batches)
    from_file = isinstance(scenarios, str | os.PathLike)
    saved_to = _saving_folder(save_images, "images")
    flags = {
        "images": images and os.fspath(images),
        "video": [os.fspath(path) for path in as_tuple(video)],
        "model": named,
        **dict.fromkeys(presets, True),
        "config": config and os.fspath(config),
        "scenarios": str(scenarios) if from_file else [f"<{s.name}>" for s in listed],
        "resolution": [f"{width}x{height}" for width, height in sizes],
        "image_format": formats,
        "batch_size": batches,
        **given,
        "confidence": confidences[0] if len(confidences) == 1 else confidences,
        "warmup": warmup,
        "concurrency": concurrency,
        "annotations": annotations and os.fspath(annotations),
        "save_images": save_images if isinstance(save_images, bool) else saved_to,
        "detailed_log": bool(detailed_log),
        "watch": watch and True,
        "min_fps": min_fps,
        "min_map": min_map,
        "streams": list(as_tuple(streams)),
        "decoder": list(as_tuple(decoder)),
        "frame_rate": frame_rate,
        "deadline": deadline,
        "frames": frames,
        "save_detections": save_detections is True or _saving_folder(save_detections, ""),
        "save_video": save_video is True or _saving_folder(save_video, ""),
    }
    played = video_job(flags, settings)
    changes |= {"image_format": None} if played else {}
    listed, made = (varied(part, changes, confidences) for part in (listed, made))
    made = list(dict.fromkeys(made)) if played else made
    if idle := [path for path in named if all(s.model_path != path for s in (*listed, *made))]:
        unused = unused_argument("model", f"no scenario takes {idle[0]}")
        settings = replace(settings, notices=(unused,))
    require_image_libraries()

    def make_plan(planner: Planner) -> Plan:
        from inferdyno.features.pipeline.plan import Job, plan_job

        source, every = images or filed.test_images_path, [*listed, *made]
        if not every or (presets and not made):
            raise UsageError("Name a model with --model, or give --config or --scenarios.")
        if not source and not played:
            raise UsageError("Name a folder of images with --images, or a clip with --video.")
        if not source and annotations:
            raise UsageError("--annotations name image files. Give their folder with --images.")
        require_whole("The number of scenarios", len(every), 1, MOST_SCENARIOS)
        shared = Pipeline(
            every[0],
            concurrency=1 if played else processes,
            save_images=saved_to,
            detailed_log=detailed_log or filed.save_detailed_log,
            min_fps=min_fps,
            min_map=min_map,
            watch=watch and Watch(settings.time or timeout),
        )
        data = Path(source or "").expanduser()
        boxes = Path(annotations or data).expanduser()
        # A folder may hold annotations too, but scoring all of it must be asked for.
        is_annotated = annotations or (data.is_file() and yolo.is_set(data))
        if min_map is not None and not is_annotated:
            raise UsageError("--min-map needs true boxes. Add --images and --annotations.")
        if played and images and not is_annotated:
            raise UsageError(
                "With --video, --images only give mAP. Add their --annotations, or drop --images."
            )
        job = Job(
            every,
            data,
            shared,
            boxes if is_annotated else None,
            optional=() if sizes else made,
            time_s=_BEFORE_WATCHING_S if watch else settings.time,
            timeout_s=timeout,
            several_confidences=len(confidences) > 1,
        )
        if played:
            from inferdyno.features.pipeline.plan_video import plan_video  # It imports PyAV.

            return plan_video(planner, job, played)
        return plan_job(planner, job)

    def export(run: Run) -> Run:
        if run.exit_status != ExitStatus.INTERRUPTED:
            run = run if run.finished else timed_out(run, timeout)
            write_exports(run, read_journal(Path(str(run.run_dir))), folder)
            if not output:
                settings.progress(Progress(f"Results saved to: {folder}", lasting=True))
        return run

    progress = alert_monitor(settings.progress, watch, min_fps) if watch else settings.progress
    monitored = replace(settings, progress=progress)
    until = time.monotonic() + timeout if timeout and not watch else math.inf
    return measure(Request("pipeline", monitored, (), flags, until), make_plan, export=export)


def eval_detectors(
    models: Sequence[str], images: Path, annotations: Path, samples: int | None, settings: Settings
) -> Run:
    """Each model at its own size, on `samples` annotated images or on all."""
    require_image_libraries()

    def make_plan(planner: Planner) -> Plan:
        from inferdyno.features.pipeline.plan import Job, plan_job

        scenarios = [
            ScenarioSpec("", model, image_format=None, iterations=20, warmup_runs=2)
            for model in models
        ]
        shared = Pipeline(scenarios[0])
        job = Job(scenarios, images, shared, annotations, samples, (), settings.time, True)
        return plan_job(planner, job)

    flags = {"data": str(images), "annotations": str(annotations), "samples": samples}
    return measure(Request("eval", settings, tuple(models), flags), make_plan)
