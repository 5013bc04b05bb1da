"""Keeps what an engine compiled, so that each of a run's processes need not compile it again."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Iterator

from inferdyno.spec.side_files import side_files

_FORMAT = 1


def entry(suffix: str, *key: object) -> Path:
    """Where the thing that `key` identifies is kept. It may not exist yet."""
    folder = Path(os.environ["INFERDYNO_CACHE"]) / "engines"
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(json.dumps([_FORMAT, *key], sort_keys=True).encode())
    path = folder / (digest.hexdigest()[:32] + suffix)
    with contextlib.suppress(OSError):
        os.utime(path)  # Marks it as in use by this run, and as the last to be evicted.
    return path


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which then becomes `path` in one step."""
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        try:
            os.replace(draft, path)
        except OSError:
            if not path.exists():  # Otherwise another process has made the same thing.
                raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def fingerprint(model: str) -> str:
    """A hash of a file or a folder, and of any weights that an ONNX file keeps beside it."""
    path = Path(model)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
    else:
        files = [path, *side_files(path)]
    digest = hashlib.sha256()
    for name in files:
        with name.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
