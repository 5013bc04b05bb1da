"""Another process's memory, sampled a hundred times a second."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from array import array
from collections.abc import Iterator

import psutil

from inferdyno.host.sensors.device_memory import device_memory_reader

_PERIOD_S = 0.01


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
                    host_mib = process.memory_info().rss / 2**20
                    samples.extend((time.monotonic_ns(), host_mib, device_mib or math.nan))

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield samples
        finally:
            ended.set()
            thread.join()
