"""Resizing and normalising, into buffers that are allocated once."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from inferdyno.spec.pipeline import DETECTORS
from inferdyno.spec.workload import Port
from inferdyno.stages.recipes import RECIPES, channels_last, width_and_height

_PADDING = 114
_ALIGNMENT = 64


class Fit(NamedTuple):
    """Where an image of `source` width and height lies in the tensor."""

    left: int
    top: int
    width: int
    height: int
    source: tuple[int, int]


def _aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _table(head: str, port: Port, dtype: Any) -> Any:
    """The stored value of each of 256 pixel values, for each of the tensor's channels."""
    recipe, pixels = RECIPES[head], np.arange(256.0)[:, None].repeat(3, axis=1)
    values = (pixels - recipe.mean) / recipe.deviation
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    if port.scale and head in DETECTORS:
        values = np.rint(values / port.scale) + port.zero_point
    else:  # Such a model scales the pixels itself.
        values = pixels - 128 if dtype == np.int8 else pixels
    return values.clip(limits.min, limits.max).astype(dtype)


class Batch:
    """A model's image input, filled one image at a time. `tensor` is always the same array."""

    def __init__(self, head: str, port: Port) -> None:
        assert port.shape is not None
        dtype = np.dtype("float32" if port.dtype in (None, "bfloat16") else port.dtype)
        self.tensor = _aligned(port.shape, dtype)
        self.size = width, height = width_and_height(port.shape)
        self._recipe, self._table = RECIPES[head], _table(head, port, dtype)
        self._interleaved = channels_last(port.shape)
        self._channels = self.tensor.transpose(0, 3, 1, 2) if self._interleaved else self.tensor
        self._resized = np.empty(height * width * 3, np.uint8)
        self._planes = np.empty(height * width * 3, np.uint8)
        self._padded_around: list[tuple[int, ...] | None] = [None] * port.shape[0]

    def resize(self, image: Any, *, reuse: bool = True) -> tuple[Any, Fit]:
        """Bilinear. The pixels have no padding, and with `reuse` last only until the next call."""
        source, fit = (image.shape[1], image.shape[0]), self._recipe.fit
        (width, height), left, top = self.size, 0, 0
        if fit == "crop":
            scale = min(source[0] / width, source[1] / height) * self._recipe.share
            across, down = max(1, round(width * scale)), max(1, round(height * scale))
            x, y = (source[0] - across) // 2, (source[1] - down) // 2
            image = image[y : y + down, x : x + across]
        elif fit != "stretch":
            scale = min(width / source[0], height / source[1])
            width, height = max(1, round(source[0] * scale)), max(1, round(source[1] * scale))
            if fit == "centre":
                left, top = (self.size[0] - width) // 2, (self.size[1] - height) // 2
        if image.shape[:2] != (height, width):
            into = self._resized[: height * width * 3].reshape(height, width, 3)
            image = cv2.resize(image, (width, height), dst=into if reuse else None)
        return image, Fit(left, top, width, height, source)

    def normalise(self, pixels: Any, fit: Fit, slot: int) -> None:
        """Write what `resize` gave as one image of the batch."""
        left, top, width, height, _ = fit
        rows, columns = slice(top, top + height), slice(left, left + width)
        self._pad(slot, rows, columns)
        recipe, spare = self._recipe, self._planes[: height * width * 3]
        if self._interleaved and self.tensor.dtype.name in ("float32", "uint8", "int8"):
            if recipe.rgb:
                pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=spare.reshape(pixels.shape))
            cv2.LUT(pixels, self._table[None], dst=self.tensor[slot, rows, columns])
            return
        planes = cv2.split(pixels, list(spare.reshape(3, height, width)))
        for channel, plane in enumerate(planes[::-1] if recipe.rgb else planes):
            into = self._channels[slot, channel, rows, columns]
            if into.dtype == np.float32:
                # OpenCV's one vectorised call from Python that converts, scales and shifts.
                gain = 1 / recipe.deviation[channel]
                shift = -recipe.mean[channel] * gain
                cv2.addWeighted(plane, gain, plane, 0, shift, dst=into, dtype=cv2.CV_32F)
            else:
                into[...] = self._table[:, channel].take(plane)

    def _pad(self, slot: int, rows: slice, columns: slice) -> None:
        """A camera's frames are all of one size, so their padding is written once."""
        box = (rows.start, rows.stop, columns.start, columns.stop)
        if self._padded_around[slot] != box:
            self._padded_around[slot] = box
            for plane, value in zip(self._channels[slot], self._table[_PADDING]):
                plane[: rows.start] = plane[rows.stop :] = value
                plane[rows, : columns.start] = plane[rows, columns.stop :] = value
