"""What the workers' machine has free, and what they use of it. Each is asked of their site."""

from __future__ import annotations

import contextlib
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from inferdyno.host.cpus import cpus_of
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.spec.pipeline import Usage
from inferdyno.spec.plan import Failure

_NO_COUNTERS = (AttributeError, OSError, RuntimeError, ValueError, psutil.AccessDenied)
"""macOS has no counters of I/O for a process, and some sandboxes leave them empty."""
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice", "interrupt", "dpc")
"""Linux and Windows also count the last four under other names."""


def available_bytes() -> int:
    """The memory that new processes could take."""
    return int(psutil.virtual_memory().available)


def free_disk_bytes(folder: Path) -> int:
    """On the disk that is to hold it."""
    return shutil.disk_usage(folder.parent).free


def clock_and_busy_s(cpus: Sequence[int]) -> tuple[float, float]:
    """The monotonic clock, and how long these CPUs have worked for anyone."""
    own = (times for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in cpus)
    busy_s = sum(s for t in own for name, s in t._asdict().items() if name not in _NOT_BUSY)
    return time.monotonic(), float(busy_s)


def cpus_used(worker: Worker) -> list[int]:
    """Those that some thread of it may run on."""
    return sorted(cpus_of(worker.pid))


def device_mib(reader: Callable[[int], float | None], worker: Worker) -> float | None:
    """What it holds on GPUs, by a reader from `device_memory_reader`."""
    return reader(worker.pid)


def resident_mib(workers: Sequence[Worker]) -> float:
    """Of them and their descendants."""
    from inferdyno.host.sensors.memory import resident_reader

    return resident_reader([worker.pid for worker in workers])()


@contextlib.contextmanager
def tracing_memory(
    worker: Worker, on_device: bool, loaded: threading.Event
) -> Iterator[Sequence[float]]:
    """As `memory_trace` does."""
    from inferdyno.host.sensors.memory import memory_trace

    with memory_trace(worker.pid, on_device=on_device, loading=lambda: not loaded.is_set()) as seen:
        yield seen


def usage_of(workers: Sequence[Worker]) -> Usage:
    """Their CPU time and I/O so far. Raises WorkerError if one has ended."""
    try:
        # On Windows an environment's Python is a launcher, whose child does the work.
        parents = [psutil.Process(worker.pid) for worker in workers]
        processes = [each for parent in parents for each in (parent, *parent.children(True))]
        times = [process.cpu_times() for process in processes]
        usage = [sum(t.user for t in times), sum(t.system for t in times)]
        with contextlib.suppress(*_NO_COUNTERS):
            counters = [process.io_counters() for process in processes]
            names = ("read_bytes", "write_bytes", "read_count", "write_count")
            usage += [sum(getattr(each, name) for each in counters) for name in names]
    except psutil.NoSuchProcess as error:
        raise WorkerError(Failure("failed", "The engine's process ended.")) from error
    return Usage(*usage)  # type: ignore[arg-type]
