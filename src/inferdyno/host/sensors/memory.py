"""The memory that another process holds. On a GPU the driver counts it, with its context."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil

from inferdyno.host.sensors import system as systems
from inferdyno.host.sensors.system import SensorError, System, amd_gpus, nvidia_gpus

MemoryReader = Callable[[int], float | None]
_MIB = 1 << 20
_PERIOD_S = 0.01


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
        for start, held_bytes in ((nvidia_gpus, nvidia_bytes), (amd_gpus, amd_bytes)):
            with contextlib.suppress(SensorError):
                library, handles = stack.enter_context(start(system or systems.this_system()))
                gpus += [partial(held_bytes, library, handle) for handle in handles.values()]
        yield read if gpus else None


@contextlib.contextmanager
def memory_trace(pid: int, *, on_device: bool) -> Iterator[array[float]]:
    """Grows by three values a sample: `time.monotonic_ns`, host MiB, and device MiB or NaN."""
    samples, ended = array("d"), threading.Event()
    with device_memory_reader() if on_device else contextlib.nullcontext() as read_device:

        def sample() -> None:
            with contextlib.suppress(psutil.Error):  # Whoever waits on the process reports its end.
                process, due = psutil.Process(pid), time.monotonic()
                while not ended.wait(max(0, due - time.monotonic())):
                    due = max(due + _PERIOD_S, time.monotonic())
                    device_mib = read_device(pid) if read_device else None
                    host_mib = process.memory_info().rss / _MIB
                    samples.extend((time.monotonic_ns(), host_mib, device_mib or math.nan))

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield samples
        finally:
            ended.set()
            thread.join()
