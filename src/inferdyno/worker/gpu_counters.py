"""Runs a case under a GPU profiler, and chooses which of its calls that sees."""

from __future__ import annotations

import os
import subprocess
import sys

from inferdyno.spec.messages import decode
from inferdyno.worker import cuda

_WARM_UP_CALLS = 3
"""The first holds a tuned library's search for its algorithm."""


def main(arguments: list[str]) -> None:
    """Run one case under a GPU profiler, which sees only the calls after the warm-up.

    `main([LOAD_CASE, CALLS, TOOL...])` becomes the tool, which starts `main([LOAD_CASE, CALLS])`.
    """
    load, calls, *tool = arguments
    if tool:
        command = [*tool, sys.executable, "-I", "-X", "utf8", *sys.argv[:3], load, calls]
        if sys.platform == "win32":
            sys.exit(subprocess.call(command))
        os.execv(command[0], command)  # Unlike a child, it still dies with the controller.

    from inferdyno.worker.session import ModelScenario, Session

    session, driver = Session(decode(load), ModelScenario), None
    for _ in range(_WARM_UP_CALLS):
        session.loaded.run(session.inputs)
    try:
        driver = cuda.driver()
        driver.cuProfilerStart()
    except OSError as error:
        print(f"Profiling cannot be switched on: {error}", file=sys.stderr)  # noqa: T201
    for _ in range(int(calls)):
        session.loaded.run(session.inputs)
    if driver:
        driver.cuProfilerStop()
    session.close()
