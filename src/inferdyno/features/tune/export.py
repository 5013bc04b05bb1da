"""Writes a search's pick: the model file, a sample input, and a script that runs them."""

from __future__ import annotations

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.features.tune.render_script import script_text
from inferdyno.host.workers import ask_each
from inferdyno.render.writing import write_whole
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import WriteLoader
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.results import Run
from inferdyno.spec.side_files import side_files
from inferdyno.store.journal import read_journal

FOLDER = "ship"
SCRIPT = "run_model.py"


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
    request = WriteLoader(replace(case.artifact, path=str(path)), case.target)
    (loader,) = ask_each([(case.environment, request)])
    if isinstance(loader, Failure):
        return Progress(f"Model: {folder / path.name}. {loader.reason}", lasting=True)
    write_whole(folder / SCRIPT, script_text(path.name, workload.source, case.artifact, loader))
    return Progress(f"Model and script: {folder}", lasting=True)
