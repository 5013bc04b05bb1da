"""The items of a JSON list of any length, one at a time, in memory that only one item bounds."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson
import numpy as np

from inferdyno.features.profile.readers.text import CutOffError, DamagedError, open_bytes
from inferdyno.reading.documents import MOST_BYTES, MOST_LEVELS

_NO_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class _Source:
    """Valid UTF-8 with no control characters. ONNX Runtime writes names without escaping them."""

    def __init__(self, file: TextIO) -> None:
        self.item_bytes = 0
        """Read since the last item ended."""
        self._file, self._depth, self._quoted, self._backslash = file, 0, False, b""

    def read(self, size: int) -> bytes:
        if self.item_bytes > MOST_BYTES:
            raise DamagedError(f"an event in it has over {MOST_BYTES >> 20} MiB")
        # The parser's buffer is `size` bytes, and a character takes up to four.
        data = self._file.read(size // 4).encode(errors="replace").translate(_NO_CONTROLS)
        self.item_bytes += len(data)
        self._check_depth(data)
        return data

    def _check_depth(self, data: bytes) -> None:
        """ijson keeps the whole path to each open level, which grows as the depth squared."""
        data = (self._backslash + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._backslash = b"\\" if data.endswith(b"\\") else b""
        marks = np.frombuffer(data.translate(None, _NO_STRUCTURE), np.uint8)
        if not marks.size:
            return
        quoted = np.logical_xor.accumulate(marks == ord('"')) ^ self._quoted
        depths = self._depth + np.cumsum(_STEPS[marks] * ~quoted)
        if depths.max() > MOST_LEVELS:
            raise DamagedError(f"it is nested over {MOST_LEVELS} levels deep")
        self._depth, self._quoted = int(depths[-1]), bool(quoted[-1])


def stream_items(path: Path, encoding: str, prefix: str) -> Iterator[Any]:
    """`prefix` is ijson's path to them. Raises DamagedError."""
    # The byte-order mark is no part of the JSON.
    codec = "utf_8_sig" if encoding == "utf_8" else encoding
    with io.TextIOWrapper(open_bytes(path), codec, errors="replace") as file:
        source = _Source(file)
        try:
            for item in ijson.items(source, prefix, use_float=True, buf_size=1 << 18):
                source.item_bytes = 0
                yield item
        except ijson.JSONError as error:
            reason = str(error).partition("\n")[0][:100].rstrip(".")
            if "premature EOF" in reason or "Incomplete" in reason:
                raise CutOffError("its list of events is not closed") from error
            raise DamagedError(reason) from error
