"""The user's own arrays, from an `.npz` file. Headers are checked before any array is read."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from inferdyno.models.graph import Array, Shape
from inferdyno.spec.errors import UsageError


@dataclass(frozen=True)
class StoredArray:
    """One array of the file, not yet read."""

    path: Path
    flag: str
    """The one that named the file."""
    name: str
    shape: Shape
    dtype: np.dtype[Any]

    def load(self) -> Array:
        with _archive(self.path, self.flag) as archive, archive.open(f"{self.name}.npy") as member:
            array: Array = npy.read_array(member, allow_pickle=False)
        return array


def list_arrays(path: Path, flag: str) -> dict[str, StoredArray]:
    """Every array in the file that `flag` gave, by name."""
    arrays = {}
    with _archive(path, flag) as archive:
        for entry in archive.namelist():
            if not entry.endswith(".npy"):
                raise ValueError(f"{entry} in it is not an array")
            with archive.open(entry) as member:
                shape, dtype = _header(member)
            name = entry.removesuffix(".npy")
            if dtype.hasobject:
                raise UsageError(
                    f"The array {name!r} in {path} holds Python objects, which are never loaded "
                    "since that can run code. Save it as numbers, or as text with dtype=str."
                )
            arrays[name] = StoredArray(path, flag, name, shape, dtype)
        if not arrays:
            raise ValueError("it holds no arrays")
    return arrays


def _header(member: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
    oldest = npy.read_magic(member) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0)(member)
    if min(shape, default=0) < 0:
        raise ValueError("an array in it has a negative size")
    return shape, dtype


@contextmanager
def _archive(path: Path, flag: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise UsageError(f"Cannot read {flag} {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise UsageError(
            f"{flag} {path} is not a whole .npz file ({error}). "
            "Write it with numpy.savez(file, INPUT_NAME=array, ...)."
        ) from error
