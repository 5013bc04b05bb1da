"""How a classifier wants its images: from flags, else its own configuration, else ImageNet's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from inferdyno.models.graph import Input, format_shape
from inferdyno.models.metadata import metadata_of
from inferdyno.models.sources import Model, configuration_files
from inferdyno.reading.documents import read_document
from inferdyno.spec.accuracy import INTERPOLATIONS, Crop, Preprocessing
from inferdyno.spec.errors import UsageError
from inferdyno.spec.words import count

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CROP_SHARE = 0.875
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_NORMALISED_BELOW = -1.5
"""Pixels scaled to 0..1 or -1..1 never reach this, and normalised ones do."""
_MAX_SIDE = 8192


def _from_timm(config: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: config[key] for key in ("mean", "std", "interpolation") if key in config}
    share = float(config.get("crop_pct") or _CROP_SHARE)
    return {**found, "crop": int(config["input_size"][-1]), "share": share}


def _side(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def _from_transformers(config: Mapping[str, Any]) -> dict[str, Any]:
    size = _side(config["size"])
    found: dict[str, Any] = {"crop": size, "share": config.get("crop_pct")}
    if config.get("do_center_crop") and "crop_size" in config:
        found |= {"crop": _side(config["crop_size"]), "share": _side(config["crop_size"]) / size}
    found["interpolation"] = _PILLOW_FILTERS[config.get("resample", 2)]
    found["bgr"] = bool(config.get("do_flip_channel_order") or config.get("do_flip_channels"))
    if config.get("do_normalize", True) and "image_mean" in config:
        return found | {"mean": config["image_mean"], "std": config["image_std"]}
    return found | {"mean": (0,), "std": (1,)}


def _own_settings(model: Model) -> tuple[dict[str, Any], str | None]:
    """And what gave them."""
    if (said := metadata_of(model)).task == "classify":
        crop = said.size and min(said.size)
        return {"crop": crop, "share": 1, "mean": (0,), "std": (1,)}, "Ultralytics' metadata"
    for path in configuration_files(model.path):
        try:
            config = read_document(path)
            if path.name.startswith("preprocessor"):
                return _from_transformers(config), path.name
            if "pretrained_cfg" in config:
                return _from_timm(config["pretrained_cfg"]), path.name
        except (OSError, UsageError, ValueError, LookupError, TypeError, AttributeError) as error:
            if path.name.startswith("preprocessor"):  # Any project may have a config.json.
                raise UsageError(
                    f"Cannot read the preprocessing in {path} ({error!r}). Mend or move it."
                ) from error
    return {}, None


def _layout(model: Model) -> tuple[Input, bool, Sequence[Any]]:
    """The image input, whether its channels come last, and its channels, height and width."""
    port = model.graph.inputs[0] if len(model.graph.inputs) == 1 else None
    dims = (port.dims or (1, 3, None, None)) if port else ()
    if port and len(dims) == 4 and (dims[0] == 1 or not isinstance(dims[0], int)):
        if dims[1] not in (1, 3) and dims[3] in (1, 3):
            return port, True, (dims[3], *dims[1:3])
        if dims[1] in (1, 3) or not isinstance(dims[1], int):
            return port, False, dims[1:]
    takes = ", ".join(f"{p.name} ({format_shape(p.dims or ())})" for p in model.graph.inputs)
    raise UsageError(
        f"{model.name} takes {takes}, and a classifier takes one image at batch 1. Export it that "
        "way. For a detector, add --annotations."
    )


def _crop(
    model: Model, dims: Sequence[Any], own: Mapping[str, Any], flags: Mapping[str, Any]
) -> Crop:
    free: Any = flags.get("crop") or own.get("crop")
    if free is None and not all(isinstance(side, int) for side in dims[1:]):
        raise UsageError(f"{model.name} takes any image size. Choose one, as in --crop 224.")
    height, width = (side if isinstance(side, int) else free for side in dims[1:])
    if flags.get("crop") not in (None, min(height, width)):
        raise UsageError(f"{model.name} takes only {width}x{height} images. Leave out --crop.")
    short, share = min(height, width), own.get("share", _CROP_SHARE)
    usual = (
        round(short / _CROP_SHARE) if "share" not in own else share and int(short / share + 1e-6)
    )
    resize = flags.get("resize") or usual
    if not short <= (resize or short) <= _MAX_SIDE:
        raise UsageError(
            f"The images would be resized to {resize} and cropped to {short}. Give a --resize from "
            f"{short} to {_MAX_SIDE}."
        )
    interpolation = flags.get("interpolation") or own.get("interpolation", "bilinear")
    if interpolation not in INTERPOLATIONS:
        raise UsageError(
            f"There is no interpolation {interpolation!r}. "
            f"Give --interpolation one of: {', '.join(INTERPOLATIONS)}."
        )
    return Crop(height, width, resize, interpolation, 1 if dims[0] == 1 else 3)


def _takes_raw_pixels(port: Input) -> bool:
    """An 8-bit input does, unless its quantization shows that it holds normalised values."""
    if port.dtype not in ("uint8", "int8"):
        return False
    lowest = (0 if port.dtype == "uint8" else -128) - port.zero_point
    return port.scale is None or lowest * port.scale > _NORMALISED_BELOW


def _per_channel(name: str, values: Sequence[float], channels: int) -> tuple[float, ...]:
    if channels == 1 and values is _IMAGENET[name]:
        return (sum(values) / len(values),)
    sound = all(math.isfinite(value) and (value > 0 or name == "mean") for value in values)
    if len(values) not in (1, channels) or not sound:
        raise UsageError(
            f"The {name} {list(values)} does not suit an image of {count(channels, 'channel')}. "
            f"Give --{name} one number, or one for each, for pixels from 0 to 1."
        )
    return tuple(map(float, values))


def preprocessing_for(model: Model, flags: Mapping[str, Any]) -> Preprocessing:
    """`flags` holds those given of resize, crop, interpolation, mean, std and bgr."""
    if (task := metadata_of(model).task) not in (None, "classify"):
        raise UsageError(
            f"The task of {model.name} is {task!r}, not 'classify'. For a detector, give --data a "
            "data.yaml, or add --annotations."
        )
    port, channels_last, dims = _layout(model)
    own, file = _own_settings(model)
    crop = _crop(model, dims, own, flags)
    settings = {**_IMAGENET, **own, **flags}
    mean, std = (_per_channel(name, settings[name], crop.channels) for name in _IMAGENET)
    scaled = not {"mean", "std"}.isdisjoint(flags)
    if scaled and port.dtype in ("uint8", "int8") and port.scale is None:
        raise UsageError(f"{model.name} takes raw 8-bit pixels. Drop --mean and --std.")
    raw = _takes_raw_pixels(port) and not scaled
    origin = (file or "ImageNet's usual") + (", with flags" if flags else "")
    steps = Preprocessing(crop, mean, std, channels_last, bool(settings.get("bgr")), origin)
    return replace(steps, mean=None, std=None) if raw else steps
