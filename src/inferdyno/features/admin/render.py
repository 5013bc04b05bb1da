"""What `doctor` prints."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.render.terminal import plain, table
from inferdyno.spec.checkup import Checkup
from inferdyno.spec.words import count


def show_checkup(checkup: Checkup) -> Iterator[RenderableType]:
    """The machine, its engines, its sensors and its noise."""
    machine = checkup.machine
    yield plain(
        f"{machine.cpu}, {count(machine.usable_cores, 'usable core')}, "
        f"{machine.memory_mib / 1024:.0f} GiB, {machine.os}",
        "bold",
    )
    yield plain(f"Accelerators: {', '.join(machine.accelerators) or 'none found'}")
    grid = table("engine", "env", "version", "devices, or what to do", text_columns=4)
    for status in checkup.engines:
        devices = ", ".join(device.name for device in status.devices)
        advice = f"missing: {status.install}" if status.install else status.reason
        last = plain(advice, "yellow") if advice else plain(devices)
        grid.add_row(plain(status.engine), plain(status.env), plain(status.version or "-"), last)
    yield from ("", grid, "")
    for state in dict.fromkeys(checkup.sensors.values()):
        names = (name for name, found in checkup.sensors.items() if found == state)
        yield plain(f"Sensors ({state}): {', '.join(names)}")
    yield from ("", plain("Noise" if checkup.noise else "No source of noise was found.", "bold"))
    yield from (plain(f"- {notice.message}") for notice in checkup.noise)
    yield plain("`inferdyno selftest` measures the smallest change that this machine can resolve.")
