"""What a run folder records as it arrives. Raw readings only: figures are derived from these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from inferdyno.spec.accuracy import Scored
from inferdyno.spec.boards import Sensed
from inferdyno.spec.convolutions import Counted, ImportedTimes, Trained
from inferdyno.spec.energy import Metered
from inferdyno.spec.generation import Bandwidth, Replies
from inferdyno.spec.history import Probed, Ranged
from inferdyno.spec.layer_errors import Traced
from inferdyno.spec.layers import Profiled
from inferdyno.spec.load import Arrivals, Served
from inferdyno.spec.pipeline import Detected, Streamed
from inferdyno.spec.plan import Failure
from inferdyno.spec.profiles import ProfileRead
from inferdyno.spec.results import Memory
from inferdyno.spec.sustain import Endured
from inferdyno.spec.target import Kernel, Placement
from inferdyno.spec.video import Played, Screened

DISTURBED_SHARE = 0.1
"""A slice is disturbed if its threads lost this share of it to others."""
BUSY_HOST_ROUNDS = 3
"""This many rounds on a busy host are worth one on a calm one."""


def is_quiet(lost_share: float | None) -> bool:
    """Whether a slice counts. One with no evidence either way does."""
    return lost_share is None or lost_share < DISTURBED_SHARE


@dataclass(frozen=True)
class OutputCheck:
    """Outputs against a reference. `passed` is None where the inputs cannot decide."""

    passed: bool | None
    error: float | None = None
    reason: str | None = None
    requests: int | None = None
    """How many of a set it covers."""
    worst: int | None = None
    """The number of the request that went most wrong, where any did by itself."""
    same_top: float | None = None
    """For a language model, whose `error` is a KL: the share of positions with the same token."""
    error_high: float | None = None


@dataclass(frozen=True)
class WarmUp:
    """What watching a case's first calls showed."""

    calls: int
    """How many calls it took to reach its steady speed."""
    call_ns: int
    """About how long a call then takes; only for sizing the measurement."""
    settled: bool
    spiky: bool = False
    """Some undisturbed calls were far longer than the rest, so a short look could miss them."""


@dataclass(frozen=True)
class Inspected:
    """A case ran alone: its cold start, its memory, what really ran, and whether it was right."""

    case: int
    placement: Placement
    kernels: tuple[Kernel, ...] | None
    load_ns: int
    put_ns: int
    get_ns: int
    first_call_ns: int
    memory_mib: Memory
    warm_up: WarmUp
    array: str
    """The file of every call's duration in nanoseconds, in order."""
    check: OutputCheck
    peer_check: OutputCheck | None = None
    device_ns: int | None = None
    """The median of the device's own timing of a call, where the engine gives one."""
    resident: tuple[tuple[int, float], ...] = ()
    """While its warm-up was watched: the calls made so far, and the MiB that it then held."""


@dataclass(frozen=True)
class Slice:
    """One turn. Its timed calls are `array[start:start + calls]`; all other calls are warm-ups."""

    round: int
    start: int
    calls: int
    lost_share: float | None
    """Time lost to other processes or the hypervisor, over the slice's length."""
    throttled: bool = False
    served: Served | None = None
    host_share: float = 0.0
    """The share of its speed that a CPU lacked beside the slice, as another guest used its core."""
    arrivals: Arrivals | None = None


@dataclass(frozen=True)
class ProcessTimes:
    """Every call that one process made on one case."""

    case: int
    array: str
    load_ns: int
    slices: tuple[Slice, ...]
    import_ns: int | None = None
    """From its start until it began to load. Only for a new process that started alone."""
    peak_mib: float | None = None
    """Likewise."""
    prompts: tuple[Slice, ...] = ()
    """A language model's times to the first token. Its `slices` are of the later tokens."""
    replies: tuple[Replies, ...] = ()
    """A server's, for each turn. One with no good reply has no slice."""


@dataclass(frozen=True)
class Timed:
    """One replicate of a group: a fresh process for each of its cases."""

    group: int
    interleaved: bool
    """False where the cases did not fit in memory or on a GPU together, and ran in sequence."""
    elapsed_s: float
    processes: tuple[ProcessTimes, ...]


@dataclass(frozen=True)
class Failed:
    """A case is out of the run."""

    case: int
    failure: Failure


@dataclass(frozen=True)
class Finished:
    """The run ended by itself, and there is nothing to resume."""

    elapsed_s: float


Event = Union[
    Inspected, Timed, Failed, Finished, Scored, Metered, Streamed, Detected, Profiled, ProfileRead,
    Counted, ImportedTimes, Trained, Endured,
    Ranged, Probed,
    Traced, Bandwidth,
    Played, Screened, Sensed,
]  # fmt: skip
"""Each is stored under its class's name in lower case, so none may be renamed."""
