"""A board's temperature, throttling and power mode, and the rest that is asked about it there."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from inferdyno.host.conditions import kernel_sensors
from inferdyno.host.cpus import ROOT, read_text
from inferdyno.host.provenance import board_model, describe_machine, output_of
from inferdyno.spec.boards import HEAT, LOW_VOLTAGE, BoardInfo, BoardState, read_address
from inferdyno.spec.machine import Machine

# https://www.raspberrypi.com/documentation/computers/os.html#get_throttled
_UNDERVOLTED, _CAPPED, _THROTTLED, _SOFT_LIMIT = 1, 2, 4, 8
_SINCE_BOOT = 16
"""The same bits, this far up, stay set once they have been."""
_SLOWS_CLOCKS = re.compile(r"cpufreq|devfreq|balanced|^Processor$")
"""The kinds of cooling device that lower a clock. The others are fans and alerts."""
_NOT_THE_CHIP = re.compile(r"pmic|battery|fan|wifi", re.IGNORECASE)
"""A Jetson's PMIC always reads 50 or 100 °C."""


def _number(path: Path) -> int | None:
    """The sensor of a block that is switched off fails to read."""
    with contextlib.suppress(OSError, ValueError), path.open("rb", buffering=0) as file:
        return int(file.read(32) or b"")
    return None


def _causes(bits: int) -> set[str]:
    heat = bits & (_CAPPED | _SOFT_LIMIT) or bits & (_THROTTLED | _UNDERVOLTED) == _THROTTLED
    return {cause for cause, holds in ((HEAT, heat), (LOW_VOLTAGE, bits & _UNDERVOLTED)) if holds}


class Sensors:
    """Those of the kernel, of a Raspberry Pi's firmware, and of a Jetson's `nvpmodel`."""

    def __init__(self, root: Path = ROOT) -> None:
        def named(pattern: str, name: str) -> dict[Path, str]:
            return {folder: read_text(folder / name) or "" for folder in root.glob(pattern)}

        zones = named("sys/class/thermal/thermal_zone*", "type").items()
        self._zones = [zone / "temp" for zone, kind in zones if not _NOT_THE_CHIP.search(kind)]
        coolers = named("sys/class/thermal/cooling_device*", "type").items()
        self._flags = {c / "cur_state": HEAT for c, kind in coolers if _SLOWS_CLOCKS.search(kind)}
        for monitor, name in named("sys/class/hwmon/hwmon*", "name").items():
            if name == "rpi_volt":
                self._flags[monitor / "in0_lcrit_alarm"] = LOW_VOLTAGE
        # A user's PATH over ssh may lack the folder.
        nvpmodel = shutil.which("nvpmodel") or str(root / "usr/sbin/nvpmodel")
        mode = re.search(r"NV Power Mode: *(\S.*)", output_of(nvpmodel, "-q"))
        self._power_mode = mode[1].strip() if mode else None
        self._vcgencmd, self._bits = shutil.which("vcgencmd"), 0

    def _throttling(self, since_last: bool) -> tuple[str, ...] | None:
        flags = [(cause, _number(path)) for path, cause in self._flags.items()]
        causes = {cause for cause, value in flags if value}
        said = output_of(self._vcgencmd, "get_throttled") if self._vcgencmd else ""
        if firmware := re.search(r"throttled=0x([0-9a-f]+)", said):
            earlier, self._bits = self._bits, int(firmware[1], 16)
            passed = (self._bits & ~earlier) >> _SINCE_BOOT if since_last else 0
            causes |= _causes(self._bits) | _causes(passed)
        known = firmware or any(value is not None for _, value in flags)
        return tuple(sorted(causes)) if known else None

    def read(self, after_s: float = 0, since_last: bool = False) -> BoardState:
        """With `since_last`, throttling that has passed counts too, if the board remembers it."""
        time.sleep(after_s)
        degrees = [milli / 1000 for milli in map(_number, self._zones) if milli and milli > -99_000]
        hottest = round(max(degrees), 1) if degrees else None
        return BoardState(hottest, self._throttling(since_last), self._power_mode)


def board_name(host_name: str, address: str) -> str:
    """Reports take one name for one machine, and every new Pi is called `raspberrypi`."""
    _, host, port = read_address(address)
    if port is None and host in (host_name, f"{host_name}.local"):
        return host_name
    return f"{host_name} ({host}{f':{port}' if port else ''})"


def describe_board(address: str) -> Machine:
    """The machine that this runs on, as it is now."""
    machine, board = describe_machine(), BoardInfo(address, board_model(), Sensors().read())
    name = os.environ.get("INFERDYNO_SYSTEM") or board_name(machine.system, address)
    return replace(machine, system=name, board=board)


def board_sensors(state: BoardState) -> dict[str, str]:
    """As `doctor` lists them."""
    read = {
        "temperature": state.temperature_c,
        "throttling": state.throttling,
        "power mode": state.power_mode,
    }
    own = {name: "absent" if value is None else "present" for name, value in read.items()}
    return {**kernel_sensors(), **own}


def find_python(name: str | None) -> str | None:
    """A path, from the home folder; a virtual environment; or a program on the PATH."""
    if name is None:
        return shutil.which("python3") or sys.executable
    # A virtual environment's Python is a link; following it would leave the environment.
    path = os.path.abspath(os.path.expanduser(name))
    found = shutil.which(os.path.join(path, "bin", "python")) or shutil.which(path)
    return found or shutil.which(name)


def missing_modules(python: str, modules: Sequence[str]) -> list[str]:
    """Those that this Python would not find."""
    script = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"
    found = output_of(python, "-c", script, *modules).split()
    return [module for module in modules if module not in found]
