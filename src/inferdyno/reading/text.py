"""A file's bytes up to a limit, and its text in whichever encoding it was saved."""

from __future__ import annotations

import codecs
import io
import os
from pathlib import Path
from typing import BinaryIO

from inferdyno.spec.errors import UsageError

UTF_8 = "utf-8-sig"
"""With a byte-order mark or without."""
WINDOWS = "windows-1252"
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK_BYTES = 1 << 20


def read_rest(file: BinaryIO, most_bytes: int, kind: str, start: bytes = b"") -> bytes:
    """`start` and what follows it. Raises UsageError past the limit for `kind`, as in `a table`."""
    content = io.BytesIO()
    content.write(start)
    # A file's size refuses it at once. A pipe has none, and is counted as it arrives.
    size = os.fstat(file.fileno()).st_size
    while size <= most_bytes and (block := file.read(_BLOCK_BYTES)):
        content.write(block)
        size = content.tell()
    if size > most_bytes:
        raise UsageError(
            f"{file.name} is over {most_bytes >> 20:,} MiB, the limit for {kind}. "
            "Check that it is the right file, or split it."
        )
    return content.getvalue()


def read_bytes(path: Path, most_bytes: int, kind: str) -> bytes:
    """As `read_rest`, of a whole file. Also raises OSError."""
    with path.open("rb") as file:
        return read_rest(file, most_bytes, kind)


def encoding_of(data: bytes) -> str:
    """The Unicode encoding that a file's first bytes suggest."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    top = data[:256]
    if top.count(0) > len(top) // 4:
        return "utf-16-le" if top[1::2].count(0) > top[::2].count(0) else "utf-16-be"
    return UTF_8


def decode(data: bytes) -> tuple[str, str | None]:
    """The text, with LF for any line ending; and the encoding, if that had to be guessed."""
    encoding, guessed = encoding_of(data), None
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        guessed = WINDOWS if encoding == UTF_8 else encoding
        text = data.decode(guessed, "replace")
    # Python's csv module ends lines with two CRs on Windows, unless told otherwise.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), guessed
