"""Pipelines on real video: the clip, how it is played, and what is recorded and derived."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

VIDEO_STAGES = ("decode", "prepare", "model", "postprocess")
"""Each has threads of its own, and a bounded queue before the next."""
SOFTWARE, AUTO = "software", "auto"
HARDWARE_DECODERS = (
    "cuda", "videotoolbox", "vaapi", "qsv", "d3d11va", "d3d12va", "dxva2", "vulkan", "vdpau", "drm",
)  # fmt: skip
"""FFmpeg's names for them, in the order in which `auto` tries them."""
MOST_STREAMS = 256
LEAST_PACED_S = 4.0
"""In all of a case's processes, for it to be said to keep up."""
FEWEST_PACED_FRAMES = 4
"""Of each stream in each process, however low its frame rate."""
BOX_COLUMNS = ("frame", "left", "top", "right", "bottom", "score", "class")
FRAME_COLUMNS = ("seconds", "width", "height")


@dataclass(frozen=True)
class Turning:
    """What makes a stored picture upright. The flips come after the transposition."""

    transposed: bool = False
    flipped_across: bool = False
    flipped_down: bool = False


@dataclass(frozen=True)
class Clip:
    """A video file, as its packets and its first frame describe it."""

    path: str
    fingerprint: str
    """Of its size and its two ends."""
    codec: str
    pixel_format: str
    width: int
    """Once upright, like `height`."""
    height: int
    frame_rate: float
    """The mean, where it varies."""
    variable_rate: bool
    packets: int
    """Those that the file holds. Each should give a frame."""
    missing: int = 0
    """Frames that the file declares, and does not hold."""
    damaged: bool = False
    turning: Turning = Turning()


@dataclass(frozen=True)
class Playback:
    """How a case is to play its clip."""

    clip: Clip
    series: str
    """The name of its scenario, less the number of streams."""
    streams: int
    decoder: str
    """`software`, `auto`, or one of `HARDWARE_DECODERS` with any `:DEVICE`."""
    frame_rate: float
    deadline_ms: float
    most_frames: int | None = None
    processes: int = 4
    warm_s: float = 0.5
    flat_out_s: float = 1.5
    paced_s: float = 2.5
    """These three are for each process."""
    save_detections: str | None = None
    save_video: str | None = None
    """Folders, absolute or relative to the run folder."""
    stands_in: bool = False
    """It is only tried if the model fails on the batches of the case that is otherwise alike."""


@dataclass(frozen=True)
class FlatOut:
    """A stretch in which every stream ran as fast as it could. The lists follow `VIDEO_STAGES`."""

    frames: int
    seconds: float
    threads: tuple[int, ...]
    busy_s: tuple[float, ...]
    """Summed over a stage's threads, like `cpu_s`."""
    cpu_s: tuple[float, ...]
    process_cpu_s: float
    """It includes the engine's and the decoders' own threads."""


@dataclass(frozen=True)
class Paced:
    """A stretch in which every stream gave its frames at the set rate."""

    seconds: float
    offered: int
    late: int
    dropped: int


class Trial(NamedTuple):
    """A worker's account of one process's stretches."""

    decoder: str
    decoder_threads: int
    flat_out: FlatOut
    paced: Paced | None
    peak_mib: float | None
    cpu_s: float


@dataclass(frozen=True)
class Played:
    """A fresh process ran a case's streams flat out, and then at their frame rate."""

    case: int
    decoder: str
    decoder_threads: int
    flat_out: FlatOut
    paced: Paced | None
    """None where an earlier process had already fallen far behind."""
    latencies: str | None
    """The file of the nanoseconds from packet to boxes, for each paced frame that was served."""
    peak_mib: float | None
    others_share: float
    """Of the CPUs that it could use, what other processes and the hypervisor took meanwhile."""


class Screening(NamedTuple):
    """The next frames of a clip. There are none once it has ended."""

    frames: tuple[tuple[float, int, int], ...]
    boxes: tuple[tuple[float, ...], ...]
    packets: int
    head: str
    classes: int | None
    peak_mib: float | None


@dataclass(frozen=True)
class Screened:
    """Every frame of the clip went through the stages once, in order and untimed."""

    case: int
    frames: int
    lost: int
    """Frames that the clip should have given, and did not."""
    detections: int
    head: str
    classes: int | None
    peak_mib: float | None
    array: str
    """The `.npz` file of `boxes` and `frames`: rows of `BOX_COLUMNS` and of `FRAME_COLUMNS`."""


@dataclass(frozen=True)
class StageUse:
    """What one stage did while the streams ran flat out."""

    threads: int
    busy_share: float
    """Of its threads' time, what they did not spend waiting on a queue."""
    cpu_ms: float | None
    """For a frame. None where the decoders' own threads cannot be told from the engine's."""


@dataclass(frozen=True)
class VideoFigures:
    """What a video adds to a pipeline's result."""

    clip: Clip
    series: str
    streams: int
    frame_rate: float
    deadline_ms: float
    decoder: str | None = None
    """The one that ran, such as `h264` or `hevc on cuda`."""
    stages: dict[str, StageUse] | None = None
    limit: str | None = None
    """The busiest stage."""
    cpu_share: float | None = None
    """Of the cores that the process could use, while it ran flat out."""
    cpu_ms: float | None = None
    """For a frame, over all its threads."""
    paced: Paced | None = None
    """Summed over the processes."""
    keeps_up: bool | None = None
    """None where the streams were paced too briefly to tell, or had no speed to spare."""
    cameras: int | None = None
    """The most streams of its series and target that were shown to keep up.

    Zero only if a single stream did not. None if no number that was tried settles it."""
    frames: int | None = None
    """Those that the clip gave."""
    lost_frames: int | None = None
