"""Workloads whose inputs are a set of requests."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.models.request_kinds import Given
from inferdyno.models.request_sets.choosing import choose
from inferdyno.models.request_sets.completing import Completer
from inferdyno.models.request_sets.preparing import prepare
from inferdyno.models.request_sets.storing import MOST_BYTES, Stored, store
from inferdyno.models.sources import Model
from inferdyno.models.workloads import check_flags, make_workloads
from inferdyno.spec.codes import Code
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.spec.workload import Workload


def _notices(stored: Stored) -> Iterator[Notice]:
    found, shapes = stored.requests, [array.shape for array in stored.first.arrays.values()]
    if found.given == 1 and len(shapes[0]) > 1 and shapes[0][0] > 1:
        rows = shapes[0][0]
        message = f"The {rows:,} rows are one request. To time each, fix the batch with --dim."
        yield Notice(Code.ASSUMED_SHAPE, message)
    if found.count < found.given:
        yield Notice(
            Code.REQUESTS_SAMPLED,
            f"Of the {found.given:,} requests, {found.count:,} were taken, at even steps "
            "through their lengths. The very longest are not among them.",
        )
    if stored.cut:
        yield Notice(
            Code.REQUESTS_CUT,
            f"{stored.cut:,} of the {count(found.count, 'request')} lost their ends, being longer "
            "than the model or your --shape or --dim allows.",
        )


def request_workloads(
    models: Sequence[Model],
    path: Path,
    *,
    shapes: Mapping[str, Sequence[int]],
    dims: Mapping[str, int],
    seed: int,
    folder: Path,
    scratch: Path,
    announce: Callable[[str], None],
) -> list[Workload]:
    """One for each model, all on the same requests in the same order. Raises UsageError."""
    check_flags(models, shapes, dims)
    requests, given = choose(path, Completer(models[0], shapes, dims, seed).inputs)
    flags = {"shapes": shapes, "dims": dims, "seed": seed, "folder": folder, "scratch": scratch}
    return workloads_on(models, requests, given, MOST_BYTES, announce=announce, **flags)  # type: ignore[arg-type]


def workloads_on(
    models: Sequence[Model],
    requests: Sequence[Given],
    given: int,
    most_bytes: float,
    *,
    shapes: Mapping[str, Sequence[int]],
    dims: Mapping[str, int],
    seed: int,
    folder: Path,
    scratch: Path,
    announce: Callable[[str], None],
) -> list[Workload]:
    """On as many of the first `requests` as fit in `most_bytes`. The user has `given` in all."""
    workloads: list[Workload] = []
    for model in models:
        announce(f"Preparing {count(len(requests), 'request')} for {model.name}")
        completer, assumed = Completer(model, shapes, dims, seed), list[Notice]()
        prepared = prepare(model, completer.inputs, requests, scratch, assumed)
        most_bytes = math.inf if workloads else most_bytes
        stored = store(completer, zip(requests, prepared, strict=True), given, folder, most_bytes)
        requests = requests[: stored.requests.count]
        first = scratch / f"request-{stored.requests.sha256[:16]}.npz"
        np.savez(first, **stored.first.arrays)  # type: ignore[arg-type]
        (workload,) = make_workloads(
            [model],
            shapes=completer.shapes,
            dims=completer.dims,
            input_data=first,
            seed=seed,
            folder=folder,
        )
        notices = (*workload.notices, *assumed, *_notices(stored))
        workloads.append(replace(workload, requests=stored.requests, notices=notices))
    return workloads
