"""From a file's bytes to upright BGR pixels: by OpenCV, or by Pillow where OpenCV would err."""

from __future__ import annotations

import io
from typing import Any

import cv2
import numpy as np

from inferdyno.stages.upright import open_upright

_WEBP_HAS_EXIF = 0x08


def stored_format(data: bytes) -> str | None:
    """`jpeg`, `webp` or `png`, by the first 12 bytes and never by a file's name."""
    if data.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if data.startswith(b"\x89PNG"):
        return "png"
    return "webp" if data.startswith(b"RIFF") and data[8:12] == b"WEBP" else None


def _suits_opencv(data: bytes) -> bool:
    """It ignores a WebP file's orientation, and its other readers vary from build to build."""
    kind = stored_format(data)
    if kind == "webp" and data[12:16] == b"VP8X":
        return len(data) > 20 and not data[20] & _WEBP_HAS_EXIF
    return kind is not None


def decode(data: bytes) -> Any:
    """The first frame, as height x width x 3 bytes. Raises UnreadableImageError."""
    if _suits_opencv(data):
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        if image is not None:
            return image
    return decode_strictly(data)


def decode_strictly(data: bytes) -> Any:
    """As `decode`, by Pillow, which refuses a truncated file that OpenCV may fill with grey."""
    return cv2.cvtColor(np.asarray(open_upright(io.BytesIO(data))), cv2.COLOR_RGB2BGR)
