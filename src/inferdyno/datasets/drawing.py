"""Draws detections on an image."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2

from inferdyno.stages.decoding import decode

_GOLDEN_TURN = 0.618
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_on(pixels: Any, rows: Sequence[Sequence[float]], names: Mapping[int, str]) -> None:
    """Each box, with its class and its score. The best is drawn last, on top."""
    line = max(1, round(max(pixels.shape) / 400))
    scale, weight = 0.2 + 0.15 * line, max(1, line // 2)
    for *corners, score, kind in reversed(rows):
        left, top, right, bottom = map(round, corners)
        colour = colorsys.hsv_to_rgb(kind * _GOLDEN_TURN % 1, 0.65, 255)
        label = f"{names.get(int(kind)) or int(kind)} {score:.2f}"
        (width, height), below = cv2.getTextSize(label, _FONT, scale, weight)
        base = max(top, height + below)
        cv2.rectangle(pixels, (left, top), (right, bottom), colour, line)
        cv2.rectangle(pixels, (left, base - height - below), (left + width, base), colour, -1)
        cv2.putText(
            pixels, label, (left, base - below // 2), _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA
        )


def draw_boxes(
    image: Path, rows: Sequence[Sequence[float]], names: Mapping[int, str], path: Path
) -> None:
    """Write a JPEG of the image with its boxes."""
    pixels = decode(image.read_bytes())
    draw_on(pixels, rows, names)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".jpg", pixels)[1].tobytes())
