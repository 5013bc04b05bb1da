"""The zip archives in which PyTorch saves programs. Nothing in them is ever unpickled."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferdyno.models.formats.denormals import file_has_denormals
from inferdyno.models.graph import MalformedError
from inferdyno.spec.errors import UsageError

_LOCAL_HEADER = struct.Struct("<26xHH")
_LARGEST_MEMBER_MIB = 256


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """A failure to find or parse a member, inside the block, means a malformed file."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise MalformedError("it is not a whole zip archive") from error
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise MalformedError(f"its program cannot be read ({error!r})") from error


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """A part of the program, not of its weights. A small archive can unpack to any size."""
    if (size_mib := archive.getinfo(name).file_size / 2**20) > _LARGEST_MEMBER_MIB:
        raise UsageError(
            f"{name} in {archive.filename} unpacks to {size_mib:,.0f} MiB, and the limit for a "
            f"program without its weights is {_LARGEST_MEMBER_MIB} MiB. Export the model again."
        )
    with archive.open(name) as member:
        return member.read(_LARGEST_MEMBER_MIB << 20)


def member_has_denormals(path: Path, member: zipfile.ZipInfo) -> bool:
    """For a member that holds bare float32 values, which PyTorch never compresses."""
    if member.compress_type != zipfile.ZIP_STORED:
        return False
    with path.open("rb") as file:
        file.seek(member.header_offset)
        name, extra = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
    start = member.header_offset + _LOCAL_HEADER.size + name + extra
    return file_has_denormals(path, start, member.file_size // 4)
