"""Which of this machine's sensors can be used."""

from __future__ import annotations

import time
from collections.abc import Iterator

from inferdyno.host.conditions import kernel_sensors
from inferdyno.host.sensors import system as systems
from inferdyno.host.sensors.memory import device_memory_reader
from inferdyno.host.sensors.meter import READERS, Meter
from inferdyno.host.sensors.system import System

_TRIAL_S = 0.3


def _rest() -> int:
    time.sleep(_TRIAL_S)
    return 0


def _energy_sensors(system: System) -> Iterator[tuple[str, str]]:
    """Each is tried, since a file that can be opened may still hold a counter that never moves."""
    for name, reader in READERS.items():
        with reader(system) as channels:
            meter = Meter(channels)
            if meter.sound(channels):
                meter.measure(channels, _rest)
        if not channels or not meter.faults:
            yield name, "present" if channels else "absent"
        else:
            state = "partly usable" if meter.sound(channels) else "unusable"
            yield name, f"{state}: {next(iter(meter.faults.values()))}"


def find_sensors(system: System | None = None) -> dict[str, str]:
    """Each as `present`, `absent`, `needs permission`, `unusable: WHY` or `partly usable: WHY`."""
    system = system or systems.this_system()
    found = {**kernel_sensors(system.root), **dict(_energy_sensors(system))}
    with device_memory_reader(system) as reader:
        found["GPU memory"] = "present" if reader else "absent"
    return found
