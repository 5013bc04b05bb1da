"""Lists the requests in what `--input-data` names, holding one at a time."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from inferdyno.models.array_files import list_arrays
from inferdyno.models.graph import Input
from inferdyno.models.request_kinds import Given
from inferdyno.models.request_sets.lines import json_lines, text_lines
from inferdyno.models.request_sets.tensor_files import is_stack, stacked, test_data_set
from inferdyno.reading.folders import files_below
from inferdyno.spec.errors import UsageError
from inferdyno.stages.upright import IMAGE_SUFFIXES

Listing: TypeAlias = Iterator[tuple[int, Given]]
"""Each request, after a size that grows with its length and costs nothing to find."""

_SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff")
_KINDS = {
    "sound": _SOUND_SUFFIXES,
    "images": IMAGE_SUFFIXES,
    "arrays": (".npy", ".npz"),
    "JSON lines": (".jsonl", ".ndjson"),
    "text": (".txt",),
}
"""A folder gives the first kind that it has: text beside sound or images is their labels."""
_NOT_REQUESTS = re.compile(r"(readme|licen[sc]e)\.txt", re.IGNORECASE)
_TEST_DATA = re.compile(r"input_\d+\.pb", re.IGNORECASE)
_ACCEPTED = (
    "lines of text (.txt), .jsonl, sound (.wav, .flac, .mp3, .ogg), images, .npz, .npy, "
    "or a folder of these or of test_data_set_*"
)


def _kind(file: Path) -> str | None:
    return next((kind for kind, known in _KINDS.items() if file.suffix.lower() in known), None)


def is_request_file(file: Path) -> bool:
    """Whether it is of a kind that holds requests, going by its name."""
    return bool(_kind(file) or _TEST_DATA.fullmatch(file.name))


def _in_file(file: Path, name: str, inputs: Sequence[Input]) -> Listing:
    match _kind(file):
        case "sound":
            yield file.stat().st_size, Given(name, sound=file)
        case "images":
            yield file.stat().st_size, Given(name, image=file)
        case "JSON lines":
            yield from json_lines(file, name, inputs)
        case "text":
            yield from text_lines(file, name)
        case "arrays":
            yield from stacked(file, name, inputs)
        case _:
            raise UsageError(f"--input-data cannot read {file}. Give {_ACCEPTED}.")


def _in_folder(folder: Path, inputs: Sequence[Input]) -> Listing:
    def name(path: Path) -> str:
        return path.relative_to(folder).as_posix() if path != folder else folder.name

    def files(kind: str) -> Iterator[Path]:
        own = (file for file in files_below(folder) if _kind(file) == kind)
        return (file for file in own if not _NOT_REQUESTS.fullmatch(file.name))

    tensors = (file for file in files_below(folder) if _TEST_DATA.fullmatch(file.name))
    if sets := dict.fromkeys(file.parent for file in tensors):
        yield from (test_data_set(one, name(one)) for one in sets)
    elif kind := next((kind for kind in _KINDS if any(files(kind))), None):
        for file in files(kind):
            yield from _in_file(file, name(file), inputs)


def list_requests(path: Path, inputs: Sequence[Input]) -> Listing:
    """At least one. The model's `inputs` tell a stack of requests from one. Raises UsageError."""
    empty = True
    try:
        path.stat()
        for entry in (
            _in_folder(path, inputs) if path.is_dir() else _in_file(path, path.name, inputs)
        ):
            empty = False
            yield entry
    except OSError as error:
        raise UsageError(
            f"Cannot read --input-data {error.filename or path}: {error.strerror or error}."
        ) from error
    if empty:
        raise UsageError(f"{path} holds no requests. Give {_ACCEPTED}.")


def is_one_call(path: Path, inputs: Sequence[Input]) -> bool:
    """Whether it is an `.npz` file, under any name, with the inputs of a single call."""
    if path.is_dir() or (_kind(path) and path.suffix.lower() != ".npz"):
        return False
    if path.suffix.lower() != ".npz":
        return zipfile.is_zipfile(path)
    return not is_stack({n: a.shape for n, a in list_arrays(path, "--input-data").items()}, inputs)
