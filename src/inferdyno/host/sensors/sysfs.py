"""Sensors in Linux's sysfs: Intel's and AMD's RAPL counters, and a Jetson's INA3221 rails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from inferdyno.host.cpus import read_text
from inferdyno.host.sensors.channels import Channel, Read, read_number, unreadable
from inferdyno.host.sensors.system import SensorError, System
from inferdyno.spec.energy import Part

_RAPL_WINDOW_S = 0.25
"""The counters move every millisecond."""
_DRIVERS = "sys/bus/i2c/drivers"
_TOTALS = ("VDD_IN", "POM_5V_IN")
_RAIL_LAG_S = 0.3
_NO_TOTAL = "This board has no readable rail for its total power, and rails may not be summed."


def _zone(zone: Path, name: str, part: Part) -> Channel:
    wraps_at_j = None
    with contextlib.suppress(SensorError):
        wraps_at_j = read_number(zone / "max_energy_range_uj") / 1e6
    return Channel(
        f"RAPL {name}",
        part,
        lambda: read_number(zone / "energy_uj") / 1e6,
        window_s=_RAPL_WINDOW_S,
        wraps_at_j=wraps_at_j,
    )


@contextlib.contextmanager
def rapl_channels(system: System) -> Iterator[list[Channel]]:
    """Packages and their memory. `core`, `uncore`, `psys` and the MMIO copies overlap these."""
    channels = []
    for zone in sorted(system.root.glob("sys/class/powercap/intel-rapl:*")):
        name = read_text(zone / "name") or ""
        if name.startswith("package"):
            channels.append(_zone(zone, name, "host"))
        elif name == "dram":
            channels.append(_zone(zone, f"dram-{zone.name.split(':')[1]}", "dram"))
    yield channels


def _hwmon_watts(folder: Path, number: str) -> float:
    millivolts = read_number(folder / f"in{number}_input")
    return millivolts * read_number(folder / f"curr{number}_input") / 1e6


def _iio_watts(folder: Path, number: str) -> float:
    return read_number(folder / f"in_power{number}_input") / 1e3


def _rails(root: Path) -> Iterator[tuple[Path, Read]]:
    """Each rail's file with its name, and its reader."""
    for label in sorted(root.glob(f"{_DRIVERS}/ina3221/*/hwmon/hwmon*/in[1-3]_label")):
        yield label, partial(_hwmon_watts, label.parent, label.name[2])
    for label in sorted(root.glob(f"{_DRIVERS}/ina3221x/*/iio*/rail_name_[0-2]")):
        yield label, partial(_iio_watts, label.parent, label.name[-1])


@contextlib.contextmanager
def jetson_channels(system: System) -> Iterator[list[Channel]]:
    """Every rail under its own name. One that mixes CPU and GPU is filed under neither."""
    rails: dict[str, Channel] = {}
    for label, watts in _rails(system.root):
        name = read_text(label)
        if name is None:  # The older driver shows even the names to root alone.
            reason = f"Only root may read the power rails in {label.parent}. Run as root."
            rails["rails"] = unreadable("Jetson rails", "board", reason)
        elif name != "NC":  # Not connected.
            total = name in _TOTALS
            rails.setdefault(
                name, Channel(name, "board" if total else "rail", watts=watts, lag_s=_RAIL_LAG_S)
            )
    channels = list(rails.values())
    if channels and not any(channel.part == "board" for channel in channels):
        channels.append(unreadable("Jetson total", "board", _NO_TOTAL))
    yield channels
