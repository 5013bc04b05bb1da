"""What the controller asks of a worker, what it gets back, and how both cross the pipe.

`worker/main.py` names the function that answers each request.
"""

from __future__ import annotations

import importlib
import json
import threading
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Generic, Mapping, NamedTuple, Sequence, TypeVar

from inferdyno.spec.target import Traits

if TYPE_CHECKING:  # A worker imports a type only when a message holds one.
    from typing import dataclass_transform

    from inferdyno.spec.accuracy import Crop, Preprocessing, Readout
    from inferdyno.spec.generation import Generation, Replies
    from inferdyno.spec.layer_errors import Traced  # noqa: F401
    from inferdyno.spec.layers import Burst, Profiled, SourceNode  # noqa: F401
    from inferdyno.spec.load import Load, Served
    from inferdyno.spec.requests import RequestSet
    from inferdyno.spec.target import EngineInfo, Kernel, Placement, Target  # noqa: F401
    from inferdyno.spec.video import Playback, Screening, Trial  # noqa: F401
    from inferdyno.spec.workload import Artifact, Feed, Kind, Port
else:

    def dataclass_transform(**_):  # It is only for type checkers, and Python 3.8 lacks it.
        return lambda cls: cls


GREETING = b"inferdyno worker\n"
"""A worker's first line. Anything before it was printed by the environment's start-up hooks."""

Reply = TypeVar("Reply")
_FIRST_USE = threading.Lock()


@dataclass_transform(frozen_default=True)
class Request(Generic[Reply]):
    """Subclasses are frozen dataclasses of JSON's scalars, sequences, dicts and `spec`'s records.

    Each becomes one when first used: making them all would add 10 ms to every worker's start.
    """

    def __new__(cls, *_: Any, **__: Any) -> Any:
        with _FIRST_USE:
            return object.__new__(cls if is_dataclass(cls) else dataclass(frozen=True)(cls))


class Fault(NamedTuple):
    """Comes in place of a reply."""

    status: Any
    reason: str


@dataclass(frozen=True)
class Listing:
    """An engine that an environment knows of. `problem` is why a plugin could not be loaded."""

    traits: Traits
    installed: bool
    problem: str | None = None


class ListEngines(Request["Sequence[Listing]"]):
    """Every built-in engine and plugin, without importing a vendor's package."""


class Describe(Request["EngineInfo"]):
    engine: str


class Prepare(Request[None]):
    """Import an engine now, so that its import does not count as loading a model."""

    engine: str


class Fork(Request[None]):
    """Go on as a forked process that prints to `log`."""

    log: str


class EndFork(Request[None]):
    """End that process. Its parent replies, and can fork again."""


class WriteLoader(Request["Sequence[str]"]):
    """The lines of a script that load this artifact for this target."""

    artifact: Artifact
    target: Target


class CpuLimits(NamedTuple):
    """What a worker needs to tell being disturbed from being slow."""

    cpus: float
    """How many threads can run at once, within the affinity mask and the quota."""
    throttle_file: str | None = None
    """The `cpu.stat` of the control group that sets the quota."""


class LoadCase(Request[int]):
    """Replies with the nanoseconds that the engine took to load it."""

    kind: Kind
    target: Target
    artifact: Artifact
    source_inputs: Sequence[Port]
    input_files: Sequence[str]
    limits: CpuLimits
    requests: RequestSet | None = None
    generation: Generation | None = None


class OneCall(NamedTuple):
    call_ns: int
    get_ns: int


class SaveOutputs(Request[OneCall]):
    """Call once and save the outputs, unless they are those that were saved last."""

    path: str


class SaveRequestOutputs(Request[None]):
    """For those of a set that are checked, in order: the file `STEM-NN.npz` of each."""

    stem: str


class Turn(NamedTuple):
    """A worker's account of one slice. `start` counts all the calls that it made before."""

    start: int
    calls: int
    median_ns: int
    """For a stretch of a set of requests, the mean."""
    lost_share: float | None
    throttled: bool
    served: Served | None = None
    total_ns: int = 0


class TimeSlice(Request[Turn]):
    """Re-warm, then time up to `calls` calls within `budget_ns`, and at least one."""

    rewarm_ns: int
    calls: int
    budget_ns: int


class TimeRequests(Request[Turn]):
    """Time a set's requests from `first` on, where `TimeSlice` would repeat request 0."""

    first: int
    calls: int
    warm: bool
    """First make untimed calls: on each shape that is new to the process, and at least one."""


class ServeSlice(Request[Turn]):
    load: Load
    rotation: Sequence[Feed]
    rewarm_ns: int
    budget_ns: int
    seed: int
    first: int = 0
    calls: int = 0
    """Of a set, the requests from `first` on that unpaced servers share, in place of a budget."""


class TimePrompt(Request[Turn]):
    """Empty the cache, and time a prompt's first token: again and again, for `warm_ns`."""

    row: int
    warm_ns: int


class TimeTokens(Request[Turn]):
    """The reply's next tokens."""

    untimed: int
    calls: int


class SaveLogits(Request[None]):
    """`STEM-NN.npz` for each prompt that is checked, fed the tokens of `follow` or else its own."""

    stem: str
    follow: Sequence[str]


class Answered(NamedTuple):
    """The good replies' times to the first token, and to their last. None with no such reply."""

    first: Turn | None
    whole: Turn | None
    replies: Replies


class ServeReplies(Request[Answered]):
    load: Load | None
    seed: int


class ReadMemory(Request[float]):
    """Replies with GB a second."""

    threads: int
    size_bytes: int


class Endure(Request[Turn]):
    """A slice as an application would run it: garbage is collected, and no duration is kept."""

    slice: TimeSlice | TimeRequests | ServeSlice


