"""How messages cross ssh's channel: each is a line of JSON, and then any bytes of a file."""

from __future__ import annotations

import struct
from typing import IO

CHUNK_BYTES = 1 << 18
READY = b"inferdyno agent\n"
"""The agent's first line. Frames follow it."""
_LENGTHS = struct.Struct(">II")


def write_frame(stream: IO[bytes], head: str, body: bytes = b"") -> None:
    """And flush it."""
    line = head.encode()
    stream.write(_LENGTHS.pack(len(line), len(body)) + line + body)
    stream.flush()


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def read_frame(stream: IO[bytes]) -> tuple[bytes, bytes]:
    """Its head and its body. Raises EOFError."""
    head, body = _LENGTHS.unpack(_read(stream, _LENGTHS.size))
    return _read(stream, head), _read(stream, body)
