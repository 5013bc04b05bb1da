"""Any image that Pillow reads, upright and in 8-bit RGB."""

from __future__ import annotations

import contextlib
import warnings
from typing import IO, Any

import numpy as np

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
MAX_PIXELS = 120_000_000
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels"
# Pillow would hand some other formats, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip


class UnreadableImageError(Exception):
    """The message says why, without the file's name."""


def upright_size(path: str) -> tuple[int, int]:
    """The width and height that `open_upright` gives, from the header alone where it can be."""
    from PIL import Image

    # Whether a TIFF's size is given before or after its turn depends on Pillow's version.
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(path, formats=("JPEG", "WEBP", "BMP")) as stored:
            on_its_side = stored.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            return (stored.height, stored.width) if on_its_side else stored.size
    width, height = open_upright(path).size
    return width, height


def open_upright(source: str | IO[bytes]) -> Any:
    """The first frame, as a Pillow image. Transparency is dropped, as in training."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(source, formats=_FORMATS) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise UnreadableImageError(_TOO_LARGE)
                stored.load()  # A TIFF is turned here, and then loses its tag.
                # Pillow's own `exif_transpose` also rewrites the tags, and fails on an odd one.
                turn = _TURNS.get(stored.getexif().get(_ORIENTATION, 1))
                image = stored.transpose(Image.Transpose[turn]) if turn else stored.copy()
            if image.mode.startswith("I"):  # Pillow would clip these 16-bit values, not scale them.
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is not an image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error
