"""From models and a set of requests to models that carry their samples."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from inferdyno.features.eval.request_classes import has_class, request_classes
from inferdyno.features.eval.tasks import threshold_of, width_of, with_task
from inferdyno.measuring.calibrating import write_samples
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.measuring.sources import Opened
from inferdyno.models.conversion.calibration import check_calibration, is_raw, save_as_they_are
from inferdyno.models.graph import Array, Input
from inferdyno.models.request_kinds import Given
from inferdyno.models.request_sets.choosing import evenly_spread
from inferdyno.models.request_sets.completing import Completer
from inferdyno.models.request_sets.files import list_requests
from inferdyno.models.request_sets.preparing import prepare
from inferdyno.models.request_sets.tables import TABLE_SUFFIXES, table_rows
from inferdyno.models.request_sets.workloads import workloads_on
from inferdyno.models.roles import role_of
from inferdyno.models.sources import Model
from inferdyno.models.workloads import check_flags
from inferdyno.spec.accuracy import Noun, Samples
from inferdyno.spec.plan import Progress
from inferdyno.spec.workload import Workload
from inferdyno.store.writer import RunWriter

CALIBRATION_REQUESTS = 100
_CALIBRATION_BYTES = 128 << 20
_MOST_BYTES = 1 << 30
_NAMES, _NUMBERS = "sample-files.npy", "sample-requests.npy"


@dataclass(frozen=True)
class _Drawn:
    scored: Sequence[Given]
    """In the order in which they are served."""
    places: Sequence[int]
    """Where each of them is in the user's data."""
    spare: Sequence[Given]
    folder: Path


def _one_sample(port: Input) -> Input:
    """With a free batch fixed at 1, each row of an array is a request."""
    if port.dims and len(port.dims) > 1 and not isinstance(port.dims[0], int):
        return replace(port, dims=(1, *port.dims[1:]))
    return port


def _draw(path: Path, inputs: Sequence[Input], count: int, apart: bool, seed: int) -> _Drawn:
    """With one seed, a smaller draw is part of a larger one, and has the same spare ones."""

    def listing() -> Iterator[tuple[int, Given]]:
        if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            return table_rows(path)
        return list_requests(path, list(map(_one_sample, inputs)))

    order = list(range(sum(1 for _ in listing())))
    random.Random(seed).shuffle(order)
    left = len(order) - (min(CALIBRATION_REQUESTS, len(order) // 2) if apart else 0)
    scored, spare = sorted(order[: min(count, left)]), order[left:]
    wanted = {*scored, *spare}
    kept = {place: entry for place, entry in enumerate(listing()) if place in wanted}
    places = [scored[index] for index in evenly_spread([kept[place][0] for place in scored])]
    return _Drawn(
        [kept[place][1] for place in places],
        places,
        [kept[place][1] for place in spare],
        path if path.is_dir() else path.parent,
    )


def _fitted(array: Array, shape: Sequence[int]) -> Array:
    """Cut, or padded with zeros, which a mask then leaves out."""
    shared = tuple(map(slice, map(min, array.shape, shape)))
    fitted = np.zeros(shape, array.dtype)
    fitted[shared] = array[shared]
    return fitted


def _write_calibration(
    spare: Sequence[Given], model: Model, workload: Workload, settings: Settings, scratch: Path
) -> Path:
    completer = Completer(model, settings.shape, settings.dim, settings.seed)
    samples: list[list[Array]] = []
    size_bytes = 0
    for given, made in zip(
        spare, prepare(model, completer.inputs, spare, scratch, []), strict=True
    ):
        if size_bytes < _CALIBRATION_BYTES:
            samples.append(completer.complete(made.arrays, given.label))
            size_bytes += sum(array.nbytes for array in samples[-1])
    path = scratch / f"calibration-{len(list(scratch.glob('calibration-*')))}.npz"
    if workload.shapes_vary:
        save_as_they_are(samples, path)
    else:
        stacks = {
            port.name: np.stack([_fitted(array, port.shape or ()) for array in arrays])
            for port, arrays in zip(workload.source.inputs, zip(*samples, strict=True), strict=True)
        }
        np.savez(path, **stacks)  # type: ignore[arg-type]
    return path


def _calibration(
    drawn: _Drawn, model: Model, workload: Workload, settings: Settings, scratch: Path
) -> Path | None:
    if given := settings.calibration:
        own = (
            write_samples(given, model, workload, settings.seed, scratch) if is_raw(given) else None
        )
        check_calibration(own or given, [workload])
        return own
    numeric = all(port.dtype != "string" for port in workload.source.inputs)
    if drawn.spare and numeric and model.precision != "int8":
        return _write_calibration(drawn.spare, model, workload, settings, scratch)
    return None


def _noun(requests: Sequence[Given]) -> Noun:
    if all(given.text for given in requests):
        return "text"
    return "image" if all(given.image for given in requests) else "request"


def _mask(workload: Workload) -> int | None:
    roles = [role_of(port.name) for port in workload.source.inputs]
    return roles.index("mask") if "mask" in roles else None


def _with_samples(
    workload: Workload, opened: Opened, drawn: _Drawn, task: str | None, writer: RunWriter
) -> Workload:
    assert workload.requests is not None
    numbers = np.argsort(drawn.places[: workload.requests.count])
    requests, labels = [drawn.scored[number] for number in numbers], None
    labelled = any(map(has_class, requests))
    workload = with_task(workload, opened.model, task, len(requests), labelled=labelled)
    if labelled and workload.task and workload.task.kind == "classes":
        width = width_of(workload)
        classes = request_classes(requests, opened.model, width and max(width, 2), drawn.folder)
        labels = f"sample-labels-{len(list(writer.arrays.glob('sample-labels-*')))}.npy"
        np.save(writer.arrays / labels, classes)
    np.save(writer.arrays / _NAMES, [given.label for given in requests])
    np.save(writer.arrays / _NUMBERS, numbers)
    samples = Samples(
        "", len(requests), _NAMES, labels, None, _NUMBERS, _noun(requests), mask=_mask(workload)
    )
    samples = replace(samples, threshold=threshold_of(workload, opened.model))
    masked = workload.task and replace(workload.task, mask=samples.mask)
    return replace(workload, samples=samples, task=masked)


def requested_models(
    opened: Sequence[Opened],
    path: Path,
    count: int,
    task: str | None,
    settings: Settings,
    writer: RunWriter,
    *,
    keep_apart: bool,
) -> list[ModelUnderTest]:
    """All are timed and scored on the same requests. With `keep_apart`, others calibrate int8."""
    models = [each.model for each in opened]
    check_flags(models, settings.shape, settings.dim)
    inputs = Completer(models[0], settings.shape, settings.dim, settings.seed).inputs
    drawn = _draw(path, inputs, count, keep_apart, settings.seed)
    workloads = workloads_on(
        models,
        drawn.scored,
        len(drawn.scored),
        _MOST_BYTES,
        shapes=settings.shape,
        dims=settings.dim,
        seed=settings.seed,
        folder=writer.arrays,
        scratch=writer.scratch,
        announce=lambda message: settings.progress(Progress(message)),
    )
    tested = []
    for each, bare in zip(opened, workloads, strict=True):
        workload = _with_samples(bare, each, drawn, task, writer)
        if workload.samples and settings.random_weights and each.from_architecture:
            workload = replace(workload, samples=replace(workload.samples, random_weights=True))
        calibration = _calibration(drawn, each.model, workload, settings, writer.scratch)
        tested.append(ModelUnderTest(workload, each.native_files(workload), calibration))
    return tested
