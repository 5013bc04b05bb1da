"""A job's folder on the machine that runs it. It stays until its results have been fetched."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path

from inferdyno.features.fleet.cluster.chunks import chunks_folder, inside
from inferdyno.host.folders import cache_folder

_KEPT_S = 14 * 24 * 3600


def _jobs_folder() -> Path:
    return cache_folder() / "fleet-jobs"


class JobFolder:
    """The agent writes `order`; the job's process writes the rest."""

    def __init__(self, job: str) -> None:
        self.path = path = inside(_jobs_folder(), job)
        self.order = path / "order.json"
        self.files = path / "files"
        """The sender's folders, as far as the command needs them."""
        self.unpacked = path / "unpacked"
        self.run = path / "run"
        self.output = path / "output.txt"
        self.messages = path / "messages.txt"
        self.progress = path / "progress.json"
        self.pulse = path / "pulse"
        """Touched every second."""
        self.finished = path / "finished"
        """There once the command has ended by itself, whatever its verdict."""


def discard_old() -> None:
    """Remove the chunks and jobs that nothing has used for two weeks."""
    for folder in (chunks_folder(), _jobs_folder()):
        for entry in folder.glob("*"):
            with contextlib.suppress(OSError):  # Another job may be tidying too.
                used = [entry, *entry.glob("pulse")]
                if time.time() - max(map(os.path.getmtime, used)) > _KEPT_S:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
