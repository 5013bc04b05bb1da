"""Other profilers' files, each recognised by its content. One module reads each format."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path

from inferdyno.features.profile.readers import (
    ncu,
    nvprof,
    openvino,
    relay,
    tflite,
    trace,
    trtexec,
    tvm,
)
from inferdyno.features.profile.readers.text import CutOffError, DamagedError, read_text, read_top
from inferdyno.spec.errors import UsageError
from inferdyno.spec.profiles import Profile

_TEXT_FORMATS = (nvprof, ncu, trtexec, tflite, openvino, tvm, relay)
"""A profiler's log may hold the output of the program that it ran, so those come first."""
_JSON_FORMATS = (trtexec, openvino, tvm)
_KNOWN = (
    "a TVM or DRP-AI table, CSV or JSON, a Relay log, an ONNX Runtime trace, a trtexec profile, "
    "timing file or log, OpenVINO counters, a TFLite benchmark_model log, an nvprof log or "
    "Nsight Compute's output"
)
_EXPORT_FIRST = {
    b"NVR\0": "an Nsight Compute report. Export it: ncu --import FILE --csv --page raw > FILE.csv",
    b"SQLite format 3": "a database. If it is nvprof's, export it: nvprof -i FILE --log-file LOG",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
}


def read_profile(path: Path) -> Profile:
    """Raises UsageError for a file that is unknown, cut off or damaged.

    The log of a run that failed is no error: its profile's status is `failed`.
    """
    title = "profile"
    try:
        title, read = _recognise(path)
        return read()
    except (CutOffError, EOFError) as error:
        raise UsageError(
            f"{path} is a cut-off {title}: {error}. Copy the whole file, or profile again."
        ) from error
    except (DamagedError, zlib.error) as error:
        fix = getattr(error, "fix", DamagedError.fix)
        raise UsageError(f"Cannot read the {title} {path}: {error}. {fix}") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error


def _recognise(path: Path) -> tuple[str, Callable[[], Profile]]:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the profiles in it, as in {path / '*'}.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not an ordinary file. Name the profile's own file.")
    with path.open("rb") as file:
        magic = file.read(32)
    for start, message in _EXPORT_FIRST.items():
        if magic.startswith(start):
            raise UsageError(f"{path} is {message}")
    name = path.name.encode(errors="replace").decode()
    unknown = f"{path} is not a profile that inferdyno knows"
    top, encoding = read_top(path)
    if re.match(r'\s*(?:\[\s*)?\{\s*"', top):
        if trace.recognises_json(top):
            return trace.TITLE, lambda: trace.read(name, path, top, encoding)
        if kind := next((module for module in _JSON_FORMATS if module.recognises_json(top)), None):
            return kind.TITLE, lambda: kind.read_json(name, read_text(path))
    text = read_text(path) if top.count("\0") < 8 else "\0"
    if re.fullmatch(r"\s*(?:\[\s*\]?\s*)?", text):
        raise UsageError(f"{path} is empty. The profiler wrote nothing: profile again.")
    if found := next((module for module in _TEXT_FORMATS if module.recognises(text)), None):
        return found.TITLE, lambda: found.read(name, text)
    raise UsageError(f"{unknown}. Give a model, or {_KNOWN}.")
