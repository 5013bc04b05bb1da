"""Images for a model that has no processor of its own: as `eval` or `pipeline` prepares them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.host.extras import require
from inferdyno.models.graph import Array, Input, Shape, format_shape
from inferdyno.models.heads import head_of
from inferdyno.models.metadata import metadata_of
from inferdyno.models.preprocessing import preprocessing_for
from inferdyno.models.request_kinds import Given, Prepared
from inferdyno.models.roles import role_of
from inferdyno.models.shapes import choose_shapes
from inferdyno.models.sources import Model, configuration_files
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import DETECTORS
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Port
from inferdyno.stages.classifying import crop_pixels, model_input
from inferdyno.stages.recipes import channels_last, width_and_height
from inferdyno.stages.upright import UnreadableImageError

_Reader = Callable[[Path], dict[str, Array]]
_PURPOSE = "Images as --input-data"


def _is_image(port: Input) -> bool:
    dims = port.dims or ()
    return (
        len(dims) == 4
        and role_of(port.name) == "data"
        and not {dims[1], dims[3]}.isdisjoint((1, 3))
    )


def _detector(model: Model, shapes: dict[str, Shape], port: Input) -> str | None:
    """Its family, if its outputs show one."""
    shape = shapes[port.name]
    if not (shape[1] == 3 or channels_last(shape)):
        return None
    head = head_of(model, shapes, width_and_height(shape))
    is_ultralytics = head == "none" and metadata_of(model).task
    return "yolov8" if is_ultralytics else head if head in DETECTORS else None


def _for_detector(head: str, port: Port, shapes: dict[str, Shape]) -> _Reader:
    require("cv2", "images", _PURPOSE)
    from inferdyno.stages.decoding import decode_strictly
    from inferdyno.stages.tensors import Batch

    batch = Batch(head, port)
    sizes = [name for name in shapes if role_of(name) == "image-size" and shapes[name] == (1, 2)]

    def read(file: Path) -> dict[str, Array]:
        pixels, fit = batch.resize(decode_strictly(file.read_bytes()))
        batch.normalise(pixels, fit, 0)
        return {port.name: batch.tensor.copy()} | dict.fromkeys(sizes, np.array([fit.source]))

    return read


def _for_classifier(model: Model, declared: Input, port: Port) -> _Reader:
    alone = replace(model.graph, inputs=(replace(declared, dims=port.shape),))
    steps = preprocessing_for(replace(model, graph=alone), {})
    return lambda file: {port.name: model_input(crop_pixels(str(file), steps.crop), steps, port)}


def image_preparer(
    model: Model, inputs: Sequence[Input], notices: list[Notice]
) -> Callable[[Given], Prepared]:
    """`inputs` have the sizes that the user fixed. What had to be assumed goes to `notices`."""
    require("PIL", "images", _PURPOSE)
    free = (port for port in inputs if len(port.dims or ()) == 4 and role_of(port.name) == "data")
    image = next(filter(_is_image, inputs), None) or next(free, None)
    if image is None:
        takes = ", ".join(f"{p.name} ({format_shape(p.dims or ('?',))})" for p in inputs[:4])
        raise UsageError(f"--input-data holds images, and {model.name} takes none: {takes}.")
    shapes = choose_shapes(model.name, inputs, {}, {}).shapes
    shape = shapes[image.name]
    if shape[0] != 1 or not _is_image(replace(image, dims=shape)):
        raise UsageError(
            f"{model.name} takes {format_shape(shape)}, and a request is one image. Give it a "
            "batch of 1, or save whole batches as .npy files."
        )
    port = Port(image.name, shape, image.dtype, image.scale, image.zero_point)
    if head := _detector(model, shapes, image):
        read, usual = _for_detector(head, port, shapes), f"a {head} detector"
    else:
        read, usual = _for_classifier(model, image, port), "an ImageNet classifier"
    if not metadata_of(model).task and (head or not configuration_files(model.path)):
        message = f"Images were prepared as for {usual}. For another way, save them as .npy files."
        notices.append(Notice(Code.ASSUMED_PREPROCESSING, message))

    def prepare(given: Given) -> Prepared:
        assert given.image is not None
        try:
            return Prepared(read(given.image))
        except (UnreadableImageError, OSError) as error:
            raise UsageError(f"Cannot read {given.label}: {error}. Remove it.") from error

    return prepare
