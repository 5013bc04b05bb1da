"""The files that go with a model, found without the onnx package or reading it whole."""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Iterator

# An external tensor's entry as protobuf writes it: the key, then the value's tag and its length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")
_FIRST_SHARD = re.compile(r"(.+)-00001-of-(\d{5})\.gguf")
_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 4200
"""More than the longest entry that the pattern allows."""


def _onnx_locations(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        tail = b""
        while block := file.read(_BLOCK_BYTES):
            window = tail + block
            for match in _LOCATION.finditer(window):
                length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(match[1]))
                if match.end() + length <= len(window):
                    yield window[match.end() : match.end() + length].decode(errors="replace")
            tail = window[-_OVERLAP_BYTES:]


def stays_beside(location: str) -> bool:
    """Whether a path that a model gives for its weights keeps within the model's folder."""
    strictest = PureWindowsPath(location)  # Windows' rules know both separators, and drives.
    return not (strictest.anchor or ".." in strictest.parts or "\0" in location)


def side_files(model: Path) -> list[Path]:
    """The files of weights that exist beside it. None lies outside the model's own folder."""
    found = []
    if model.suffix.lower() == ".xml":
        found = [model.with_suffix(".bin")]
    elif model.suffix.lower() == ".onnx":
        locations = sorted(set(_onnx_locations(model)))
        found = [model.parent / location for location in locations if stays_beside(location)]
    elif shard := _FIRST_SHARD.fullmatch(model.name):
        numbers = range(2, int(shard[2]) + 1)
        found = [model.with_name(f"{shard[1]}-{n:05}-of-{shard[2]}.gguf") for n in numbers]
    return [path for path in found if os.path.isfile(path)]
