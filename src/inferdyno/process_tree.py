"""A process's descendants, and the memory that they hold with it.

The controller and the workers both ask, so this needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from typing import Sequence

if sys.platform == "linux":
    _LIST_OF_CHILDREN = "/proc/thread-self/children"
    """Some kernels are built without it."""

    def _read(path: str) -> bytes:
        """Empty if the process has ended, or is another user's."""
        with contextlib.suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
        return b""

    def _sizes(path: str) -> dict[bytes, int]:
        rows = (row.split() for row in _read(path).splitlines() if row.endswith(b" kB"))
        return {row[0][:-1]: int(row[1]) * 1024 for row in rows if row[1].isdigit()}

    def _children(pid: int) -> list[int]:
        if pid == os.getpid():
            try:  # One system call, where a walk would read a file for each of an engine's threads.
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return []
        if not os.path.exists(_LIST_OF_CHILDREN):
            every, parent = filter(str.isdigit, os.listdir("/proc")), b"\nPPid:\t%d\n" % pid
            return [int(each) for each in every if parent in _read(f"{each}/status")]
        with contextlib.suppress(OSError):
            lists = [
                _read(f"{pid}/task/{each}/children") for each in os.listdir(f"/proc/{pid}/task")
            ]
            return list(map(int, b" ".join(lists).split()))
        return []

    def resident_and_peak_bytes(pid: int) -> tuple[int, int]:
        """One process's, now and at most; zero if unknown.

        `ru_maxrss` would not do: it inherits the peak of the process that started this one.
        """
        sizes = _sizes(f"{pid}/status")
        return sizes.get(b"VmRSS", 0), sizes.get(b"VmHWM", 0)

    def repeated_bytes(pids: Sequence[int]) -> int:
        """By how much the sum of their resident sizes overstates them, through shared pages.

        A proportional size divides a page among its users. Strangers use the same files, though,
        so pages of files count for no less than in the process that has the most.
        https://docs.kernel.org/filesystems/proc.html
        """
        if len(pids) < 2:
            return 0
        known = [sizes for pid in pids if (sizes := _sizes(f"{pid}/smaps_rollup"))]
        resident = [sizes[b"Rss"] for sizes in known]
        together = sum(sizes[b"Pss"] for sizes in known)
        if of_files := sum(sizes.get(b"Pss_File", 0) for sizes in known):  # From Linux 5.3.
            most = max(_sizes(f"{pid}/status").get(b"RssFile", 0) for pid in pids)
            together += max(0, most - of_files)
        return max(0, sum(resident) - max([together, *resident]))

else:

    def repeated_bytes(pids: Sequence[int]) -> int:
        """Only Linux says which pages processes share."""
        return 0


if sys.platform == "win32":
    _QUERY_LIMITED_INFORMATION, _SNAPSHOT_OF_PROCESSES = 0x1000, 2

    class _Entry(ctypes.Structure):
        """PROCESSENTRY32."""

        _fields_ = (
            ("size", ctypes.c_uint32),
            ("usage", ctypes.c_uint32),
            ("pid", ctypes.c_uint32),
            ("heap", ctypes.c_size_t),
            ("module_and_threads", ctypes.c_uint32 * 2),
            ("parent", ctypes.c_uint32),
            ("priority_and_flags", ctypes.c_uint32 * 2),
            ("name", ctypes.c_char * 260),
        )

    def _ask(pid: int, function: str, *arguments: object) -> None:
        """Call a function on a process. If that fails, it writes nothing."""
        kernel = ctypes.windll.kernel32
        if handle := kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid):
            getattr(kernel, function)(ctypes.c_void_p(handle), *arguments)
            kernel.CloseHandle(ctypes.c_void_p(handle))

    def _created(pid: int) -> int:
        times = [ctypes.c_uint64() for _ in range(4)]
        _ask(pid, "GetProcessTimes", *map(ctypes.byref, times))
        return times[0].value

    def _children(pid: int) -> list[int]:
        kernel, entry, found = ctypes.windll.kernel32, _Entry(ctypes.sizeof(_Entry)), []
        snapshot = ctypes.c_void_p(kernel.CreateToolhelp32Snapshot(_SNAPSHOT_OF_PROCESSES, 0))
        step = kernel.Process32First
        while step(snapshot, ctypes.byref(entry)):
            step = kernel.Process32Next
            # An orphan still names its parent's id, which a later process may have been given.
            if entry.parent == pid and _created(entry.pid) >= _created(pid) > 0:
                found.append(entry.pid)
        kernel.CloseHandle(snapshot)
        return found

    class _Counters(ctypes.Structure):
        """PROCESS_MEMORY_COUNTERS."""

        _fields_ = (
            ("size_and_faults", ctypes.c_uint32 * 2),
            ("peak", ctypes.c_size_t),
            ("resident", ctypes.c_size_t),
            ("pools_and_pagefile", ctypes.c_size_t * 6),
        )

    def resident_and_peak_bytes(pid: int) -> tuple[int, int]:
        """One process's working set, now and at most; zero if unknown."""
        counters = _Counters()
        _ask(pid, "K32GetProcessMemoryInfo", ctypes.byref(counters), ctypes.sizeof(counters))
        return counters.resident, counters.peak

elif sys.platform != "linux":

    def _children(pid: int) -> list[int]:
        if sys.platform != "darwin":
            return []
        pids = (ctypes.c_int * 4096)()
        ctypes.CDLL(None).proc_listchildpids(pid, pids, ctypes.sizeof(pids))
        return list(filter(None, pids))

    def resident_and_peak_bytes(pid: int) -> tuple[int, int]:
        """One process's, now and at most; zero if unknown. Only our own peak can be read."""
        import resource

        own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if sys.platform == "darwin":
            task, task_info = (ctypes.c_uint64 * 12)(), 4  # proc_taskinfo, and its flavour.
            ask = ctypes.CDLL(None).proc_pidinfo
            ask(pid, task_info, ctypes.c_uint64(0), task, ctypes.sizeof(task))
            resident = task[1]
        else:
            import subprocess

            kib = subprocess.run(["/bin/ps", "-o", "rss=", "-p", str(pid)], capture_output=True)
            resident, own_peak = int(kib.stdout or 0) * 1024, own_peak * 1024
        return resident, own_peak if pid == os.getpid() else resident


def descendants(pid: int) -> list[int]:
    """Children first, then theirs, and so on."""
    found = _children(pid)
    for each in found:
        found += [child for child in _children(each) if child not in found]
    return found
