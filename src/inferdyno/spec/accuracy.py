"""Accuracy on samples: how they are prepared, what is recorded, and the figures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
TOP_K = 5
Figure = Literal["top1", "map", "same_top", "cosine"]
"""The one that decides: of a classifier or a detector with labels, or against the reference."""
Noun = Literal["image", "text", "request"]
MOST_KEPT_VALUES = 1 << 25
"""Of one case's outputs on all samples, which agreement needs: 128 MiB."""


@dataclass(frozen=True)
class Crop:
    """From a file to 8-bit pixels. Models with equal crops share those pixels."""

    height: int
    width: int
    resize: int | None
    """The short side before the centre is cut out. None stretches the whole image to fit."""
    interpolation: str = "bilinear"
    channels: int = 3


@dataclass(frozen=True)
class Preprocessing:
    """From a file to a classifier's input."""

    crop: Crop
    mean: tuple[float, ...] | None
    """Of pixels scaled to 0..1. None gives the model raw pixels."""
    std: tuple[float, ...] | None
    channels_last: bool = False
    bgr: bool = False
    origin: str = ""
    """Where the settings came from, for people."""


@dataclass(frozen=True)
class Samples:
    """What a workload is scored on: image files, or else its own set of requests."""

    folder: str
    count: int
    files: str
    """The array of the images' paths from `folder`, or of where the user finds each request."""
    labels: str | None
    """The array of their classes, numbered as this model's outputs are."""
    preprocessing: Preprocessing | None
    requests: str | None = None
    """The array of each one's number in the workload's set."""
    noun: Noun = "image"
    random_weights: bool = False
    mask: int | None = None
    """The input that marks the tokens whose embeddings count."""
    threshold: float | None = None
    """Above it, a lone output means the second of two classes."""


@dataclass(frozen=True)
class Readout:
    """How a worker makes one vector of a call's outputs."""

    output: int = 0
    is_embedding: bool = False
    mask: int | None = None
    path: str | None = None
    """Each vector is appended to this file, as float32."""
    widest: int = MOST_KEPT_VALUES
    threshold: float | None = None


@dataclass(frozen=True)
class Scored:
    """A case ran alone, in a fresh process, on the chunk of samples from `start`."""

    case: int
    start: int
    array: str
    """A record for each readable sample: see `SCORE_FIELDS`."""
    trace: str
    """Rows of nanoseconds, host MiB and device MiB, at 100 Hz from the start of the process."""
    classes: int
    unreadable: tuple[tuple[int, str], ...]
    """Each sample that could not be read, and why."""
    vectors: str | None = None
    """Without labels, the array of each readable sample's scores or embedding."""


SCORE_FIELDS = [
    ("sample", "<i8"),
    ("top", "<i4", (TOP_K,)),
    ("start_ns", "<i8"),
    ("duration_ns", "<i8"),
    ("resident_mib", "<f4"),
    ("peak_mib", "<f4"),
]
"""`top` is padded with -1. The memory is just before the call, and at most during it."""


@dataclass(frozen=True)
class ClassScore:
    """A detector's average precision on one category."""

    name: str
    boxes: int
    map: float
    map50: float
    change: float | None = None


@dataclass(frozen=True)
class Accuracy:
    """Shares from 0 to 1, with 95% intervals."""

    samples: int
    top1: float | None = None
    top5: float | None = None
    map: float | None = None
    map50: float | None = None
    top1_low: float | None = None
    top1_high: float | None = None
    top5_low: float | None = None
    top5_high: float | None = None
    change: float | None = None
    """`figure` less the reference's, paired by sample. None for the reference itself."""
    change_low: float | None = None
    change_high: float | None = None
    lost: tuple[str, ...] = ()
    """The samples that the reference got right and this did not."""
    gained: tuple[str, ...] = ()
    unreadable: dict[str, str] = field(default_factory=dict)
    """The images that were left out, and why."""
    preprocessing: Preprocessing | None = None
    figure: Figure = "top1"
    map_low: float | None = None
    map_high: float | None = None
    by_class: tuple[ClassScore, ...] = ()
    same_top: float | None = None
    """The share of samples whose top class is the reference's."""
    kl: float | None = None
    """The mean divergence from the reference's probabilities, in nats."""
    cosine: float | None = None
    """The mean, between each embedding and the reference's."""
    same_neighbour: float | None = None
    """The share of samples whose nearest other sample is the same as for the reference."""
    noun: Noun = "image"
    paired_with: str | None = None
    """The model or file that `change` is from, where that is another of the user's files."""
    random_weights: bool = False
    fault: str | None = None
    """Set where the figure shows that something is broken: what it shows, and the likely cause."""
    output: str | None = None
    """Without labels, the name of the one that is compared."""


@dataclass(frozen=True)
class SampleTable:
    """NumPy arrays with an entry for each scored sample. NaN is what was not measured."""

    files: Any
    labels: Any
    """None where the samples have none."""
    top: Any
    latency_ms: Any
    host_peak_mib: Any
    host_mean_mib: Any
    device_peak_mib: Any
    device_mean_mib: Any
    trace: Any
    """Rows of seconds, host MiB and device MiB. Processes follow one another without a gap."""
    device_loaded_mib: float | None
    agreement: dict[str, Any] = field(default_factory=dict)
    """Without labels, how each sample compares with the reference's, by column."""
