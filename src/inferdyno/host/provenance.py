"""What a run records of the machine that it was measured on."""

from __future__ import annotations

import functools
import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

import psutil

from inferdyno import __version__
from inferdyno.host.cpus import ROOT, allowed_cpus, cpu_quota, read_text, usable_cores
from inferdyno.spec.machine import Machine

# The features that decide which kernels an engine can use.
_FEATURES = (
    "sse4", "avx", "fma", "f16c", "amx", "asimd", "neon", "sve", "sme", "i8mm", "bf16", "fphp",
    "dotprod", "fp16",
)  # fmt: skip
_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x1022": "AMD", "0x8086": "Intel"}
_UNITS = {"K": 1 / 1024, "M": 1.0}


def output_of(*command: str) -> str:
    """What a program of the system prints; nothing if it is not there."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _fields(text: str | None) -> dict[str, str]:
    pairs = (row.partition(":") for row in (text or "").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def board_model(root: Path = ROOT) -> str | None:
    """As the device tree names it, such as `Raspberry Pi 5 Model B Rev 1.0`."""
    return (read_text(root / "proc/device-tree/model") or "").strip("\0") or None


def _linux_cpu(root: Path) -> tuple[str, list[str], float | None]:
    info = _fields(read_text(root / "proc/cpuinfo"))
    caches = (root / "sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(size[:-1]) * _UNITS[size[-1]] for size in map(read_text, caches) if size]
    flags = info.get("flags") or info.get("features") or ""
    name = info.get("model name") or board_model(root) or ""
    return name, flags.split(), max(sizes, default=None)


def _macos_cpu() -> tuple[str, list[str], float | None]:
    info = _fields(output_of("sysctl", "hw", "machdep.cpu"))
    present = [key for key, value in info.items() if key.startswith("hw.optional") and value == "1"]
    flags = [key.rpartition(".")[2].removeprefix("feat_") for key in present]
    sizes = [
        int(value) / 2**20
        for key, value in info.items()
        if key.endswith("cachesize") and value.isdigit()
    ]
    return info.get("machdep.cpu.brand_string", ""), flags, max(sizes, default=None)


def _windows_query(table: str, column: str) -> list[str]:
    script = f"(Get-CimInstance {table}).{column}"
    return output_of("powershell", "-NoProfile", "-Command", script).splitlines()


def _windows_cpu() -> tuple[str, list[str], float | None]:
    # Windows has no list of them, and NumPy has already asked the processor.
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    flags = [name.lower() for name, present in features.items() if present]
    names, kib = (_windows_query("Win32_Processor", name) for name in ("Name", "L3CacheSize"))
    return "".join(names[:1]), flags, (int(kib[0]) / 1024 or None) if kib else None


def _linux_accelerators(root: Path) -> list[str]:
    nvidia = root.glob("proc/driver/nvidia/gpus/*/information")
    found = [_fields(read_text(path)).get("model", "NVIDIA GPU") for path in sorted(nvidia)]
    has_nvidia_names = bool(found)
    for kind, pattern in (("GPU", "drm/renderD*"), ("NPU", "accel/accel*")):
        for node in sorted((root / "sys/class").glob(pattern)):
            vendor = _PCI_VENDORS.get(read_text(node / "device/vendor") or "")
            if vendor and not (vendor == "NVIDIA" and has_nvidia_names):
                found.append(f"{vendor} {kind} {read_text(node / 'device/device')}")
    return found


@functools.lru_cache(maxsize=None)
def cpu_kind() -> tuple[str, list[str]]:
    """Its name and its instruction sets."""
    other = {"darwin": _macos_cpu, "win32": _windows_cpu}.get(sys.platform)
    return (other() if other else _linux_cpu(ROOT))[:2]


def describe_machine(root: Path = ROOT) -> Machine:
    """This machine as it is now."""
    if sys.platform == "darwin":
        cpu, flags, cache_mib = _macos_cpu()
        accelerators = [f"{cpu} GPU", "Neural Engine"] if cpu.startswith("Apple") else []
    elif sys.platform == "win32":
        cpu, flags, cache_mib = _windows_cpu()
        accelerators = _windows_query("Win32_VideoController", "Name")
    else:
        cpu, flags, cache_mib = _linux_cpu(root)
        accelerators = _linux_accelerators(root)
    cpus, quota = allowed_cpus(), cpu_quota(root)
    return Machine(
        system=os.environ.get("INFERDYNO_SYSTEM") or platform.node(),
        os=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=cpu or platform.machine(),
        cpu_features=tuple(sorted(flag for flag in flags if flag.startswith(_FEATURES))),
        logical_cpus=os.cpu_count() or len(cpus),
        usable_cores=usable_cores(cpus, root),
        memory_mib=psutil.virtual_memory().total >> 20,
        cache_mib=cache_mib,
        governor=read_text(root / f"sys/devices/system/cpu/cpu{cpus[0]}/cpufreq/scaling_governor"),
        cpu_quota=quota.cpus if quota else None,
        accelerators=tuple(accelerators),
        python=platform.python_version(),
        inferdyno=__version__,
    )
