"""The part of psutil that our code uses on a board, from `/proc`. The agent gives it that name."""

from __future__ import annotations

import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

from inferdyno.process_tree import descendants

assert sys.platform == "linux"


class Error(Exception):
    """A process could not be read or signalled."""


class NoSuchProcess(Error):
    """It has ended."""


class AccessDenied(Error):
    """It is another user's."""


class _Memory(NamedTuple):
    total: int
    available: int


class _Times(NamedTuple):
    user: float
    system: float


class _CpuTimes(NamedTuple):
    user: float
    nice: float
    system: float
    idle: float
    iowait: float
    irq: float
    softirq: float
    steal: float


class _Io(NamedTuple):
    read_count: int
    write_count: int
    read_bytes: int
    write_bytes: int


def _numbers(text: str) -> dict[str, int]:
    return {row[0][:-1]: int(row[1]) for row in map(str.split, text.splitlines()) if row}


def _seconds(ticks: str) -> float:
    return int(ticks) / os.sysconf("SC_CLK_TCK")


class Process:
    """This one, by default."""

    def __init__(self, pid: int | None = None) -> None:
        self.pid = os.getpid() if pid is None else pid

    def _read(self, name: str) -> str:
        try:
            return Path(f"/proc/{self.pid}/{name}").read_text(errors="replace")
        except OSError as error:
            if isinstance(error, PermissionError):
                raise AccessDenied from error
            if os.path.exists(f"/proc/{self.pid}"):  # This kernel lacks the file.
                raise
            raise NoSuchProcess from error

    def _signal(self, number: int) -> None:
        try:
            os.kill(self.pid, number)
        except PermissionError as error:
            raise AccessDenied from error
        except ProcessLookupError as error:
            raise NoSuchProcess from error

    def suspend(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def cpu_affinity(self) -> list[int]:
        return sorted(os.sched_getaffinity(self.pid))

    def children(self, recursive: bool) -> list[Process]:
        assert recursive
        return list(map(Process, descendants(self.pid)))

    def cpu_times(self) -> _Times:
        return _Times(*map(_seconds, self._read("stat").rpartition(") ")[2].split()[11:13]))

    def io_counters(self) -> _Io:
        found = _numbers(self._read("io"))
        return _Io(*(found[name] for name in ("syscr", "syscw", "read_bytes", "write_bytes")))


def virtual_memory() -> _Memory:
    kib = _numbers(Path("/proc/meminfo").read_text())
    return _Memory(kib["MemTotal"] << 10, kib["MemAvailable"] << 10)


def cpu_count(logical: bool = True) -> int | None:
    """Physical cores are only asked for where the kernel gives no topology."""
    return os.cpu_count() if logical else None


def cpu_times(percpu: bool) -> list[_CpuTimes]:
    assert percpu
    rows = map(str.split, Path("/proc/stat").read_text().splitlines()[1:])
    return [_CpuTimes(*map(_seconds, row[1:9])) for row in rows if row[0].startswith("cpu")]


def cpu_percent(interval: float, percpu: bool) -> list[float]:
    before = cpu_times(percpu)
    time.sleep(interval)
    spent = (_CpuTimes(*(b - a for a, b in zip(*pair))) for pair in zip(before, cpu_times(percpu)))
    return [100 * (1 - (t.idle + t.iowait) / sum(t)) if sum(t) else 0.0 for t in spent]
