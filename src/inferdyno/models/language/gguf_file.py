"""A GGUF file's header. The gguf package's reader takes seconds over the vocabulary."""

from __future__ import annotations

import math
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from inferdyno.host.extras import require

_SCALARS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_ALIGNMENT = 32


class Tensor(NamedTuple):
    name: str
    kind: str
    """Such as `Q4_K`."""
    values: int
    size_bytes: int


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self.place = data, 0

    def take(self, layout: str) -> Any:
        (value,) = struct.unpack_from(f"<{layout}", self._data, self.place)
        self.place += struct.calcsize(f"<{layout}")
        return value

    def text(self) -> str:
        return str(self.take(f"{self.take('Q')}s").decode(errors="replace"))

    def value(self, kind: int) -> Any:
        """None for an array."""
        if kind != _ARRAY:
            return self.text() if kind == _STRING else self.take(_SCALARS[kind])
        inner, length = self.take("I"), self.take("Q")
        if inner != _STRING:
            self.place += length * struct.calcsize(_SCALARS[inner])
        for _ in range(length if inner == _STRING else 0):
            size = self.take("Q")
            self.place += size
        return None


def read_gguf(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    """Its single values by key, and its tensors. Raises OSError, ValueError or struct.error."""
    gguf = require("gguf", "generate", "A GGUF file")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        cursor = _Cursor(data)
        if cursor.take("4s") != b"GGUF" or cursor.take("I") not in (2, 3):
            raise ValueError("it is no GGUF file of version 2 or 3")
        tensor_count, field_count = cursor.take("Q"), cursor.take("Q")
        fields = {cursor.text(): cursor.value(cursor.take("I")) for _ in range(field_count)}
        tensors, end = [], 0
        for _ in range(tensor_count):
            name = cursor.text()
            values = math.prod(cursor.take("Q") for _ in range(cursor.take("I")))
            kind = gguf.GGMLQuantizationType(cursor.take("I"))
            block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            tensors.append(Tensor(name, kind.name, values, values * block_bytes // block_values))
            end = max(end, cursor.take("Q") + tensors[-1].size_bytes)
        padding = -cursor.place % (fields.get("general.alignment") or _ALIGNMENT)
        if end and cursor.place + padding + end > len(data):
            raise ValueError("its tensors run past its end")
    return fields, tensors
