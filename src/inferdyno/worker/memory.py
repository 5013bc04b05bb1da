"""The resident memory of this process and its descendants, in MiB, from their high-water marks.

A mark catches a spike however short it is, which no sampling can.
"""

from __future__ import annotations

import contextlib
import os
import sys

from inferdyno import process_tree

_MIB = 1 << 20
_forgotten_bytes = 0


def _ended_child_bytes() -> int:
    """The highest mark of a child that has ended. It may include ours, so it cannot be added."""
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def resident_and_peak() -> tuple[float | None, float | None]:
    """Now, and at most: as if all those still running had been at their marks at once."""
    pids = [os.getpid(), *process_tree.descendants(os.getpid())]
    resident, peak = map(sum, zip(*map(process_tree.resident_and_peak_bytes, pids)))
    repeated, ended = process_tree.repeated_bytes(pids), _ended_child_bytes()
    resident, peak = resident - repeated, peak - repeated
    if ended > _forgotten_bytes:
        peak = max(peak, ended)
    return (resident / _MIB if resident > 0 else None), (peak / _MIB if peak > 0 else None)


def forget_peak() -> None:
    """Lower the marks to the present, so that our own copies are not charged to the engine.

    Only Linux can.
    """
    global _forgotten_bytes
    _forgotten_bytes = _ended_child_bytes()
    if sys.platform == "linux":
        for pid in (*process_tree.descendants(os.getpid()), "self"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/clear_refs", "wb", 0) as file:
                file.write(b"5")
