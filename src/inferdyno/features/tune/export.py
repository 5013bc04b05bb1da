"""Writes a search's pick: the model file, a sample input, and a script that runs them."""

from __future__ import annotations

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from inferdyno.features.tune.render_script import script_text
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.render.writing import write_whole
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.results import Run
from inferdyno.spec.side_files import side_files
from inferdyno.spec.target import Environment
from inferdyno.store.journal import read_journal

FOLDER = "ship"
SCRIPT = "run_model.py"
_IMPORT_S = 120.0


def ask_adapters(environment: Environment, op: str, **arguments: Any) -> Any:
    """One of `worker/export.py`'s answers. Raises WorkerError."""
    with tempfile.TemporaryDirectory() as logs, Worker(environment, Path(logs, "log")) as worker:
        worker.send(f"export.{op}", **msgspec.to_builtins(arguments))
        return worker.receive(_IMPORT_S)


def _copy_model(path: Path, folder: Path) -> None:
    """With its weights. A Core ML package is a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in path.rglob("*") if path.is_dir() else (path, *side_files(path)):
        place = folder / file.relative_to(path.parent)
        if file.is_file() and not (place.exists() and place.samefile(file)):
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)


def write_pick(run: Run) -> Progress | None:
    """Into the run folder's `ship/`. Returns what to tell the user."""
    if run.best is None or not run.finished:
        return None
    journal = read_journal(Path(str(run.run_dir)))
    case = journal.plan.cases[journal.plan.groups[0][run.best]]
    workload, folder = journal.plan.workloads[case.workload], journal.path / FOLDER
    assert case.artifact is not None
    path = journal.path / case.artifact.path
    inputs = {
        port.name: np.load(journal.path / file).reshape(-1)[: math.prod(shape)].reshape(shape)
        for port, file in zip(workload.source.inputs, workload.input_files, strict=True)
        for shape in [port.shape or ()]
    }
    try:
        _copy_model(path, folder)
        np.savez(folder / "inputs.npz", **inputs)
    except OSError as error:
        raise UsageError(
            f"Cannot write {folder}: {error.strerror}. Make room, and --resume."
        ) from error
    try:
        artifact = replace(case.artifact, path=str(path))
        loader = ask_adapters(case.environment, "loader", artifact=artifact, target=case.target)
    except WorkerError as error:
        return Progress(f"Model: {folder / path.name}. {error}", lasting=True)
    write_whole(folder / SCRIPT, script_text(path.name, workload.source, case.artifact, loader))
    return Progress(f"Model and script: {folder}", lasting=True)
