"""The power rails of a Jetson board, from either of its two INA3221 drivers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from inferdyno.host.cpus import read_text
from inferdyno.host.sensors.channels import Channel, Read, read_number, unreadable
from inferdyno.host.sensors.system import System

_DRIVERS = "sys/bus/i2c/drivers"
_TOTALS = ("VDD_IN", "POM_5V_IN")
_LAG_S = 0.3
_NO_TOTAL = "This board has no readable rail for its total power, and rails may not be summed."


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
                name, Channel(name, "board" if total else "rail", watts=watts, lag_s=_LAG_S)
            )
    channels = list(rails.values())
    if channels and not any(channel.part == "board" for channel in channels):
        channels.append(unreadable("Jetson total", "board", _NO_TOTAL))
    yield channels
