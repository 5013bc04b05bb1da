"""Cheap processes on Linux: a worker that has imported NumPy, but no engine, forks them in turn.

The fork takes over the pipes while its parent waits, so the controller sees one worker throughout.
"""

from __future__ import annotations

import faulthandler
import mmap
import os
import random
import sys

import inferdyno.worker.session  # noqa: F401  Every fork would otherwise import it again.
from inferdyno import boot
from inferdyno.spec import messages

assert sys.platform == "linux"

_DISMISSED = 113
"""A fork's exit status when it was asked to end."""
_padding: list[object] = []


def _draw_new_luck() -> None:
    """Move what is loaded from now on to other addresses, as the kernel does for a new program."""
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * random.randrange(1, 1 << 12)))
    _padding.append(bytearray(random.randrange(1 << 10, 1 << 16)))
    if "numpy.random" in sys.modules:  # Python's own generator reseeds itself.
        sys.modules["numpy.random"].seed()


def fork(request: messages.Fork) -> None:
    """Returns twice: at once in the fork, and here when that has ended, to answer `EndFork`."""
    if not (child := os.fork()):
        with open(request.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        _draw_new_luck()
        return
    status = os.waitpid(child, 0)[1]
    boot.end_descendants()
    if not os.WIFEXITED(status) or os.WEXITSTATUS(status) != _DISMISSED:
        faulthandler.disable()
        boot.end_as(status)


def end_fork(_: messages.EndFork) -> None:
    os._exit(_DISMISSED)
