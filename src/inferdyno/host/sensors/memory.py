"""The memory that another process and its descendants hold. On a GPU the driver counts it."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, Callable, Optional

import psutil

from inferdyno.host.sensors import system as systems
from inferdyno.host.sensors.system import SensorError, System, amd_gpus, nvidia_gpus
from inferdyno.process_tree import descendants, repeated_bytes, resident_and_peak_bytes

MemoryReader = Callable[[int], Optional[float]]
_MIB = 1 << 20
_PERIOD_S = 0.01
_SURVEY_S = 0.5
"""Finding descendants and their shared pages is too much work to repeat beside every call."""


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
        sizes = [gpu(each) for each in (pid, *descendants(pid)) for gpu in gpus]
        held = [size for size in sizes if isinstance(size, int) and size > 0]
        return sum(held) / _MIB if held else None

    with contextlib.ExitStack() as stack:
        for start, held_bytes in ((nvidia_gpus, nvidia_bytes), (amd_gpus, amd_bytes)):
            with contextlib.suppress(SensorError):
                library, handles = stack.enter_context(start(system or systems.this_system()))
                gpus += [partial(held_bytes, library, handle) for handle in handles.values()]
        yield read if gpus else None


def _tree(root: int) -> list[int]:
    """Without the launcher that a virtual environment's python.exe is, as the worker counts."""
    below = descendants(root)
    if sys.platform == "win32" and below:
        with contextlib.suppress(psutil.Error):
            if PureWindowsPath(psutil.Process(root).exe()).parent.name == "Scripts":
                return below
    return [root, *below]


def resident_reader(roots: Sequence[int]) -> Callable[[], float]:
    """Gives MiB for these processes and the descendants they have now; zero once all have ended."""
    trees = list(map(_tree, roots))
    repeated = sum(map(repeated_bytes, trees))

    def read() -> float:
        sizes = [resident_and_peak_bytes(pid)[0] for tree in trees for pid in tree]
        # If one has ended since, the pages that it shared are no longer in the sum twice.
        return max(sum(sizes) - repeated, *sizes) / _MIB

    return read


@contextlib.contextmanager
def memory_trace(
    pid: int, *, on_device: bool, loading: Callable[[], bool] = bool
) -> Iterator[array[float]]:
    """Grows by three values a sample: `time.monotonic_ns`, host MiB, and device MiB or NaN.

    While `loading` holds, nothing is timed, so new descendants are looked for at every sample.
    """
    samples, ended = array("d"), threading.Event()
    with device_memory_reader() if on_device else contextlib.nullcontext() as read_device:

        def sample() -> None:
            due = survey_due = time.monotonic()
            while not ended.wait(max(0, due - time.monotonic())):
                due = max(due + _PERIOD_S, time.monotonic())
                if due >= survey_due:
                    survey_due = due if loading() else due + _SURVEY_S
                    read_host = resident_reader([pid])
                device_mib = read_device(pid) if read_device else None
                if host_mib := read_host():  # Whoever waits on the process reports its end.
                    samples.extend((time.monotonic_ns(), host_mib, device_mib or math.nan))

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield samples
        finally:
            ended.set()
            thread.join()
