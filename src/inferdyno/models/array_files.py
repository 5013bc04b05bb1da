"""Writes inputs as `.npy` files, once it is sure that they fit in memory and on disk."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.lib import format as npy

from inferdyno.models.graph import Array, Shape
from inferdyno.spec.errors import UsageError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_memory_bytes() -> int:
    """What new processes may still take. A container sees its host's memory, but has a limit."""
    limits = [int(psutil.virtual_memory().available)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(size_bytes: int, title: str, advice: str = "Use a smaller shape.") -> None:
    """Refuse inputs of which a worker could not hold its own copy and the engine's."""
    available = free_memory_bytes()
    if 2 * size_bytes > available:
        raise UsageError(
            f"{title} would take {_size(size_bytes)}, and running needs twice that, but only "
            f"{_size(available)} of memory is free. {advice}"
        )


def write_array(path: Path, shape: Shape, dtype: np.dtype[Any], pieces: Iterable[Array]) -> None:
    """`pieces` are the values in C order, already of `dtype`."""
    size_bytes = math.prod(shape) * dtype.itemsize
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    try:
        if size_bytes > (free := shutil.disk_usage(path.parent).free):
            raise UsageError(
                f"An input needs {_size(size_bytes)} in {path.parent}, where {_size(free)} is "
                "free. Use a smaller shape, or another --run-dir."
            )
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, header)
            for piece in pieces:
                piece.tofile(file)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"
