"""Image pipelines: what a worker is told of one, and what is recorded and derived."""

from __future__ import annotations

from dataclasses import dataclass

from inferdyno.spec.video import Playback

STAGES = ("read", "decode", "resize", "normalise", "transfer", "inference", "postprocess")
IMAGE_FORMATS = ("jpeg", "webp", "png")
DETECTORS = (
    "yolov5",
    "yolov8",
    "yolox",
    "yolo-end2end",
    "dfine",
    "dfine-raw",
    "detr",
    "detr-sigmoid",
    "yolov6",
    "yolo-obb",
)
HEADS = (*DETECTORS, "classifier", "yolo-classifier", "none")
SAMPLE_COLUMNS = ("seconds", "calls", "memory_mib", *STAGES)
"""One stretch of a pipeline's run alone. Its calls, memory and stages' nanoseconds are summed
over the streams."""
LOG_COLUMNS = ("stream", *STAGES, "detections")
"""One call, with its stages in nanoseconds."""


@dataclass(frozen=True)
class ScenarioSpec:
    """A model, and how images reach it. A size or a batch of None is the model's own."""

    name: str
    model_path: str = ""
    model_type: str | None = None
    """A label. The head is recognised from the graph, unless `head` names it."""
    engine: str | None = None
    resolution: tuple[int, int] | None = None
    """Width and height."""
    image_format: str | None = "jpeg"
    """None leaves each image as it is stored."""
    batch_size: int | None = None
    iterations: int = 100
    warmup_runs: int = 10
    head: str | None = None
    confidence: float = 0.5
    nms: float = 0.4


@dataclass(frozen=True)
class ImageFeed:
    """What a worker needs to run the stages. It is a JSON file, the last of `input_files`."""

    files: tuple[str, ...]
    """The images that can be decoded, absolute or relative to the feed's own file."""
    names: tuple[str, ...]
    head: str | None
    """None where the graph does not give its outputs' shapes, so that a first call must."""
    output_names: tuple[str, ...]
    image_input: int
    sizes_input: int | None
    confidence: float
    nms: float
    classes: int | None = None
    """By the model's metadata."""
    class_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Annotated:
    """The images that a detector is scored on. Both files are in the run folder."""

    images: int
    feed: str
    annotations: str
    """A COCO file, whose images are the feed's, in order."""


@dataclass(frozen=True)
class Watch:
    """Run until stopped, or for `seconds`, in place of a number of iterations."""

    seconds: float | None = None


@dataclass(frozen=True)
class Pipeline:
    """The stages around a model, and what is asked of them beside their timing."""

    scenario: ScenarioSpec
    head: str | None = None
    images: int = 0
    broken: int = 0
    """How many of `images` cannot be decoded."""
    concurrency: int = 1
    annotations: str | None = None
    """A COCO file in the run folder, whose images are the feed's, in order."""
    save_images: str | None = None
    """A folder, absolute or relative to the run folder."""
    detailed_log: bool = False
    min_fps: float | None = None
    watch: Watch | None = None
    min_map: float | None = None
    playback: Playback | None = None
    """Set where a video is timed. The images then only check and score the model."""


@dataclass(frozen=True)
class Usage:
    """What processes took from the system. The disk's figures are None where it gives none."""

    user_s: float
    system_s: float
    read_bytes: int | None = None
    """From storage: a file that the system has cached counts for nothing."""
    write_bytes: int | None = None
    read_ops: int | None = None
    write_ops: int | None = None


@dataclass(frozen=True)
class Streamed:
    """A pipeline ran alone, in as many processes at once as its concurrency."""

    case: int
    head: str
    samples: str
    """The file of a row of `SAMPLE_COLUMNS` for each stretch."""
    detections: int
    collections: int
    image_bytes: int
    peak_mib: float | None
    usage: Usage
    log: str | None = None
    """The file of a row of `LOG_COLUMNS` for each call."""


@dataclass(frozen=True)
class Detected:
    """The untimed pass over every image."""

    case: int
    images: int
    array: str | None = None
    """The file of the scored boxes: image, left, top, right, bottom, score and class."""
    map: float | None = None
    map50: float | None = None
    caution: str | None = None
    """Why there is no mAP, or why it may mislead."""
    matches: str | None = None
    """The file of the detections' `Matches`, with the names of the categories and the images."""


def is_near_zero(mean: float | None, at_half: float | None) -> bool:
    """Whether an mAP and its mAP50 are those of a mistake, and not just of a weak model."""
    return mean is not None and at_half is not None and (mean < 0.01 or at_half < 0.05)


@dataclass(frozen=True)
class Sustained:
    """A scenario's own iterations, run alone. Every figure covers all its streams."""

    frames: int
    duration_s: float
    fps: float
    stages_s: dict[str, float]
    memory_mean_mib: float
    memory_end_mib: float
    memory_peak_mib: float | None
    memory_growth_mib: float | None
    collections: int
    image_bytes: int
    usage: Usage
    memory_trace: tuple[tuple[float, float], ...] = ()
    """Seconds and MiB, at up to 100 moments."""


@dataclass(frozen=True)
class PipelineFigures:
    """What a pipeline adds to a result."""

    scenario: ScenarioSpec
    head: str | None
    images: int
    call_ms: float | None = None
    """The mean time of a batch, which the result's `stages_ms` add up to."""
    sustained: Sustained | None = None


def stages_file(array: str) -> str:
    """Beside the file of a process's calls: a row of `STAGES` for each of them."""
    return f"{array[: -len('.npy')]}-stages.npy"
