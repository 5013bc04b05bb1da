"""What will make a machine's timings noisy, and what its kernel can say of that."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

from inferdyno.host.cpus import ROOT, read_text
from inferdyno.host.sites import current_site
from inferdyno.spec.codes import Code
from inferdyno.spec.machine import Machine
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count

_SENSORS = {
    "scheduling delays": "proc/self/schedstat",
    "CPU frequency": "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq",
    "CPU counters": "sys/bus/event_source/devices/[ca][pr][um]*/type",
}
_BUSY_CORES = 0.3


def _has_hypervisor(root: Path = ROOT) -> bool:
    return " hypervisor" in (read_text(root / "proc/cpuinfo") or "")


def is_virtual() -> bool:
    """Whether the workers' machine is a guest of a hypervisor, as far as Linux on x86 says."""
    return current_site().call(_has_hypervisor)


def kernel_sensors(root: Path = ROOT) -> dict[str, str]:
    """Each as `present`, `absent` or `needs permission`."""
    found = {}
    for name, pattern in _SENSORS.items():
        path = next(root.glob(pattern), None)
        readable = path is not None and os.access(path, os.R_OK)
        found[name] = "absent" if path is None else "present" if readable else "needs permission"
    return found


def busy_cores() -> float:
    """How many cores' worth of work other processes are doing now. Blocks for a moment."""
    return sum(psutil.cpu_percent(interval=0.3, percpu=True)) / 100


def noise_sources(machine: Machine, busy: float, root: Path = ROOT) -> list[Notice]:
    """Each with what it does to timings, and what helps."""
    cpu = root / "sys/devices/system/cpu"
    turbo = (
        read_text(cpu / "intel_pstate/no_turbo") == "0" or read_text(cpu / "cpufreq/boost") == "1"
    )
    battery = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
    conditions = {
        Code.BUSY: (
            busy > _BUSY_CORES,
            f"Other processes are using {busy:.1f} cores. Runs wait for quiet, and take longer.",
        ),
        Code.VIRTUAL_MACHINE: (
            _has_hypervisor(root),
            "This is a virtual machine. Other guests can shift times; ratios hold up better.",
        ),
        Code.GOVERNOR: (
            machine.governor not in (None, "performance"),
            f"The CPU governor is '{machine.governor}', so the clock follows the load. "
            "'performance' holds it.",
        ),
        Code.TURBO: (turbo, "Turbo is on, so the clock falls as the chip warms up."),
        Code.SMT: (
            read_text(cpu / "smt/active") == "1",
            "Each core runs several threads, so another process can slow ours without delaying it.",
        ),
        Code.QUOTA: (
            machine.cpu_quota is not None,
            f"A quota allows {machine.cpu_quota} CPUs. "
            f"More than {count(machine.usable_cores, 'thread')} will be throttled.",
        ),
        Code.BATTERY: (
            battery is not None and battery.power_plugged is False,
            "The machine is on battery, which lowers its clocks. Plug it in.",
        ),
        Code.NO_NOISE_EVIDENCE: (
            not (root / _SENSORS["scheduling delays"]).exists(),
            "The system does not report scheduling delays, so disturbed slices are kept.",
        ),
    }
    return [Notice(code, message) for code, (holds, message) in conditions.items() if holds]
