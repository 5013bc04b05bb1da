"""The `pipeline` command. The flags of the tool that it replaces take one dash or two."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter
from rich.console import Console
from rich.live import Live

import inferdyno
from inferdyno.cli.calling import measure_and_show
from inferdyno.cli.flags import Json, RunFlags, TargetFlags, options_of
from inferdyno.cli.output import say
from inferdyno.features.pipeline.render.terminal import reading_line, reading_view, show_pipelines
from inferdyno.render.terminal import plain
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress, Reading
from inferdyno.spec.results import Run

_SOURCES = Group("Sources", sort_key=-4)
_PRESETS = Group("Presets", sort_key=-3)
_SCENARIO = Group("Scenario", sort_key=-2)
_RESULTS = Group("Results", sort_key=-1)
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"


def _seconds(text: str) -> float:
    """From `90`, or from a duration such as `1h30m`."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise UsageError(f"--timeout cannot take '{text}'. Write it as in 90, 45s, 30m or 1h30m.")
    return sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(_SPAN, text))


def _watched(*, progress: Callable[[Progress], None], **options: Any) -> Run:
    """A view that is redrawn on a terminal, and a line a second in a log."""
    console, raised = Console(stderr=True), set[str]()
    live = Live(console=console, auto_refresh=False, transient=True)

    def show(reading: Reading) -> None:
        if console.is_terminal:
            if not live.is_started:
                console.line()  # Below the progress bar.
                live.start()
            live.update(reading_view(reading), refresh=True)
        else:
            say(reading_line(reading))
        for alert in reading.alerts:
            if alert.code not in raised:
                text = plain(f"Alert at {reading.elapsed_s:.0f} s: {alert.message}", "red")
                console.print(text, soft_wrap=True)
        raised.clear()
        raised.update(alert.code for alert in reading.alerts)

    def step(made: Progress) -> None:
        live.stop()
        progress(made)

    try:
        return inferdyno.pipeline(watch=show, progress=step, **options)
    finally:
        live.stop()


def pipeline(
    *,
    images: Annotated[Path | None, Parameter(alias="-images", group=_SOURCES)] = None,
    model: Annotated[list[str] | None, Parameter(alias="-model", group=_SOURCES)] = None,
    config: Annotated[Path | None, Parameter(alias="-config", group=_SOURCES)] = None,
    scenarios: Annotated[Path | None, Parameter(alias="-scenarios", group=_SOURCES)] = None,
    annotations: Annotated[Path | None, Parameter(group=_SOURCES)] = None,
    calibration: Annotated[Path | None, Parameter(group=_SOURCES)] = None,
    quick: Annotated[bool, Parameter(alias="-quick", group=_PRESETS)] = False,
    resolutions: Annotated[bool, Parameter(alias="-resolutions", group=_PRESETS)] = False,
    formats: Annotated[bool, Parameter(alias="-formats", group=_PRESETS)] = False,
    models: Annotated[bool, Parameter(alias="-models", group=_PRESETS)] = False,
    comprehensive: Annotated[bool, Parameter(alias="-comprehensive", group=_PRESETS)] = False,
    resolution: Annotated[list[str] | None, Parameter(group=_SCENARIO)] = None,
    image_format: Annotated[list[str] | None, Parameter(group=_SCENARIO)] = None,
    batch_size: Annotated[list[int] | None, Parameter(group=_SCENARIO)] = None,
    iterations: Annotated[int | None, Parameter(group=_SCENARIO)] = None,
    warmup: Annotated[int | None, Parameter(group=_SCENARIO)] = None,
    concurrency: Annotated[int | None, Parameter(group=_SCENARIO)] = None,
    head: Annotated[str | None, Parameter(group=_SCENARIO)] = None,
    confidence: Annotated[float | None, Parameter(group=_SCENARIO)] = None,
    nms: Annotated[float | None, Parameter(group=_SCENARIO)] = None,
    output: Annotated[Path | None, Parameter(alias="-output", group=_RESULTS)] = None,
    detailed_log: Annotated[bool, Parameter(group=_RESULTS)] = False,
    save_images: Annotated[
        list[Path] | None, Parameter(group=_RESULTS, consume_multiple=True)
    ] = None,
    timeout: Annotated[str | None, Parameter(alias="-timeout", group=_RESULTS)] = None,
    watch: Annotated[bool, Parameter(group=_RESULTS)] = False,
    min_fps: Annotated[float | None, Parameter(group=_RESULTS)] = None,
    target: TargetFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """How many frames a second, from encoded image to detections?

    With no preset or scenarios, each model runs at its own size on JPEG, in its own engine.

    Parameters
    ----------
    images
        A folder of images, or a video.
    model
        Files, or hf:OWNER/REPO/FILE.
    config
        A JSON file of images, models, output folder and limits. Flags override it.
    scenarios
        A JSON file of scenarios.
    annotations
        A COCO file. Adds mAP, from an untimed pass over every annotated image.
    calibration
        An .npz file of samples for int8. Default: the first 16 images.
    quick
        416 and 640, JPEG, 50 iterations.
    resolutions
        224, 416, 512, 640 and 1024, JPEG.
    formats
        JPEG, WebP and PNG at 416.
    models
        Each model at its own size, JPEG.
    comprehensive
        Every model, resolution and format.
    resolution
        Such as 640 or 640x384, in place of the preset's.
    image_format
        jpeg, webp or png, in place of the preset's.
    batch_size
        Default: the model's own, or 1.
    iterations
        Batches in each scenario's run alone. Default: 100.
    warmup
        Batches before those. Default: 10.
    concurrency
        Streams at once in that run, a process each. Default: 1.
    head
        yolov5, yolov8, yolox, yolo-end2end, dfine, dfine-raw, detr, detr-sigmoid, classifier, none.
        Default: as recognised from the graph.
    confidence
        The score that a detection must pass. Default: 0.5.
    nms
        The overlap that suppresses a box. Default: 0.4.
    output
        The folder for the JSON and CSV files. Default: benchmark_results.
    detailed_log
        Also write every iteration's stages there.
    save_images
        Draw the boxes, into this folder or else into the run folder.
    timeout
        For the whole suite, as in 90 or 30m.
    watch
        Keep one scenario running with a live view, until Ctrl-C or for --time.
    min_fps
        Alert below this frame rate, and exit with status 1.
    """
    if save_images and len(save_images) > 1:
        raise UsageError("--save-images takes one folder, or none.")
    presets = {"quick": quick, "resolutions": resolutions, "formats": formats, "models": models}
    presets["comprehensive"] = comprehensive
    return measure_and_show(
        _watched if watch else inferdyno.pipeline, json, view=show_pipelines, images=images,
        model=model or (), preset=[name for name, chosen in presets.items() if chosen],
        config=config, scenarios=scenarios, annotations=annotations, calibration=calibration,
        resolution=resolution or (), image_format=image_format or (),
        batch_size=batch_size or (), iterations=iterations, warmup=warmup, concurrency=concurrency,
        head=head, confidence=confidence, nms=nms, output=output, detailed_log=detailed_log,
        save_images=save_images[0] if save_images else save_images is not None,
        timeout=None if timeout is None else _seconds(timeout), min_fps=min_fps,
        **options_of(target, limits),
    )  # fmt: skip
