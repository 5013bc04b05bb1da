"""Opens models with whatever `--data` holds, for `eval` and `tune` to score."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferdyno.datasets.labelled import Labelled
from inferdyno.features.eval.labelled import (
    CALIBRATION_IMAGES,
    announce_downloads,
    labelled_model,
    locate_data,
    open_data,
    refuse_other_inputs,
    select,
    unlabelled_images,
)
from inferdyno.features.eval.requested import requested_models
from inferdyno.measuring.flags import spelled
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import Opened, open_models
from inferdyno.models.request_sets.files import is_request_file
from inferdyno.models.request_sets.tables import TABLE_SUFFIXES, text_columns, top_of
from inferdyno.reading.folders import children, files_below
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice
from inferdyno.stages.upright import IMAGE_SUFFIXES

_NAMES_AN_IMAGE = re.compile("|".join(("rel.path", *map(re.escape, IMAGE_SUFFIXES))), re.IGNORECASE)
_LISTS_IMAGES = re.compile(
    rf'"(file_?name|rel_path)"\s*:\s*"[^"]*({_NAMES_AN_IMAGE.pattern})"', re.I
)
_LEAK = Notice(
    Code.CALIBRATED_ON_SAMPLES,
    "--calibration gives the very samples that are scored, which flatters int8. Drop it, and some "
    "are kept apart.",
)


def _holds_requests(path: Path) -> bool:
    """Rather than image files, or a list of them."""
    if path.is_dir():
        images = (file for file in files_below(path) if file.suffix.lower() in IMAGE_SUFFIXES)
        listed = any(child.suffix.lower() in TABLE_SUFFIXES for child in children(path))
        return not (listed or any(images)) and any(map(is_request_file, files_below(path)))
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        names = text_columns(path)
        return "rel_path" not in names if names else not _NAMES_AN_IMAGE.search(top_of(path))
    if path.suffix.lower() == ".jsonl" and path.is_file():
        return not _LISTS_IMAGES.search(top_of(path))
    return path.exists() and is_request_file(path)


def _float_first(opened: Opened) -> Opened:
    """Of `NAME=FILE,FILE`, the first is the reference, which a lossy file should not be."""
    full = next((other for other in opened.others if other.precision == "fp32"), None)
    if full is None or opened.model.precision == "fp32":
        return opened
    others = [opened.model, *(other for other in opened.others if other is not full)]
    return replace(opened, model=replace(full, name=opened.model.name), others=others)


def _open(models: Sequence[Any], data: str, settings: Settings) -> tuple[list[Opened], Path]:
    """A fault in a model is found before any data is downloaded."""
    if settings.input_data is None:
        announce_downloads(data, settings)
    elif settings.input_data != Path(data):
        raise UsageError("--data and --input-data both give the samples. Drop one.")
    local = Path(data).expanduser()
    # A publisher's tokenizer or processor is fetched only for a command that has requests.
    reading = replace(settings, input_data=local) if _holds_requests(local) else settings
    opened = list(map(_float_first, open_models(models, reading, with_configuration=True)))
    return opened, settings.input_data or locate_data(data, settings)


def _images(path: Path, data: str, settings: Settings) -> Labelled:
    refuse_other_inputs(settings)
    return (unlabelled_images(path) if path.is_dir() else None) or open_data(data, settings)


def scored_models(
    planner: Planner,
    models: Sequence[Any],
    data: str,
    count: int,
    flags: Mapping[str, Any],
    *,
    searching: bool = False,
) -> list[ModelUnderTest]:
    """Each on the same `count` samples, or as many as there are. Raises UsageError.

    `data` is `--data`, or else `--input-data`. `flags` holds those given of the preprocessing and
    `task`. A search may try int8 without being asked.
    """
    settings, writer = planner.settings, planner.writer
    opened, path = _open(models, data, settings)
    if searching and not settings.precision:
        settings = replace(settings, precision=("int8",))
    converts = "int8" in settings.precision and any(o.model.precision != "int8" for o in opened)
    apart = (searching or converts) and not settings.calibration

    if settings.input_data or _holds_requests(path):
        if unused := sorted(flags.keys() - {"task"}):
            raise UsageError(f"{spelled(unused[0])} is for image files given as --data. Drop it.")
        try:
            task = flags.get("task")
            tested = requested_models(opened, path, count, task, settings, writer, keep_apart=apart)
        except UsageError as error:
            flag = "--input-data" if settings.input_data else "--data"
            raise UsageError(re.sub(r"(?<!run )--input-data", flag, str(error))) from error
        leaks = settings.calibration and settings.calibration.resolve() == path.resolve()
        return [replace(one, calibration_notices=(_LEAK,)) if leaks else one for one in tested]

    images = _images(path, data, settings)
    # `eval` scores every labelled image that it was asked to, and warns if that leaves none.
    if apart and (searching or not images.classes):
        count = min(count, len(images.files) - min(CALIBRATION_IMAGES, len(images.files) // 2))
    selection = select(images, count, settings.seed)
    return [labelled_model(each, selection, flags, settings, writer) for each in opened]


def scored_model(
    planner: Planner, model: Any, data: str, count: int, flags: Mapping[str, Any]
) -> ModelUnderTest:
    """For a search: with its `Workload.task`, and samples to calibrate on that are not scored."""
    (tested,) = scored_models(planner, [model], data, count, flags, searching=True)
    return tested
