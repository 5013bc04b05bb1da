"""Which card a CUDA device is. CUDA numbers cards in another order than NVML, and hides some."""

from __future__ import annotations

import ctypes
import sys
import uuid
from typing import Any


def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def device_uuid(_session: object, ordinal: int) -> str | None:
    """As NVML spells it; None if the driver does not say."""
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        driver = _driver()
        failed = (
            driver.cuInit(0)
            or driver.cuDeviceGet(ctypes.pointer(device), ordinal)
            or driver.cuDeviceGetUuid(raw, device)  # The whole card's, even for a MIG slice.
        )
    except (OSError, AttributeError):
        return None
    return None if failed else f"GPU-{uuid.UUID(bytes=raw.raw)}"
