"""The energy counters of Intel and AMD processors, from Linux's powercap tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from inferdyno.host.cpus import read_text
from inferdyno.host.sensors.channels import Channel, read_number
from inferdyno.host.sensors.system import SensorError, System
from inferdyno.spec.energy import Part

_WINDOW_S = 0.25
"""The counters move every millisecond."""


def _channel(zone: Path, name: str, part: Part) -> Channel:
    wraps_at_j = None
    with contextlib.suppress(SensorError):
        wraps_at_j = read_number(zone / "max_energy_range_uj") / 1e6
    return Channel(
        f"RAPL {name}",
        part,
        lambda: read_number(zone / "energy_uj") / 1e6,
        window_s=_WINDOW_S,
        wraps_at_j=wraps_at_j,
    )


@contextlib.contextmanager
def rapl_channels(system: System) -> Iterator[list[Channel]]:
    """Packages and their memory. `core`, `uncore`, `psys` and the MMIO copies overlap these."""
    channels = []
    for zone in sorted(system.root.glob("sys/class/powercap/intel-rapl:*")):
        name = read_text(zone / "name") or ""
        if name.startswith("package"):
            channels.append(_channel(zone, name, "host"))
        elif name == "dram":
            channels.append(_channel(zone, f"dram-{zone.name.split(':')[1]}", "dram"))
    yield channels
