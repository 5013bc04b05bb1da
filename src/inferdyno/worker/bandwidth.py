"""How fast this machine reads its memory, which bounds how fast tokens can come."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from inferdyno.spec.messages import ReadMemory
from inferdyno.worker.timing import time_calls

_WIDTH = 4096
_PASSES, _BUDGET_NS = 20, 300_000_000


def read_memory(request: ReadMemory) -> float:
    """The best pass of two ways to read: it is a bound, and noise only lowers it."""
    rows = request.size_bytes // (4 * _WIDTH * request.threads)
    vector = np.ones(_WIDTH, np.float32)

    def product(part: Any) -> Any:
        return part @ vector

    with ThreadPoolExecutor(request.threads) as pool:
        parts = list(
            pool.map(lambda _: np.ones((rows, _WIDTH), np.float32), range(request.threads))
        )
        passes = (
            time_calls(lambda read: list(pool.map(read, parts)), read, _PASSES, _BUDGET_NS)
            for read in (product, np.max)
        )
        return sum(part.nbytes for part in parts) / min(map(min, passes))
