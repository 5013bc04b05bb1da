"""Joules over a window, from counters that wrap or stick and from gauges that must be sampled."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from inferdyno.host.sensors import system as systems
from inferdyno.host.sensors.apple import apple_channels
from inferdyno.host.sensors.channels import Channel, problem_with
from inferdyno.host.sensors.gpus import amd_channels, nvidia_channels
from inferdyno.host.sensors.sysfs import jetson_channels, rapl_channels
from inferdyno.host.sensors.system import SensorError, System
from inferdyno.spec.energy import Reading, Window

READERS = {
    "RAPL energy": rapl_channels,
    "NVIDIA energy": nvidia_channels,
    "AMD GPU energy": amd_channels,
    "Jetson power rails": jetson_channels,
    "Apple energy": apple_channels,
}
_GAUGE_POLL_S = 0.02
_COUNTER_POLL_S = 0.25
"""No counter wraps twice in this: the smallest range, 65 kJ, lasts for a minute."""
_MOST_WATTS = 5000.0
"""No one package or card draws this. A counter that was reset, taken for wrapped, seems to."""
_AGREEMENT = 1.5

_Samples = list[tuple[float, float]]
"""Times and values."""


def _counted(channel: Channel, samples: _Samples) -> float:
    total, moved_at, stalled = 0.0, samples[0][0], False
    for (_, before), (now, after) in pairwise(samples):
        step = after - before
        if step < 0 and channel.wraps_at_j:
            step += channel.wraps_at_j
        if step < 0:
            raise SensorError(f"The counter of {channel.name} went backwards.")
        total += step
        moved_at = now if step else moved_at
        stalled |= now - moved_at > channel.window_s / 2
    if (stalled or not total) and not channel.may_rest:
        raise SensorError(f"The counter of {channel.name} is stuck.")
    if total > _MOST_WATTS * (samples[-1][0] - samples[0][0]):
        raise SensorError(f"The counter of {channel.name} jumped by {total:.0f} J.")
    return total


def _integrated(channel: Channel, samples: _Samples) -> float:
    total = sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(samples))
    if total <= 0:
        raise SensorError(f"{channel.name} reads no power.")
    return total


class _Track:
    """One channel's samples in one window."""

    def __init__(self, channel: Channel, failure: str | None) -> None:
        self.channel, self.failure = channel, failure
        self.counts: _Samples = []
        self.powers: _Samples = []

    def sample(self, clock: Callable[[], float]) -> None:
        for read, samples in (
            (self.channel.joules, self.counts),
            (self.channel.watts, self.powers),
        ):
            if read is not None and self.failure is None:
                try:
                    value = read()
                    samples.append((clock(), value))
                except SensorError as error:
                    self.failure = str(error)

    def joules(self, frozen: bool) -> float:
        """`frozen`: the gauge has shown one value, both idle and under load."""
        if self.failure is not None:
            raise SensorError(self.failure)
        if not self.powers or (frozen and self.counts):
            return _counted(self.channel, self.counts)
        gauged = _integrated(self.channel, self.powers)
        if frozen:
            raise SensorError(f"{self.channel.name} is stuck at {self.powers[0][1]:g} W.")
        with contextlib.suppress(SensorError):
            counted = _counted(self.channel, self.counts) if self.counts else 0
            if 1 / _AGREEMENT < counted / gauged < _AGREEMENT:
                return counted
        return gauged


class Meter:
    """This machine's channels. `faults` says, by name, why some cannot be used."""

    def __init__(
        self, channels: Sequence[Channel], clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.channels, self._clock = list(channels), clock
        self.faults: dict[str, str] = {}
        self._idle_powers: dict[str, set[float]] = {}
        for channel in channels:
            read = channel.joules or channel.watts
            if read and (problem := problem_with(read)):
                self.faults[channel.name] = problem

    def sound(self, channels: Sequence[Channel]) -> list[Channel]:
        """Those of them with no known fault."""
        return [channel for channel in channels if channel.name not in self.faults]

    def measure(self, channels: Sequence[Channel], work: Callable[[], int]) -> Window:
        """The energy of `work`, which returns how many calls it made: none for an idle window.

        A channel that fails while idle is not read again.
        """
        tracks = [_Track(channel, self.faults.get(channel.name)) for channel in channels]
        gauges = any(channel.watts for channel in self.sound(channels))
        done = threading.Event()

        def sample() -> None:
            for track in tracks:
                track.sample(self._clock)

        def poll() -> None:
            while not done.wait(_GAUGE_POLL_S if gauges else _COUNTER_POLL_S):
                sample()

        poller = threading.Thread(target=poll, daemon=True)
        started = self._clock()
        sample()
        poller.start()
        try:
            calls = work()
        finally:
            done.set()
            poller.join()
        seconds = self._clock() - started
        sample()
        return Window(round(seconds, 6), tuple(self._reading(t, calls) for t in tracks), calls)

    def _reading(self, track: _Track, calls: int) -> Reading:
        name, part = track.channel.name, track.channel.part
        powers = {watts for _, watts in track.powers}
        if not calls:
            self._idle_powers[name] = powers
        # A rail that the case does not use may truly stay as it was.
        frozen = bool(calls) and len(powers) == 1 and powers == self._idle_powers.get(name)
        try:
            return Reading(name, part, round(track.joules(frozen and part != "rail"), 6))
        except SensorError as error:
            if not calls and part != "rail":
                self.faults[name] = str(error)
            return Reading(name, part, None, str(error))


@contextlib.contextmanager
def open_meter(system: System | None = None) -> Iterator[Meter]:
    """Every energy sensor that is here, readable or not. Takes one reading of each."""
    chosen = system or systems.this_system()
    with contextlib.ExitStack() as stack:
        yield Meter([c for reader in READERS.values() for c in stack.enter_context(reader(chosen))])
