"""Writes a search's pick: the model file, a sample input, and a script that runs them."""

from __future__ import annotations

import json
import math
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.host.workers import ask_each
from inferdyno.render.writing import write_whole
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import WriteLoader
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.results import Result, Run
from inferdyno.spec.side_files import side_files
from inferdyno.spec.workload import Artifact, Port
from inferdyno.store.journal import read_journal

FOLDER = "ship"
SCRIPT = "run_model.py"
RECIPE = "recipe.json"
_RECIPE_FORMAT = 1
_CHECKED = ("samples", "figure", "change", "change_low", "change_high")

_TEMPLATE = '''\
"""Runs the model beside this file with the settings that were measured as best.

    predict = load()
    outputs = predict({{"INPUT_NAME": array}})    # in the source model's layout

As a program: python run_model.py [INPUTS.npz [OUTPUTS.npz]]
"""

import sys
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
MODEL = str(HERE / {file!r})


def load_engine():
{loader}


def load():
    run = load_engine()

    def predict(inputs):
        outputs = run([{feeds}])
        return {outputs}

    return predict


if __name__ == "__main__":
    predict, inputs = load(), dict(np.load(sys.argv[1] if sys.argv[1:] else HERE / "inputs.npz"))
    seconds = []
    while len(seconds) < 20 or (sum(seconds) < 1 and len(seconds) < 10_000):
        start = time.perf_counter()
        outputs = predict(inputs)
        seconds.append(time.perf_counter() - start)
    print(f"{{1000 * np.median(seconds[len(seconds) // 2 :]):.4g}} ms a call")
    if sys.argv[2:]:
        np.savez(sys.argv[2], *outputs)
'''
"""Every name that goes into it is a quoted literal."""


def _real(value: str, port: Port) -> str:
    if port.scale is None:
        return value
    return f"(({value}.astype('float32') - {port.zero_point}) * {port.scale!r})"


def _feed(source: Port, port: Port) -> str:
    value = f"inputs[{source.name!r}]" + (f".transpose{port.axes}" if port.axes else "")
    if (source.scale, source.zero_point) != (port.scale, port.zero_point):
        value = _real(value, source)
        if port.scale is not None:
            limits = f"np.iinfo({port.dtype!r}).min, np.iinfo({port.dtype!r}).max"
            value = f"(np.rint({value} / {port.scale!r}) + {port.zero_point}).clip({limits})"
    dtype = {"bfloat16": "float32", "string": "object"}.get(port.dtype or "", port.dtype)
    return f"np.asarray({value}, {dtype!r}, order='C')"


def _output(index: int, port: Port) -> str:
    back = port.axes and tuple(port.axes.index(axis) for axis in range(len(port.axes)))
    return _real(f"outputs[{index}]", port) + (f".transpose{back}" if back else "")


def script_text(file: str, source: Artifact, artifact: Artifact, loader: Sequence[str]) -> str:
    """`file` is the model's name beside the script, and `loader` the engine's own lines."""
    changed = any(port.axes or port.scale for port in artifact.outputs)
    outputs = ", ".join(_output(*pair) for pair in enumerate(artifact.outputs))
    return _TEMPLATE.format(
        file=file,
        loader=textwrap.indent("\n".join(loader), "    "),
        feeds=", ".join(map(_feed, source.inputs, artifact.inputs)),
        outputs=f"[{outputs}]" if changed else "outputs",
    )


def _copy_model(path: Path, folder: Path) -> None:
    """With its weights. A Core ML package is a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in path.rglob("*") if path.is_dir() else (path, *side_files(path)):
        place = folder / file.relative_to(path.parent)
        if file.is_file() and not (place.exists() and place.samefile(file)):
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)


def recipe_text(row: Result) -> str:
    """How a converted pick was made, and what it was checked on."""
    made, accuracy = row.quantized, row.accuracy
    document = {
        "format": _RECIPE_FORMAT,
        "model": row.model,
        "revision": row.revision,
        "source_sha256": row.model_sha256,
        "precision": row.requested.precision,
        "converter": row.converter,
        "fixed_shapes": row.fixed_shapes,
        "recipe": made and made.recipe,
        "calibration_samples": made and made.samples,
        "float_layers": made.float_layers if made else (),
        "narrow_layers": made.narrow_layers if made else (),
        "checked": accuracy and {name: getattr(accuracy, name) for name in _CHECKED},
    }
    return json.dumps(document, indent=2) + "\n"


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
    if case.artifact.converter:
        write_whole(folder / RECIPE, recipe_text(run.results[run.best]))
    request = WriteLoader(replace(case.artifact, path=str(path)), case.target)
    (loader,) = ask_each([(case.environment, request)], tuple[str, ...])
    if isinstance(loader, Failure):
        return Progress(f"Model: {folder / path.name}. {loader.reason}", lasting=True)
    write_whole(folder / SCRIPT, script_text(path.name, workload.source, case.artifact, loader))
    return Progress(f"Model and script: {folder}", lasting=True)
