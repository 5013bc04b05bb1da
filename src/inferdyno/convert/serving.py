"""The request loop that every route runs, so that one import serves many conversions.

A request and its reply are one JSON line each. A reply has one of the keys `done`, `unsupported`
(which asking again would not change), `usage` (the user's mistake) and `error`.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import traceback
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.spec.errors import UnsupportedError, UsageError
from inferdyno.spec.quantizing import STATIC, Quantized, Task
from inferdyno.spec.workload import Port


@dataclass(frozen=True)
class Job:
    """One conversion. A route only reads `path`; it may write in `folder` and `scratch`."""

    path: str
    format: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    precision: str
    """The precision to convert to."""
    folder: Path
    scratch: Path
    sample_files: tuple[str, ...]
    """For each input, an `.npz` file of samples, in the layout of the user's own model."""
    free: bool = False
    """Keep the source's free dimensions. The ports' shapes are then only an example."""
    recipe: str = STATIC
    task: Task | None = None

    def samples(self) -> list[list[Any]]:
        """Each sample's arrays, as this job's inputs store them."""
        stacks = [list(np.load(file).values()) for file in self.sample_files]
        return [
            [_stored(stack[index], port) for stack, port in zip(stacks, self.inputs)]
            for index in range(len(stacks[0]))
        ]


@dataclass(frozen=True)
class Converted:
    """What a route made. `file` is a name inside the job's folder."""

    file: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    quantized: tuple[Quantized, ...] = ()
    """One for each file, of which a ladder has several."""
    other_recipes: tuple[str, ...] = ()


def _answer(name: str, request: dict[str, Any]) -> Any:
    # Imported as part of a request, since a vendor's import may print or fail.
    module = importlib.import_module(f"inferdyno.convert.{name}")
    if hasattr(module, "answer"):  # It starts from no model file, so it takes no `Job`.
        return module.answer(request)
    for key in ("inputs", "outputs"):
        request[key] = tuple(_port(fields) for fields in request[key])
    for key in ("folder", "scratch"):
        request[key] = Path(request[key])
    request["task"] = request.get("task") and Task(**request["task"])
    return asdict(module.convert(Job(**request)))


def main(arguments: list[str]) -> None:
    """Answer with `convert(job)` of the one module named, until standard input closes."""
    # Converters print, and some start programs that read; the real pipes are kept from them.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    for line in requests:
        try:
            reply = {"done": _answer(arguments[0], json.loads(line))}
        except UnsupportedError as error:
            reply = {"unsupported": str(error)}
        except UsageError as error:
            reply = {"usage": str(error)}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            reply = {"error": root_cause(error)}
        sys.stdout.flush()
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


def root_cause(error: BaseException) -> str:
    """The first line of the innermost cause: converters wrap the useful message in advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def _port(fields: dict[str, Any]) -> Port:
    frozen: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
    return Port(**frozen)


def _stored(array: Any, port: Port) -> Any:
    array = np.asarray(array)
    if port.axes is not None:
        array = array.transpose(port.axes)
    return np.array(array, dtype=None if port.dtype == "bfloat16" else port.dtype, order="C")
