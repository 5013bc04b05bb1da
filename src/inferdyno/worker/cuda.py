"""Calls to the CUDA driver: which card a device is, and which calls a GPU profiler sees."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from inferdyno.spec.messages import IdentifyCard, decode

_WARM_UP_CALLS = 3
"""The first holds a tuned library's search for its algorithm."""
_CLOCK_RATE = 13


def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def cards_in_use() -> list[int]:
    """The devices on which this process has a context. Asking neither loads nor starts CUDA."""
    try:
        if sys.platform == "win32":
            if not ctypes.windll.kernel32.GetModuleHandleW("nvcuda.dll"):
                return []
        else:
            ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        driver = _driver()
    except OSError:
        return []
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.pointer(count))
    state = (ctypes.pointer(flags), ctypes.pointer(active))
    cards = range(count.value)
    return [n for n in cards if not driver.cuDevicePrimaryCtxGetState(n, *state) and active.value]


def usual_mhz(ordinal: int) -> float:
    """The clock that the card is rated for; zero if the driver does not say."""
    khz = ctypes.c_int()
    _driver().cuDeviceGetAttribute(ctypes.pointer(khz), _CLOCK_RATE, ordinal)
    return khz.value / 1000


def device_uuid(request: IdentifyCard) -> str | None:
    import uuid  # Every worker imports this module, and few need that one.

    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        driver = _driver()
        failed = (
            driver.cuInit(0)
            or driver.cuDeviceGet(ctypes.pointer(device), request.ordinal)
            or driver.cuDeviceGetUuid(raw, device)  # The whole card's, even for a MIG slice.
        )
    except (OSError, AttributeError):
        return None
    return None if failed else f"GPU-{uuid.UUID(bytes=raw.raw)}"


def main(arguments: list[str]) -> None:
    """Run one case under a GPU profiler, which sees only the calls after the warm-up.

    `main([LOAD_CASE, CALLS, TOOL...])` becomes the tool, which starts `main([LOAD_CASE, CALLS])`.
    """
    load, calls, *tool = arguments
    if tool:
        command = [*tool, sys.executable, "-I", "-X", "utf8", *sys.argv[:3], load, calls]
        if sys.platform == "win32":
            import subprocess

            sys.exit(subprocess.call(command))
        os.execv(command[0], command)  # Unlike a child, it still dies with the controller.

    from inferdyno.worker.session import ModelScenario, Session

    session, driver = Session(decode(load), ModelScenario), None
    for _ in range(_WARM_UP_CALLS):
        session.loaded.run(session.inputs)
    try:
        driver = _driver()
        driver.cuProfilerStart()
    except OSError as error:
        print(f"Profiling cannot be switched on: {error}", file=sys.stderr)  # noqa: T201
    for _ in range(int(calls)):
        session.loaded.run(session.inputs)
    if driver:
        driver.cuProfilerStop()
    session.close()
