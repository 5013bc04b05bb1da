"""The `pipeline` command. The flags of the tool that it replaces take one dash or two."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show, say
from inferdyno.features.pipeline.render.terminal import reading_line, reading_view, show_pipelines
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import Options
from inferdyno.render.terminal import plain
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress, Reading
from inferdyno.spec.results import Run

_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"


def _seconds(flag: str, text: str) -> float:
    """From `90`, or from a duration such as `1h30m`."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise UsageError(f"{flag} cannot take '{text}'. Write it as in 90, 45s, 30m or 1h30m.")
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


def _saving_folder(flag: str, folders: list[Path]) -> Path | bool:
    if len(folders) > 1:
        raise UsageError(f"{flag} takes one folder, or none.")
    return folders[0] if folders else True


_SOURCES = grouped_flags(
    "Sources",
    images=Flag(
        Path,
        "A folder of images, YOLO's data.yaml, or a video to make JPEGs from.",
        alias="-images",
    ),
    video=Flag(list[str], "Clips to decode as a camera's stream would be, each in its turn."),
    model=Flag(list[str], "Files, saved folders, or hf:OWNER/REPO[/FILE].", alias="-model"),
    config=Flag(
        Path,
        "A JSON file of images, models, output folder and limits. Flags override it.",
        alias="-config",
    ),
    scenarios=Flag(Path, "A JSON file of scenarios.", alias="-scenarios"),
    annotations=Flag(
        Path, "COCO's JSON or YOLO's data.yaml. Adds mAP, from an untimed pass over its images."
    ),
    calibration=Flag(
        Path, "An .npz file of samples for int8. Default: images that are not scored, if any."
    ),
)
_PRESETS = grouped_flags(
    "Presets",
    quick=Flag(bool, "416 and 640, JPEG, 50 iterations.", alias="-quick"),
    resolutions=Flag(bool, "224, 416, 512, 640 and 1024, JPEG.", alias="-resolutions"),
    formats=Flag(bool, "JPEG, WebP and PNG at 416.", alias="-formats"),
    models=Flag(bool, "Each model at its own size, JPEG.", alias="-models"),
    comprehensive=Flag(bool, "Every model, resolution and format.", alias="-comprehensive"),
)
_SCENARIO = grouped_flags(
    "Scenario",
    resolution=Flag(list[str], "Such as 640 or 640x384, in place of the preset's.", role="words"),
    image_format=Flag(list[str], "jpeg, webp or png, in place of the preset's.", role="words"),
    batch_size=Flag(list[int], "Default: the model's own, or 1.", role="words"),
    iterations=Flag(int, "Batches in each scenario's run alone. Default: 100."),
    warmup=Flag(int, "Batches before those. Default: 10."),
    concurrency=Flag(
        int,
        "Streams at once in that run, a process each. Default: 1. With --video, the model's calls "
        "in flight, which share --threads.",
    ),
    head=Flag(
        str,
        "yolov5, yolov8, yolox, yolo-end2end, dfine, dfine-raw, detr, detr-sigmoid, classifier, "
        "none. Default: as recognised from the graph.",
        role="name",
    ),
    confidence=Flag(
        list[float],
        "The score that a detection must pass; a scenario for each. Default: 0.5.",
        role="words",
    ),
    nms=Flag(float, "The overlap that suppresses a box. Default: 0.4."),
)
_VIDEO = grouped_flags(
    "Video",
    streams=Flag(list[int], "Numbers of cameras to try, on one model. Default: 1.", role="words"),
    decoder=Flag(
        list[str],
        "software, auto, or hardware: cuda, cuda:1, videotoolbox, vaapi, qsv, d3d11va... "
        "Default: software.",
        role="name",
    ),
    frame_rate=Flag(float, "Each camera's frames a second. Default: the clip's own."),
    deadline=Flag(
        float, "The ms after which a frame is late. Default: 250, or two frames' time if longer."
    ),
    frames=Flag(int, "Take only so many frames from the start of each clip. Default: all."),
    save_detections=Flag(
        list[Path],
        "Write every frame's boxes as COCO JSON, into this folder or else into the run folder.",
        role="output",
        read=_saving_folder,
    ),
    save_video=Flag(
        list[Path],
        "Write the clip with its boxes, into this folder or else into the run folder.",
        role="output",
        read=_saving_folder,
    ),
)
_RESULTS = grouped_flags(
    "Results",
    output=Flag(
        Path,
        "The folder for the JSON and CSV files. Default: benchmark_results.",
        role="output",
        alias="-output",
    ),
    detailed_log=Flag(bool, "Also write every iteration's stages there."),
    save_images=Flag(
        list[Path],
        "Draw the boxes, into this folder or else into the run folder.",
        role="output",
        read=_saving_folder,
    ),
    timeout=Flag(
        str, "For the whole suite, as in 90 or 30m.", role="name", alias="-timeout", read=_seconds
    ),
    watch=Flag(bool, "Keep one scenario running with a live view, until Ctrl-C or for --time."),
    min_fps=Flag(float, "Alert below this frame rate, and exit with status 1."),
    min_map=Flag(float, "Exit with status 1 below this mAP, from 0 to 1. Needs --annotations."),
)


@takes(_SOURCES, _PRESETS, _SCENARIO, _VIDEO, _RESULTS, shared(Options))
def pipeline(**flags: Any) -> int:
    """How many frames a second, from encoded image to detections, and how many cameras?

    With no preset or scenarios, each model runs at its own size on JPEG, in its own engine.
    """
    presets = [name for name in _PRESETS if flags.pop(name, False)]
    command = _watched if flags.pop("watch", False) else inferdyno.pipeline
    return measure_and_show(command, show_pipelines, preset=presets, **flags)


COMMANDS = {"pipeline": pipeline}
