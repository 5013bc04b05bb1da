"""This process's resident memory, in MiB, from the system's own high-water mark.

The mark catches a spike however short it is, which no sampling can.
"""

from __future__ import annotations

import contextlib
import os
import sys

_MIB = 1 << 20

if sys.platform == "linux":

    def resident_and_peak() -> tuple[float | None, float | None]:
        """Now, and at most. `ru_maxrss` would not do: it inherits the controller's peak."""
        with open("/proc/self/status", "rb") as status:
            kib = {row.split()[0]: int(row.split()[1]) for row in status if row.endswith(b"kB\n")}
        resident, peak = kib.get(b"VmRSS:"), kib.get(b"VmHWM:")
        return resident and resident / 1024, peak and peak / 1024

elif sys.platform == "win32":

    def resident_and_peak() -> tuple[float | None, float | None]:
        """The working set now, and at most, from PROCESS_MEMORY_COUNTERS."""
        import ctypes

        class Counters(ctypes.Structure):
            _fields_ = (
                ("size_and_faults", ctypes.c_uint32 * 2),
                ("peak", ctypes.c_size_t),
                ("resident", ctypes.c_size_t),
                ("pools_and_pagefile", ctypes.c_size_t * 6),
            )

        counters, this_process = Counters(), ctypes.c_void_p(-1)
        read = ctypes.windll.psapi.GetProcessMemoryInfo
        if not read(this_process, ctypes.byref(counters), ctypes.sizeof(counters)):
            return None, None
        return counters.resident / _MIB, counters.peak / _MIB

else:

    def resident_and_peak() -> tuple[float | None, float | None]:
        """Now, and at most. macOS counts `ru_maxrss` in bytes, and the BSDs in KiB."""
        import resource
        import subprocess

        kib = subprocess.check_output(["/bin/ps", "-o", "rss=", "-p", str(os.getpid())])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return int(kib) / 1024, peak / (_MIB if sys.platform == "darwin" else 1024)


def forget_peak() -> None:
    """Lower the mark to the present, so that our own copies are not charged to the engine.

    Only Linux can.
    """
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")
