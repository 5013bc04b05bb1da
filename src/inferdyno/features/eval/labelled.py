"""From models and the images of `--data` to models that carry their samples."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.datasets.detection import detection_set
from inferdyno.datasets.labelled import Labelled, class_numbers
from inferdyno.datasets.layouts import read_labelled
from inferdyno.datasets.sources import locate, pending_download
from inferdyno.features.eval.tasks import threshold_of, with_task
from inferdyno.host.extras import require
from inferdyno.host.folders import cache_folder
from inferdyno.measuring.flags import as_tuple, require_positive
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.measuring.sources import Opened
from inferdyno.models.conversion.calibration import check_calibration
from inferdyno.models.metadata import metadata_of
from inferdyno.models.preprocessing import preprocessing_for
from inferdyno.models.workloads import make_workloads
from inferdyno.reading.folders import children, files_below
from inferdyno.spec.accuracy import Preprocessing, Samples
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Port, Workload
from inferdyno.stages.classifying import WITH_BACKGROUND, crop_pixels, model_input
from inferdyno.stages.upright import IMAGE_SUFFIXES, UnreadableImageError
from inferdyno.store.writer import RunWriter

DEFAULT_SAMPLES = 1000
CALIBRATION_IMAGES = 32
_NOT_LABELS = re.compile(r"readme|licen[sc]e|copying|notice", re.IGNORECASE)
_LABEL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".xml", ".yaml", ".yml")
_FILES = "sample-files.npy"
_SAME_IMAGES = Notice(
    Code.CALIBRATED_ON_SAMPLES,
    "No images were left over, so int8 was calibrated on some of those that it is scored on. "
    "Lower --samples, or give --calibration.",
)


@dataclass(frozen=True)
class Selection:
    """Indices into a data set."""

    data: Labelled
    scored: Sequence[int]
    spare: Sequence[int]
    """In random order."""


def preprocessing_flags(
    resize: int | None,
    crop: int | None,
    interpolation: str | None,
    mean: float | Sequence[float] | None,
    std: float | Sequence[float] | None,
    bgr: bool,
) -> dict[str, Any]:
    """Those that were given."""
    require_positive("--resize", resize)
    require_positive("--crop", crop)
    given = {
        "resize": resize,
        "crop": crop,
        "interpolation": interpolation and interpolation.lower(),
        "mean": None if mean is None else list(as_tuple(mean)),
        "std": None if std is None else list(as_tuple(std)),
        "bgr": bgr or None,
    }
    return {name: value for name, value in given.items() if value is not None}


def refuse_other_inputs(settings: Settings) -> None:
    """Raises UsageError for a flag that labelled images would overrule."""
    if settings.input_data or settings.shape or settings.dim:
        raise UsageError("The inputs are the images, at batch 1. For another size, give --crop.")


def announce_downloads(data: str, settings: Settings, more: str | None = None) -> None:
    """Before any is started. Raises UsageError in a dry run that would need the images."""
    images = pending_download(data, _data_store())
    if images and settings.dry_run:
        raise UsageError(f"This needs {images}, and a dry run downloads nothing. Drop --dry-run.")
    if things := [thing for thing in (images, more) if thing]:
        settings.progress(Progress(f"This will download {', and '.join(things)}.", lasting=True))


def _data_store() -> Path:
    """Where archives are unpacked."""
    return cache_folder() / "datasets"


def locate_data(data: str, settings: Settings) -> Path:
    """Downloads and unpacks it if need be."""
    return locate(data, _data_store(), settings.progress)


def boxes_in(data: str, annotations: Path | None, settings: Settings) -> tuple[Path, Path] | None:
    """The images and annotations of a local data set of boxes, which may be an archive."""
    if Path(data).expanduser().exists():
        return detection_set(locate_data(data, settings), annotations)
    return None if annotations is None else (Path(data), annotations)


def open_data(data: str, settings: Settings) -> Labelled:
    """Images and their classes."""
    require("PIL.Image", "images", "Reading images")
    path = locate_data(data, settings)
    if detection_set(path):
        raise UsageError(f"{data} holds boxes, not classes. Name a detector, with --data {path}.")
    if path.suffix.lower() == ".json":
        raise UsageError(f"{path} is no manifest. Give COCO's JSON to --annotations.")
    return read_labelled(path)


def unlabelled_images(folder: Path) -> Labelled | None:
    """Those of a flat folder, with no classes. None if anything in it may give them some."""
    own = [child for child in children(folder) if child.is_file()]
    names = [file.name for file in own if file.suffix.lower() in IMAGE_SUFFIXES]
    tables = (file for file in own if file.suffix.lower() in _LABEL_SUFFIXES)
    below = (file for file in files_below(folder) if file.parent != folder)
    if (
        not names
        or any(not _NOT_LABELS.match(file.name) for file in tables)
        or any(file.suffix.lower() in (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES) for file in below)
    ):
        return None
    require("PIL.Image", "images", "Reading images")
    return Labelled(folder, names, ())


def select(data: Labelled, count: int, seed: int) -> Selection:
    """With one seed, a smaller selection is part of a larger one."""
    order = list(range(len(data.files)))
    random.Random(seed).shuffle(order)
    return Selection(data, sorted(order[:count]), order[count:])


def _inputs(
    data: Labelled, indices: Sequence[int], steps: Preprocessing, port: Port
) -> Iterator[Any]:
    """Of those that can be read. Raises UsageError if that is none."""
    faults = []
    for index in indices:
        path = data.folder / data.files[index]
        try:
            yield model_input(crop_pixels(str(path), steps.crop), steps, port)
        except UnreadableImageError as error:
            faults.append(f"{path}: {error}")
    if len(faults) == len(indices):
        raise UsageError(
            f"None of the images can be read. The first is {faults[0]}. A manifest's paths start "
            "from its own folder."
        )


def _class_count(workload: Workload) -> int | None:
    outputs, task = workload.source.outputs, workload.task
    shape = outputs[task.output].shape if outputs and task else None
    if shape is None:
        return None
    if math.prod(shape) != max(shape, default=1):
        raise UsageError(
            f"The first output of {workload.model} is {'x'.join(map(str, shape))}, which is not a "
            "score for each class. For a detector, add --annotations."
        )
    return max(2, math.prod(shape) - (math.prod(shape) == WITH_BACKGROUND))


def labelled_model(
    opened: Opened,
    selection: Selection,
    flags: Mapping[str, Any],
    settings: Settings,
    writer: RunWriter,
) -> ModelUnderTest:
    """Its input is the first image, and int8 is calibrated on images that are not scored."""
    model, data = opened.model, selection.data
    steps = preprocessing_for(model, {name: flags[name] for name in flags.keys() - {"task"}})
    given = model.graph.inputs[0]
    port = Port(given.name, None, given.dtype, given.scale, given.zero_point)
    stem = f"{model.sha256[:16]}-{len(list(writer.scratch.iterdir()))}"

    def save(kind: str, indices: Sequence[int], count: int) -> Path:
        batch = np.concatenate(list(itertools.islice(_inputs(data, indices, steps, port), count)))
        np.savez(writer.scratch / f"{kind}-{stem}.npz", **{port.name: batch})  # type: ignore[arg-type]
        return writer.scratch / f"{kind}-{stem}.npz"

    first = save("first", selection.scored, 1)
    (workload,) = make_workloads(
        [model], shapes={}, dims={}, input_data=first, seed=settings.seed, folder=writer.arrays
    )
    total, labels = len(selection.scored), None
    workload = with_task(workload, model, flags.get("task"), total, labelled=bool(data.classes))
    if data.classes and workload.task and workload.task.kind == "classes":
        numbers = class_numbers(data, _class_count(workload), model.name, metadata_of(model).names)
        labels = f"sample-labels-{stem}.npy"
        np.save(writer.arrays / labels, [numbers[data.classes[i]] for i in selection.scored])
    np.save(writer.arrays / _FILES, np.array([data.files[i] for i in selection.scored]))
    random_weights = settings.random_weights and opened.from_architecture
    samples = Samples(str(data.folder), total, _FILES, labels, steps, random_weights=random_weights)
    samples = replace(samples, threshold=threshold_of(workload, model))
    workload = replace(workload, samples=samples)

    calibration = None
    notices: tuple[Notice, ...] = ()
    if settings.calibration is not None:
        check_calibration(settings.calibration, [workload])
    elif "int8" in settings.precision and model.precision != "int8":
        enough = len(selection.spare) >= min(CALIBRATION_IMAGES // 4, len(data.files) // 2 or 1)
        mixed = random.Random(settings.seed).sample(selection.scored, len(selection.scored))
        calibration = save("calibration", selection.spare if enough else mixed, CALIBRATION_IMAGES)
        notices = () if enough else (_SAME_IMAGES,)
    natives = opened.native_files(workload)
    return ModelUnderTest(workload, natives, calibration, notices)