class SaveTimes(Request["float | None"]):
    """Replies with the MiB that the process has held at most."""

    path: str


class ReadResident(Request["float | None"]):
    """The MiB that the worker and its descendants hold, less our own record of the calls."""


class Observed(NamedTuple):
    placement: Placement
    kernels: tuple[Kernel, ...] | None
    put_ns: int
    device_ns: int | None
    idle_mib: float | None
    loaded_mib: float | None
    peak_mib: float | None


class Inspect(Request[Observed]):
    """What really ran. Only `Unload` may follow."""


class Unload(Request[None]):
    """Free the model, so that this process can load another."""


class IdentifyCard(Request["str | None"]):
    """A CUDA device's UUID, as NVML spells it. The two number cards in different orders."""

    ordinal: int


class Counts(NamedTuple):
    calls: int
    readings: dict[str, Sequence[int]]
    """Each count, and the nanoseconds for which it was wanted and was really counted."""
    problem: str | None
    """Why any are missing."""


class CountEvents(Request[Counts]):
    events: Mapping[str, Sequence[int]]


class StartProfile(Request[None]):
    scratch: str


class ProfileBurst(Request["Burst"]):
    """Warm up, then make the calls that count. Each ends at its number or at its budget."""

    warm_calls: int
    warm_ns: int
    calls: int = 0
    budget_ns: int = 0


class FinishProfile(Request["Profiled"]):
    """Save every call's times as `array`, and the engine's graph as `graph` plus a suffix."""

    case: int
    array: str
    graph: str


class StartTaps(Request[None]):
    """Get ready to save one in `every` of the inner tensors, on each of these requests."""

    scratch: str
    samples: Sequence[int]
    every: int


class SaveTaps(Request[float]):
    """Replies with how far the outputs then are from those of the untapped model."""

    sample: int
    path: str


class StartTrace(Request[int]):
    """Take the reference apart. Replies with the bytes of all its tensors on this request."""

    sample: int
    source: Sequence[SourceNode]


class TraceSample(Request[bool]):
    """Take in what `SaveTaps` wrote. Replies with whether the target's outputs are finite."""

    sample: int
    path: str
    budget_s: float


class FinishTrace(Request["Traced"]):
    case: int


class CropImages(Request["Sequence[str | None]"]):
    """Append each file's pixels to `path`. Replies with why each could not be read, or None."""

    files: Sequence[str]
    crop: Crop
    path: str


class Classified(NamedTuple):
    classes: int
    """Or the size of an embedding."""
    rows: Sequence[Sequence[Any]]
    """They follow `SCORE_FIELDS`, less the sample's number."""


class Classify(Request[Classified]):
    """One timed call on each of these images of a cropped chunk."""

    path: str
    first: int
    count: int
    preprocessing: Preprocessing
    readout: Readout


class ScoreRequests(Request[Classified]):
    """One timed call on each of these requests of the case's set."""

    numbers: Sequence[int]
    readout: Readout


class Stretch(NamedTuple):
    head: str
    calls: int
    began_ns: int
    busy_ns: int
    totals: Sequence[int]
    """The nanoseconds of `STAGES`, and the detections. `log` has them for each call."""
    log: Sequence[Sequence[int]]
    collections: int
    image_bytes: int
    peak_mib: float | None


class RunStretch(Request[Stretch]):
    """Run a pipeline on from image `start` as an application would, with garbage collection on."""

    start: int
    calls: int
    budget_ns: int
    log: bool


class Detections(NamedTuple):
    head: str
    classes: int | None
    found: Sequence[Sequence[Any]]


class AddStages(Request[None]):
    """Make a bare model a pipeline, for `Detect`. `feed` is the file of an `ImageFeed`."""

    feed: str


class Detect(Request[Detections]):
    """One batch's detections at each pair of a confidence and an overlap."""

    start: int
    thresholds: Sequence[tuple[float, float]]


class PlayStreams(Request["Trial"]):
    """Run a pipeline's streams flat out, and paced too if there is a file for the `latencies`."""

    playback: Playback
    cpus: int
    process: int
    latencies: str | None


class ScreenFrames(Request["Screening"]):
    """Go on through the clip, every frame in order, for about this long."""

    playback: Playback
    seconds: float


_SPEC = "inferdyno.spec."


def encode(message: object) -> str:
    """One line of JSON, in which a record is `{"module.Class": [its fields]}`."""
    return json.dumps(_tagged(message))


def decode(line: str | bytes) -> Any:
    """Undoes `encode`, except that every sequence comes back as a tuple."""
    return _untagged(json.loads(line))


def _tagged(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    for record in type(value).__mro__:  # The controller lacks a plugin's subclasses.
        if record.__module__.startswith(_SPEC):
            names = vars(record).get("_fields") or vars(record)["__dataclass_fields__"]
            tag = f"{record.__module__[len(_SPEC) :]}.{record.__name__}"
            return {tag: [_tagged(getattr(value, name)) for name in names]}
    if is_dataclass(value):  # A plugin's own, which the controller will take for one of ours.
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {"dict": _tagged(list(value.items()))}
    return [_tagged(item) for item in value] if isinstance(value, (list, tuple)) else value


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_untagged, value))
    if not isinstance(value, dict):
        return value
    ((tag, values),) = value.items()
    if tag == "dict":
        return dict(_untagged(values))
    module, name = tag.split(".")
    record = getattr(importlib.import_module(_SPEC + module), name)
    if not isinstance(record, type) or record.__module__ != _SPEC + module:
        raise TypeError(f"{tag} is no record.")
    return record(*_untagged(values))
