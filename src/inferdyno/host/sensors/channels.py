"""What every energy reader gives: named counters and power gauges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from inferdyno.host.sensors.system import SensorError, one_line
from inferdyno.spec.energy import Part

Read = Callable[[], float]
"""Raises SensorError."""


@dataclass(frozen=True)
class Channel:
    """One sensor. With both `joules` and `watts`, the counter is checked against the gauge."""

    name: str
    part: Part
    joules: Read | None = None
    watts: Read | None = None
    window_s: float = 1.0
    """The shortest window in which the sensor's update period is a small error."""
    lag_s: float = 0.05
    """How long it takes to follow a change of load."""
    wraps_at_j: float | None = None
    may_rest: bool = False
    """Its block is switched off while unused, so it may truly count nothing."""
    device: str | None = None
    """For a GPU that is a card of its own: `cuda` or `rocm`."""
    uuid: str | None = None
    holds: Callable[[int], bool] = lambda _: False
    """Whether a process has memory on this card."""


def unreadable(name: str, part: Part, reason: str, device: str | None = None) -> Channel:
    """Stands for hardware that is here, so that a total never leaves it out unsaid."""

    def fail() -> float:
        raise SensorError(reason)

    return Channel(name, part, fail, device=device)


def read_number(path: Path) -> int:
    """The whole number in a system file. Raises SensorError."""
    try:
        return int(path.read_bytes())
    except PermissionError as error:
        message = f"Only root may read {path}. Run as root, or: sudo chmod a+r '{path}'"
        raise SensorError(message) from error
    except OSError as error:
        raise SensorError(f"Reading {path} failed: {error.strerror}.") from error
    except ValueError as error:
        raise SensorError(f"{path} holds no number.") from error


def guarded(name: str, errors: type[Exception], read: Read) -> Read:
    """`read`, with a vendor's errors as SensorError."""

    def attempt() -> float:
        try:
            return read()
        except errors as error:
            raise SensorError(f"Reading {name} failed: {one_line(error)}.") from error

    return attempt


def problem_with(read: Read) -> str | None:
    """Why one reading fails; None if it does not."""
    try:
        read()
    except SensorError as error:
        return str(error)
    return None
