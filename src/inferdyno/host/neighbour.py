"""Starts and stops the noisy neighbour."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from inferdyno.host.processes import Child
from inferdyno.spec.selftest import Neighbour


@contextlib.contextmanager
def noisy_neighbour(kind: Neighbour, seed: int) -> Iterator[None]:
    """Keep one core and the memory bus busy, as `kind` says, for the length of the block."""
    with contextlib.ExitStack() as stack:
        if kind != "none":
            log = stack.enter_context(open(os.devnull, "wb"))
            stack.enter_context(
                Child(sys.executable, "inferdyno.worker.neighbour", [kind, str(seed)], log=log)
            )
        yield
