"""Reads a flatbuffer's fields by their places in its schema, with no generated reader."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers.table import Table

FAULTS = (struct.error, LookupError, ValueError, TypeError)
"""What reading a damaged file raises."""


class FlatTable:
    """An absent field reads as zero or as empty."""

    def __init__(self, data: Any, start: int) -> None:
        self._data, self._table = data, Table(data, start)

    @classmethod
    def root(cls, data: Any, start: int = 0) -> FlatTable:
        """That of the flatbuffer at `start` in some bytes or a mapped file."""
        return cls(data, start + struct.unpack_from("<I", data, start)[0])

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def number(self, field: int, kind: str) -> Any:
        place = self._place(field)
        return struct.unpack_from(f"<{kind}", self._data, place)[0] if place else 0

    def numbers(self, field: int, kind: str) -> tuple[Any, ...]:
        start, length = self._vector(field)
        return struct.unpack_from(f"<{length}{kind}", self._data, start)

    def raw(self, field: int) -> bytes:
        start, length = self._vector(field)
        if start + length > len(self._data):
            raise ValueError("its contents run past the end of the file")
        return bytes(self._data[start : start + length])

    def text(self, field: int) -> str:
        return self.raw(field).decode()

    def texts(self, field: int) -> list[str]:
        return [self._table.String(place).decode() for place in self._items(field)]

    def table(self, field: int) -> FlatTable:
        if not self.has(field):
            raise ValueError("a part of its graph is missing")
        return FlatTable(self._data, self._table.Indirect(self._place(field)))

    def tables(self, field: int) -> list[FlatTable]:
        return [FlatTable(self._data, self._table.Indirect(place)) for place in self._items(field)]

    def _place(self, field: int) -> int:
        offset = self._table.Offset(4 + 2 * field)
        return int(offset and self._table.Pos + offset)

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def _items(self, field: int) -> range:
        start, length = self._vector(field)
        return range(start, start + 4 * length, 4)
