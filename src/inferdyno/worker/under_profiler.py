"""Runs one case under a GPU profiler, which sees only the calls after the warm-up.

`main([LOAD, CALLS, TOOL...])` becomes the tool, and the tool starts `main([LOAD, CALLS])`.
"""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys

_WARM_UP_CALLS = 3
"""The first holds a tuned library's search for its algorithm."""


def _become(command: list[str]) -> None:
    if sys.platform == "win32":
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)  # Unlike a child, it still dies with the controller.


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        print(f"Profiling cannot be switched on: {error}", file=sys.stderr)  # noqa: T201
        return None


def main(arguments: list[str]) -> None:
    """LOAD is a session's arguments, as JSON."""
    load, calls, *tool = arguments
    if tool:
        boot, controller, module = sys.argv[:3]
        _become([*tool, sys.executable, "-I", "-X", "utf8", boot, controller, module, load, calls])

    from inferdyno.worker.session import Session

    session = Session(**json.loads(load))
    for _ in range(_WARM_UP_CALLS):
        session.loaded.run(session.inputs)
    if driver := _driver():
        driver.cuProfilerStart()
    for _ in range(int(calls)):
        session.loaded.run(session.inputs)
    if driver:
        driver.cuProfilerStop()
    session.close()
