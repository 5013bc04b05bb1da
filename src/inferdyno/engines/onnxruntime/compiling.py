"""What the providers that compile a model need: fixed shapes, and a place to keep their work."""

from __future__ import annotations

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable

from inferdyno.engines import cache, onnx_wire
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_FINISHED = "finished"


def free_dimensions(artifact: Artifact) -> dict[str, int]:
    """The size of each named dimension of the inputs, where all that share the name agree."""
    if artifact.format != "onnx":
        return {}
    shapes = {port.name: port.shape or () for port in artifact.inputs}
    sizes: dict[str, set[int]] = {}
    for tensor in _inside(onnx_wire.mapped(artifact.path), 7, 11):  # The graph's inputs.
        shape = shapes.get("".join(onnx_wire.texts(tensor, 1)), ())
        for dimension, size in zip(_inside(tensor, 2, 1, 2, 1), shape):
            for name in filter(None, onnx_wire.texts(dimension, 2)):
                sizes.setdefault(name, set()).add(size)
    return {name: found.pop() for name, found in sizes.items() if len(found) == 1}


def _inside(message: memoryview, *numbers: int) -> list[memoryview]:
    found = [message]
    for number in numbers:
        found = [part for each in found for part in onnx_wire.fields(each, number)]
    return found


def through_cache(
    create: Callable[[Path], Any], artifact: Artifact, target: Target
) -> tuple[Any, bool]:
    """The session that `create` opens with a cache folder, and whether that had been filled.

    The providers find their files by the model's path or its graph's names, and never check the
    weights or shapes. So each model and setting has a folder of its own.
    """
    import onnxruntime

    shapes = [(port.name, port.shape) for port in artifact.inputs]
    setting = {**asdict(target), "threads": None, "concurrency": None}
    model = cache.fingerprint(artifact.path)
    folder = cache.entry(".onnxruntime", onnxruntime.__version__, model, shapes, setting)
    if (folder / _FINISHED).exists():
        try:
            return create(folder), True
        except Exception:  # It is damaged, or from another driver. Any other error comes again.
            pass
    shutil.rmtree(folder, ignore_errors=True)  # A killed worker leaves half of its files.
    folder.mkdir(exist_ok=True)
    session = create(folder)
    (folder / _FINISHED).touch()
    return session, False
