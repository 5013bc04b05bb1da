"""A noisy neighbour to test against: it streams over memory in bursts, or without rest."""

from __future__ import annotations

import random
import time

import numpy as np

_BYTES = 32 << 20
_BURST_S = (0.2, 1.5)


def main(arguments: list[str]) -> None:
    """Run until killed. `arguments` are `bursty` or `constant`, and a seed."""
    kind, seed = arguments
    rng = random.Random(seed)
    values = np.ones(_BYTES // 4, np.float32)
    while True:
        burst_s = rng.uniform(*_BURST_S)
        end = time.monotonic() + burst_s
        while time.monotonic() < end:
            np.negative(values, out=values)
        if kind == "bursty":
            time.sleep(burst_s)
