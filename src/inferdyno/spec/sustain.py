"""What long use does to a case."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Moment(NamedTuple):
    """A row of `Endured.array`, for one slice. What the system does not say is NaN."""

    elapsed_s: float
    calls: float
    """All that the process has made so far."""
    call_ns: float
    """The median; or for requests in flight together, the mean."""
    lost_share: float
    resident_mib: float


@dataclass(frozen=True)
class Endured:
    """A case ran flat out in one process."""

    case: int
    array: str
    beside_fresh: tuple[tuple[float, float], ...] = ()
    """If it ended slower: its `call_ns` and a fresh process's, as they then took turns."""
    out_of_room: bool = False
    """It was stopped before it could take all the memory."""


@dataclass(frozen=True)
class Sustained:
    """What `--sustain` found."""

    seconds: float
    last_over_first: float | None
    """A call's time at the end over that at the start, whatever the cause."""
    memory_growth_mib: float | None
    calls: int = 0
    last_over_fresh: float | None = None
    """Where it ended slower: its time over that of a fresh process, in turns with it."""
    trace: tuple[tuple[float, float, float | None], ...] = ()
    """Seconds, a call's milliseconds and resident MiB, at even steps."""
