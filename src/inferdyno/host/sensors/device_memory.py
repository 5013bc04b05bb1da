"""The GPU memory that one process holds, as the driver counts it: its context included."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from inferdyno.host.sensors import system as systems
from inferdyno.host.sensors.system import SensorError, System

MemoryReader = Callable[[int], float | None]
_MIB = 1 << 20


def nvidia_bytes(library: Any, handle: Any, pid: int) -> Any:
    """What a process holds on one card; None where that is not known."""
    # A process that uses Vulkan or OpenGL is in the second list, and may be in both.
    for listing in (
        "nvmlDeviceGetComputeRunningProcesses",
        "nvmlDeviceGetGraphicsRunningProcesses",
    ):
        with contextlib.suppress(library.NVMLError):
            held = [p.usedGpuMemory for p in getattr(library, listing)(handle) if p.pid == pid]
            if held:
                return None if None in held else sum(held)  # None: Windows manages the memory.
    return None


def amd_bytes(library: Any, handle: Any, pid: int) -> Any:
    """What a process holds on one card; None where that is not known."""
    with contextlib.suppress(library.AmdSmiException):
        for entry in library.amdsmi_get_gpu_process_list(handle):
            # Before ROCm 6.1 the list holds handles.
            listed = isinstance(entry, dict)
            process = entry if listed else library.amdsmi_get_gpu_process_info(handle, entry)
            if process.get("pid") == pid:
                return process.get("memory_usage", {}).get("vram_mem")
    return None


_VENDORS = (
    (systems.nvml, systems.nvidia_gpus, nvidia_bytes),
    (systems.amd_smi, systems.amd_gpus, amd_bytes),
)


@contextlib.contextmanager
def device_memory_reader(system: System | None = None) -> Iterator[MemoryReader | None]:
    """Gives MiB on all GPUs for a process id, or is None where there is no such sensor.

    A process that no GPU lists gives None: in a container the driver may know it by another id.
    """
    gpus: list[Callable[[int], Any]] = []

    def read(pid: int) -> float | None:
        held = [size for gpu in gpus if isinstance(size := gpu(pid), int) and size > 0]
        return sum(held) / _MIB if held else None

    with contextlib.ExitStack() as stack:
        for start, handles, held_bytes in _VENDORS:
            with contextlib.suppress(SensorError):
                library = stack.enter_context(start(system or systems.this_system()))
                if library is not None:
                    gpus += [partial(held_bytes, library, h) for h in handles(library).values()]
        yield read if gpus else None
