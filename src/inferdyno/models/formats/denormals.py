"""Finds denormal numbers among weights, which many CPUs multiply very slowly."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from inferdyno.models.graph import Array

_BLOCKS = 16
_BLOCK_VALUES = 256
# Trained weights hold a stray denormal or two, which cost nothing that can be measured.
_DENORMAL_SHARE = 0.05


def has_denormals(weights: Array) -> bool:
    """Whether an even sample of a float32 array holds enough denormals to matter."""
    flat = weights.reshape(-1)
    # An odd stride does not keep to one column of a matrix whose width is a power of two.
    bits = flat[:: flat.size // (_BLOCKS * _BLOCK_VALUES) | 1].view(np.uint32) & 0x7FFFFFFF
    return bool(np.count_nonzero((bits > 0) & (bits < 0x00800000)) > _DENORMAL_SHARE * bits.size)


def file_has_denormals(path: Path, offset: int, count: int) -> bool:
    """The same for `count` values stored at `offset`, of which it reads a few kilobytes.

    A file that is missing or short has none: opening the model reports it.
    """
    if not path.is_file():
        return False
    sample = bytearray()
    with path.open("rb", buffering=0) as file:
        for start in range(0, count, max(count // _BLOCKS, _BLOCK_VALUES)):
            file.seek(offset + 4 * start)
            sample += file.read(4 * min(_BLOCK_VALUES, count - start))
    return has_denormals(np.frombuffer(sample, "<f4", len(sample) // 4))
