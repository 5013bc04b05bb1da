"""A file's bytes up to a limit, and its text in whichever encoding it was saved."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import BinaryIO

from inferdyno.spec.errors import UsageError

WINDOWS = "cp1252"
_ENCODINGS = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
TOP_BYTES = 1 << 16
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


def read_text(path: Path, most_bytes: int, kind: str) -> str:
    """A whole file's. Raises OSError, and what `read_rest` and `decode` raise."""
    with path.open("rb") as file:
        return decode(read_rest(file, most_bytes, kind))[0]


def decode(data: bytes) -> tuple[str, str]:
    """The text, with LF for any line ending, and its encoding. Raises UnicodeError."""
    from charset_normalizer import from_bytes

    # The whole must be valid in an encoding, but only short samples are judged as prose: rows of
    # Chinese or Arabic names amid digits look more like Windows-1252 than like the UTF-8 they are.
    match = from_bytes(
        data,
        steps=2,
        chunk_size=16,
        threshold=0.5,
        cp_isolation=[*_ENCODINGS, WINDOWS],
        preemptive_behaviour=False,  # A cell that says `encoding=...` declares nothing.
    ).best()
    if match is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252")
    text = str(match).removeprefix("\ufeff")
    # Python's csv module ends lines with two CRs on Windows, unless told otherwise.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), match.encoding


def decode_top(top: bytes) -> tuple[str, str]:
    """As `decode`, of a file's first TOP_BYTES, which may end in the middle of a character."""
    end = len(top)
    while len(top) == TOP_BYTES and not top[end - 2 : end].isascii():
        end -= 4
    return decode(top[:end])
