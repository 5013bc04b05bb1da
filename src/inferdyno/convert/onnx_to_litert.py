"""ONNX to TFLite through onnx2tf: the fallback for graphs that the PyTorch table lacks."""

from __future__ import annotations

import itertools
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx2tf
import onnxruntime

from inferdyno.convert.onnx_files import load_static, save
from inferdyno.convert.serving import Converted, Job
from inferdyno.convert.tflite_files import open_checked, port_for
from inferdyno.spec.errors import UnsupportedError

_MOST_LAYOUT_TRIALS = 16


def convert(job: Job) -> Converted:
    """onnx2tf moves channels last where it sees fit, and does not say where.

    Shapes settle most cases. Running both models settles the rest, such as 1x8x8x8.
    """
    names = [port.name for port in job.inputs]
    sample = job.samples()[0]
    folded = job.scratch / "model.onnx"
    expected = _fold_and_run(job, folded, dict(zip(names, sample)))
    onnx2tf.convert(
        input_onnx_file_path=str(folded),
        output_folder_path=str(job.scratch / "out"),
        keep_shape_absolutely_input_names=[n for n, x in zip(names, sample) if x.ndim != 4] or None,
        not_use_onnxsim=True,
        not_use_opname_auto_generate=True,
        verbosity="error",
    )
    path = job.folder / "model.tflite"
    shutil.move(str(job.scratch / "out" / "model_float32.tflite"), path)
    interpreter = open_checked(path)
    given = _in_order(interpreter.get_input_details(), names)
    made = _in_order(interpreter.get_output_details(), list(expected))
    choices = itertools.product(*(_layouts(x, d["shape"]) for x, d in zip(sample, given)))
    trials = []
    for input_axes in itertools.islice(choices, _MOST_LAYOUT_TRIALS):
        for array, details, axes in zip(sample, given, input_axes):
            stored = np.array(array.transpose(axes), details["dtype"], order="C")
            interpreter.set_tensor(details["index"], stored.reshape(details["shape"]))
        interpreter.invoke()
        results = (interpreter.get_tensor(details["index"]) for details in made)
        fits = list(map(_best_layout, expected.values(), results))
        trials.append((sum(error for error, _ in fits), input_axes, [axes for _, axes in fits]))
    _, input_axes, output_axes = min(trials, key=lambda trial: trial[0])
    return Converted(
        path.name,
        tuple(map(port_for, given, map(_unless_identity, input_axes))),
        tuple(map(port_for, made, map(_unless_identity, output_axes))),
    )


def _fold_and_run(job: Job, folded: Path, feeds: dict[str, Any]) -> dict[str, Any]:
    """Write the copy that onnx2tf may overwrite, free of shape arithmetic. Returns its outputs."""
    save(load_static(job), job.scratch / "static.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    session = onnxruntime.InferenceSession(str(job.scratch / "static.onnx"), options)
    names = [output.name for output in job.outputs or session.get_outputs()]
    results = session.run(names, feeds)
    if not all(isinstance(result, np.ndarray) for result in results):
        raise UnsupportedError("TFLite has no sequence or map outputs")
    return dict(zip(names, results))


def _in_order(details: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    by_name = {tensor["name"]: tensor for tensor in details}
    if all(name in by_name for name in names):
        return [by_name[name] for name in names]
    if len(details) != len(names):
        raise UnsupportedError(f"onnx2tf turned the tensors {names} into {list(by_name)}")
    return details


def _layouts(array: Any, shape: Any) -> list[tuple[int, ...]]:
    """The orders of the array's axes that give this shape, of those that onnx2tf uses."""
    same = tuple(range(array.ndim))
    orders = dict.fromkeys((same, (*same[:1], *same[2:], *same[1:2])))
    return [axes for axes in orders if array.transpose(axes).shape == tuple(shape)] or [same]


def _best_layout(expected: Any, result: Any) -> tuple[float, tuple[int, ...]]:
    def error(axes: tuple[int, ...]) -> float:
        turned = expected.transpose(axes).astype(float)
        return float(np.abs(turned - result).sum()) if turned.shape == result.shape else math.inf

    return min((error(axes), axes) for axes in _layouts(expected, result.shape))


def _unless_identity(axes: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if list(axes) == sorted(axes) else axes
