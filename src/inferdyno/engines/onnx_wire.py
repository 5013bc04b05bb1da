"""Reads and writes parts of an ONNX file without the onnx package, which a worker may lack.

The numbers are those of the fields in onnx.proto. A reader merges a message that comes twice, so a
graph that is appended to a file adds to the file's own.
"""

from __future__ import annotations

import mmap
from typing import Iterable, Iterator

FLOAT = 1


def mapped(path: str) -> memoryview:
    """A file's content, of which only the parts that are read take memory."""
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def fields(message: memoryview, number: int) -> Iterator[memoryview]:
    """A protocol buffer's strings or messages."""
    place = 0
    while place < len(message):
        key, place = _read_varint(message, place)
        if key & 7 == 0:
            _, place = _read_varint(message, place)
        elif key & 7 == 2:
            size, place = _read_varint(message, place)
            if key >> 3 == number:
                yield message[place : place + size]
            place += size
        else:
            place += 8 if key & 7 == 1 else 4


def texts(message: memoryview, number: int) -> tuple[str, ...]:
    """A protocol buffer's strings."""
    return tuple(str(each, "utf-8", "replace") for each in fields(message, number))


def field(number: int, *values: int | str | bytes | memoryview) -> bytes:
    """That field once for each value."""
    parts: list[bytes | memoryview] = []
    for value in values:
        if isinstance(value, int):
            parts += (_varint(number << 3), _varint(value))
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += (_varint(number << 3 | 2), _varint(len(content)), content)
    return b"".join(parts)


def graph_node(op: str, reads: Iterable[str], writes: str, domain: str = "", **whole: int) -> bytes:
    """A graph's field for a node with one result, whose attributes are whole numbers."""
    attributes = (field(1, key) + field(3, value) + field(20, 2) for key, value in whole.items())
    node = field(1, *reads) + field(2, writes) + field(4, op) + field(5, *attributes)
    return field(1, node + field(7, domain))


def graph_input(name: str, element: int, *, sequence: bool = False) -> bytes:
    """A graph's field for an input of any shape."""
    kind = field(1, field(1, element))
    return field(11, field(1, name) + field(2, field(4, field(1, kind)) if sequence else kind))


def graph_output(name: str, element: int | None = None) -> bytes:
    """A graph's field for an output of any shape. ONNX Runtime can do without its type."""
    return field(12, field(1, name) + (field(2, field(1, field(1, element))) if element else b""))


def _read_varint(message: memoryview, place: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = message[place]
        value, place, shift = value | (byte & 0x7F) << shift, place + 1, shift + 7
        if byte < 0x80:
            return value, place


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
