"""A classifier's stages: crop, normalise and top-k."""

from __future__ import annotations

from typing import Any

import numpy as np

from inferdyno.spec.accuracy import TOP_K, Crop, Preprocessing
from inferdyno.spec.workload import Port
from inferdyno.stages.upright import MAX_PIXELS, UnreadableImageError, open_upright

WITH_BACKGROUND = 1001
"""TensorFlow's ImageNet models put a background class before the thousand."""


def crop_pixels(path: str, crop: Crop) -> Any:
    """Height, width and channels, rounded as torchvision rounds. Raises UnreadableImageError."""
    from PIL import Image

    image = open_upright(path)
    width, height = crop.width, crop.height
    if crop.resize is not None:
        cover = max(crop.width / image.width, crop.height / image.height)
        scale = cover * crop.resize / min(crop.width, crop.height)
        width, height = (int(side * scale + 1e-6) for side in image.size)
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"at {image.width}x{image.height} it is too thin to resize")
    image = image.resize((width, height), Image.Resampling[crop.interpolation.upper()])
    left, top = round((width - crop.width) / 2), round((height - crop.height) / 2)
    image = image.crop((left, top, left + crop.width, top + crop.height))
    pixels = np.asarray(image.convert("L") if crop.channels == 1 else image)
    return pixels.reshape(crop.height, crop.width, crop.channels)


def model_input(pixels: Any, preprocessing: Preprocessing, port: Port) -> Any:
    """A batch of one, as the source model's port stores it.

    Each step is one IEEE operation, so every version of NumPy gives the same bytes.
    """
    quantized = port.dtype in ("uint8", "int8")
    if preprocessing.mean is None:
        values = pixels.astype(np.float32) - (128 if port.dtype == "int8" else 0)
    else:
        mean, std = (np.array(v, np.float32) for v in (preprocessing.mean, preprocessing.std))
        values = (pixels.astype(np.float32) / np.float32(255) - mean) / std
        if port.scale is not None:
            values = np.rint(values / np.float32(port.scale)) + port.zero_point
    if quantized:
        limits = np.iinfo(str(port.dtype))
        values = values.clip(limits.min, limits.max).astype(str(port.dtype))
    if preprocessing.bgr:
        values = values[..., ::-1]
    return (values if preprocessing.channels_last else values.transpose(2, 0, 1))[None]


def two_classes(score: Any, threshold: float) -> Any:
    """A score for each class, from a lone probability, whose threshold is 0.5, or a lone logit."""
    return np.concatenate([1 - score if threshold else np.zeros(1), score])


def top_classes(scores: Any) -> list[int]:
    """The best first, and among equals the lowest. Scores that hold NaN give none."""
    scores = scores[1:] if scores.size == WITH_BACKGROUND else scores
    order = [] if np.isnan(scores).any() else np.argsort(-scores, kind="stable")[:TOP_K].tolist()
    return [*order, *[-1] * (TOP_K - len(order))]
