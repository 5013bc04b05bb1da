"""The energy that an Apple chip reports for its own blocks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from inferdyno.host.extras import install_command
from inferdyno.host.sensors.channels import Channel, guarded, problem_with, unreadable
from inferdyno.host.sensors.system import SensorError, System, one_line
from inferdyno.spec.energy import Part

_BLOCKS: tuple[tuple[str, Part, str], ...] = (
    ("Apple CPU", "host", "cpu_total_mj"),
    ("Apple DRAM", "dram", "dram_mj"),
    ("Apple GPU", "gpu", "gpu_mj"),
    ("Apple Neural Engine", "npu", "ane_mj"),
)


def _channel(monitor: Any, name: str, part: Part, field: str) -> Channel:
    def count() -> float:
        millijoules: int | None = getattr(monitor.get_cumulative_energy(), field, None)
        if millijoules is None:
            raise SensorError(f"This Mac reports no energy for {name}.")
        return millijoules / 1e3

    return Channel(name, part, guarded(name, RuntimeError, count), may_rest=part in ("gpu", "npu"))


def _channels(system: System) -> list[Channel]:
    try:
        monitor = system.load("zeus_apple_silicon").AppleEnergyMonitor()
    except ImportError:
        command = install_command("sensors")
        reason = f"Reading a Mac's energy needs Apple silicon and an extra. Run: {command}"
    except RuntimeError as error:
        reason = f"This Mac's energy counters did not start: {one_line(error)}."
    else:
        channels = (_channel(monitor, *block) for block in _BLOCKS)
        # Not every chip counts its memory.
        return [
            c for c in channels if not (c.part == "dram" and c.joules and problem_with(c.joules))
        ]
    return [unreadable(name, part, reason) for name, part, _ in _BLOCKS]


@contextlib.contextmanager
def apple_channels(system: System) -> Iterator[list[Channel]]:
    """CPU, memory, GPU and Neural Engine. The chip models these rather than metering them."""
    yield _channels(system) if system.platform == "darwin" else []
