"""Fits a model to a scenario: its image input, its size, its head, and real inputs for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.models.array_files import check_memory
from inferdyno.models.graph import Array, Input, Shape, format_shape
from inferdyno.models.heads import detector_metadata, head_of
from inferdyno.models.metadata import Metadata
from inferdyno.models.roles import role_of
from inferdyno.models.shapes import choose_shapes, name_free_dims
from inferdyno.models.sources import Model
from inferdyno.models.workloads import make_workloads
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.pipeline import ScenarioSpec
from inferdyno.spec.quantizing import Task
from inferdyno.spec.workload import Port, Workload
from inferdyno.stages.decoding import decode
from inferdyno.stages.recipes import channels_last, width_and_height
from inferdyno.stages.tensors import Batch

_FREE_SIZE = (640, 640)
_CLASSIFIER_SIZE = (224, 224)
_CALIBRATION_IMAGES = 16


@dataclass(frozen=True)
class Fitting:
    """A model at one size and batch. Inputs are given by their places."""

    model: Model
    shapes: tuple[tuple[str, Shape], ...]
    image_input: int
    sizes_input: int | None
    head: str | None
    metadata: Metadata = Metadata()

    @property
    def image_shape(self) -> Shape:
        return self.shapes[self.image_input][1]

    @property
    def has_free_batch(self) -> bool:
        """By its file. Some models that say so fail on any batch but one."""
        dims = self.model.graph.inputs[self.image_input].dims
        return dims is not None and not isinstance(dims[0], int)


def _is_image(port: Input) -> bool:
    dims = port.dims or ()
    free_channels = len(dims) == 4 and not any(isinstance(dim, int) for dim in dims[1:])
    return len(dims) == 4 and (3 in (dims[1], dims[3]) or free_channels)


def _image_shape(model: Model, port: Input, size: tuple[int, int], batch: int | None) -> Shape:
    """The port's fixed sizes, and these where it has none."""
    assert port.dims is not None
    wanted = (size[1], size[0], 3) if channels_last(port.dims) else (3, size[1], size[0])
    if batch and isinstance(port.dims[0], int) and port.dims[0] != batch:
        raise UnsupportedError(
            f"{model.name} takes a fixed batch of {port.dims[0]}, not {batch}. "
            "Export it with a free batch."
        )
    pairs = zip(port.dims, (batch or 1, *wanted), strict=True)
    return tuple(dim if isinstance(dim, int) else free for dim, free in pairs)


def _at(model: Model, scenario: ScenarioSpec, free_size: tuple[int, int]) -> Fitting:
    inputs = name_free_dims(model.graph.inputs)
    at = next((place for place, port in enumerate(inputs) if _is_image(port)), None)
    if at is None:
        listed = ", ".join(f"{p.name} ({format_shape(p.dims or ('?',))})" for p in inputs)
        raise UnsupportedError(f"{model.name} has no input for a batch of RGB images: {listed}.")
    size = scenario.resolution or free_size
    shape = _image_shape(model, inputs[at], size, scenario.batch_size)
    width, height = width_and_height(shape)
    if scenario.resolution not in (None, (width, height)):
        own = width if width == height else f"{width}x{height}"
        raise UnsupportedError(
            f"{model.name} takes a fixed size of {width}x{height}. Use --resolution {own}, "
            "or export it with a free height and width."
        )
    given = {inputs[at].name: shape}
    for port in inputs:
        if role_of(port.name) == "mask" and len(port.dims or ()) == 3:
            pairs = zip(port.dims or (), (shape[0], height, width), strict=True)
            given[port.name] = tuple(dim if isinstance(dim, int) else n for dim, n in pairs)
    shapes = choose_shapes(model.name, inputs, given, {"batch": shape[0]}).shapes
    sizes = [role_of(p.name) == "image-size" and shapes[p.name] == (shape[0], 2) for p in inputs]
    head = scenario.head or head_of(model, shapes, (width, height), shape[0])
    sizes_at = sizes.index(True) if any(sizes) else None
    return Fitting(model, tuple(shapes.items()), at, sizes_at, head, detector_metadata(model, head))


def fit_model(model: Model, scenario: ScenarioSpec) -> Fitting:
    """Raises UnsupportedError for a size or a batch that the model does not take."""
    fitting = _at(model, scenario, _FREE_SIZE)
    own = fitting.metadata.size or (
        _CLASSIFIER_SIZE if fitting.head == "classifier" else _FREE_SIZE
    )
    return fitting if scenario.resolution or own == _FREE_SIZE else _at(model, scenario, own)


def _arrays(fitting: Fitting, files: Sequence[Path], start: int) -> dict[str, Array]:
    """The inputs that one batch of images decides."""
    declared, shape = fitting.model.graph.inputs[fitting.image_input], fitting.image_shape
    port = Port(declared.name, shape, declared.dtype, declared.scale, declared.zero_point)
    batch, sizes = Batch(fitting.head or "none", port), []
    for slot in range(shape[0]):
        pixels, fit = batch.resize(decode(files[(start + slot) % len(files)].read_bytes()))
        batch.normalise(pixels, fit, slot)
        sizes.append(fit.source)
    arrays = {port.name: batch.tensor}
    if fitting.sizes_input is not None:
        arrays[fitting.shapes[fitting.sizes_input][0]] = np.array(sizes)
    return arrays


def make_workload(fitting: Fitting, files: Sequence[Path], seed: int, stem: Path) -> Workload:
    """Its inputs are the first images. `stem` starts the name of a file that it may write."""
    check_memory(4 * int(np.prod(fitting.image_shape)), f"A batch for {fitting.model.name}")
    data = stem.with_suffix(".npz")
    np.savez(data, **_arrays(fitting, files, 0))  # type: ignore[arg-type]
    (workload,) = make_workloads(
        [fitting.model],
        shapes=dict(fitting.shapes),
        dims={},
        input_data=data,
        seed=seed,
        folder=stem.parent,
    )
    data.unlink()
    return replace(workload, made_up_inputs=False)


def write_calibration(
    fitting: Fitting, workload: Workload, files: Sequence[Path], path: Path
) -> None:
    """Samples for an int8 conversion, from the scenario's own images."""
    starts = range(0, min(_CALIBRATION_IMAGES, len(files)), fitting.image_shape[0])
    others = zip(workload.source.inputs, workload.input_files, strict=True)
    fixed = {port.name: np.load(file) for port, file in others}
    calls = [fixed | _arrays(fitting, files, start) for start in starts]
    stacks = {name: np.stack([call[name] for call in calls]) for name in fixed}
    np.savez(path, **stacks)  # type: ignore[arg-type]


def box_task(fitting: Fitting, labels: Mapping[str, Any]) -> Task:
    """So that a quantizer judges harm by the boxes. `labels` are the calibration images'."""
    model = {
        "head": fitting.head,
        "inputs": [name for name, _ in fitting.shapes],
        "outputs": [port.name for port in fitting.model.graph.outputs],
        "size": list(width_and_height(fitting.image_shape)),
        "batch": fitting.image_shape[0],
        "classes": fitting.metadata.classes,
    }
    return Task("boxes", boxes={**model, **labels})
