"""Calls to the CUDA driver: which cards are in use, and which card a device is."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from inferdyno.spec.messages import IdentifyCard

_CLOCK_RATE = 13


def driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def cards_in_use() -> list[int]:
    """The devices on which this process has a context. Asking neither loads nor starts CUDA."""
    try:
        if sys.platform == "win32":
            if not ctypes.windll.kernel32.GetModuleHandleW("nvcuda.dll"):
                return []
        else:
            ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        library = driver()
    except OSError:
        return []
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    library.cuDeviceGetCount(ctypes.pointer(count))
    state = (ctypes.pointer(flags), ctypes.pointer(active))
    cards = range(count.value)
    return [n for n in cards if not library.cuDevicePrimaryCtxGetState(n, *state) and active.value]


def usual_mhz(ordinal: int) -> float:
    """The clock that the card is rated for; zero if the driver does not say."""
    khz = ctypes.c_int()
    driver().cuDeviceGetAttribute(ctypes.pointer(khz), _CLOCK_RATE, ordinal)
    return khz.value / 1000


def device_uuid(request: IdentifyCard) -> str | None:
    import uuid  # Every worker imports this module, and few need that one.

    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        library = driver()
        failed = (
            library.cuInit(0)
            or library.cuDeviceGet(ctypes.pointer(device), request.ordinal)
            or library.cuDeviceGetUuid(raw, device)  # The whole card's, even for a MIG slice.
        )
    except (OSError, AttributeError):
        return None
    return None if failed else f"GPU-{uuid.UUID(bytes=raw.raw)}"
