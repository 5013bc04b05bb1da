"""From a model's outputs to one image's detections.

Each is a row of left, top, right and bottom in the image's own pixels, a score and a class.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

import cv2
import numpy as np

from inferdyno.stages.recipes import find, mask_count, strides_of
from inferdyno.stages.tensors import Fit

MOST_DETECTIONS = 100
_TOP_CLASSES = 5
_MOST_CANDIDATES = 30_000
_MOST_TURNED_CANDIDATES = 1000
_NO_SCORE_ABOVE = 16
"""A quantized score may round to over 1, and a logit is larger still. Pixels are far larger."""


class OtherHeadError(ValueError):
    """The outputs' values show another head. The message says which, to the user."""


def _corners(centres: Any) -> Any:
    half = centres[:, 2:4] / 2
    return np.concatenate([centres[:, :2] - half, centres[:, :2] + half], axis=1)


def _rows(boxes: Any, scores: Any, classes: Any) -> Any:
    return np.column_stack([boxes, scores, classes]).astype(np.float32)


def _best(rows: Any, confidence: float, most: int = MOST_DETECTIONS) -> Any:
    rows = rows[(rows[:, 4] > confidence) & np.isfinite(rows).all(axis=1)]
    return rows[np.argsort(-rows[:, 4], kind="stable")[:most]]


def suppress(rows: Any, overlap: float) -> Any:
    """Greedy non-maximum suppression within each class, of rows whose best come first."""
    if len(rows) < 2:
        return rows
    boxes = rows[:, :4].astype(np.float64)
    apart = np.ptp(boxes) + 1
    boxes[:, 2:] -= boxes[:, :2]
    boxes[:, :2] += rows[:, 5:6].astype(np.float64) * apart  # Classes then never overlap.
    kept = cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 4].tolist(), 0, overlap)
    return rows[np.asarray(kept, int).reshape(-1)[:MOST_DETECTIONS]]


def _upright_around(centres: Any, angles: Any) -> Any:
    """The corners of the smallest upright boxes that hold these turned ones."""
    cos, sin = np.abs(np.cos(angles))[:, None], np.abs(np.sin(angles))[:, None]
    sizes = np.abs(centres[:, 2:4])
    return _corners(np.hstack([centres[:, :2], sizes * cos + sizes[:, ::-1] * sin]))


def _are_whole(values: Any) -> bool:
    return bool((values == np.rint(values)).all())


def _softmax(logits: Any) -> Any:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@functools.lru_cache(maxsize=4)
def _grid(cells: int, size: tuple[int, int]) -> Any:
    """Each cell's column, row and stride."""
    strides = strides_of(cells, size)
    if strides is None:
        raise ValueError(f"{cells} rows are no grid of {size[0]}x{size[1]} pixels")
    levels = []
    for stride in strides:
        down, across = np.indices((-(-size[1] // stride), -(-size[0] // stride))).reshape(2, -1)
        levels.append(np.column_stack([across, down, np.full_like(down, stride)]))
    return np.concatenate(levels).astype(np.float32)


class Head:
    """Raises ValueError or IndexError for outputs that its family of models does not give."""

    def __init__(
        self,
        name: str,
        output_names: Sequence[str],
        size: tuple[int, int],
        classes: int | None = None,
    ) -> None:
        self.name, self._names, self._size = name, output_names, size
        self.classes = classes
        """From the model's metadata, or else known after a call, where the outputs show it."""
        self._overlap = 1.0
        self._decode = getattr(self, f"_{name.replace('-', '_')}")

    def detect(
        self, outputs: Sequence[Any], slot: int, fit: Fit, confidence: float, overlap: float
    ) -> Any:
        """Those of one image in the batch that score above `confidence`, best first."""
        self._overlap = overlap
        rows = self._decode(outputs, slot, confidence)
        if self.name in ("yolov5", "yolov6", "yolov8", "yolox"):
            rows = suppress(_best(rows, confidence, _MOST_CANDIDATES), overlap)
        else:
            rows = _best(rows, confidence)
        if len(rows):
            source = np.float32(fit.source * 2)  # type: ignore[arg-type]
            if self.name != "dfine":  # That one is told the image's size.
                rows[:, :4] -= (fit.left, fit.top) * 2
                rows[:, :4] *= source / np.array((fit.width, fit.height) * 2)
            np.clip(rows[:, :4], 0, source, out=rows[:, :4])
        return rows

    def _in_pixels(self, boxes: Any) -> Any:
        """Exports for TFLite give fractions of the image."""
        return boxes * (self._size * 2) if len(boxes) and boxes.max() < 2 else boxes

    def _table(self, outputs: Sequence[Any], slot: int) -> tuple[Any, int]:
        """One image's, and how many of each detection's last values are masks' coefficients."""
        masks = len(outputs) == 2 and mask_count([each.shape for each in outputs], self._size)
        return outputs[int(bool(masks) and outputs[1].ndim == 3)][slot], int(masks)

    def _by_column(self, table: Any) -> Any:
        """With a column for each cell."""
        turned = not strides_of(table.shape[1], self._size) and len(table) > table.shape[1]
        return table.T if turned else table

    def _count_classes(self, rows: Any) -> int:
        """With no metadata: scores come first, and a pose model's keypoints are in pixels."""
        pixels = np.flatnonzero(rows.max(axis=1) > _NO_SCORE_ABOVE)
        if len(pixels) > 1 and pixels[0]:
            return int(pixels[0])
        if len(rows) > 1 and rows[-1].min() < 0 <= rows[:-1].min():
            raise OtherHeadError(
                "The last of the model's scores can be negative, as an oriented box's angle can. "
                "Give --head yolo-obb."
            )
        return len(rows)

    def _scored(self, table: Any, confidence: float) -> tuple[Any, Any, Any]:
        """The confident cells' columns, with each one's score and class."""
        end = 4 + (self.classes or 0)
        if not 4 < end <= len(table):
            raise ValueError("there is no score for each class")
        best = table[4:end].max(axis=0)
        kept = np.flatnonzero(best > confidence)
        table = table[:, kept]
        return table, best[kept], table[4:end].argmax(axis=0)

    def _yolov8(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table, masks = self._table(outputs, slot)
        table = self._by_column(table)
        self.classes = self.classes or self._count_classes(table[4 : len(table) - masks])
        table, scores, classes = self._scored(table, confidence)
        return _rows(self._in_pixels(_corners(table[:4].T)), scores, classes)

    def _yolo_obb(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table = outputs[0][slot].astype(np.float32)
        if table.shape[1] == 7 and not strides_of(len(table), self._size):  # End to end.
            table = table[table[:, 4] > confidence]
            boxes = _upright_around(self._in_pixels(table[:, :4]), table[:, 6])
            return _rows(boxes, table[:, 4], table[:, 5])
        table = self._by_column(table)
        self.classes = self.classes or len(table) - 5
        table, scores, classes = self._scored(table, confidence)
        centres, angles = self._in_pixels(table[:4].T), table[-1]
        # Boxes that lie side by side at a slant are apart, although the upright ones overlap.
        moved = centres[:, :2] + classes[:, None] * 4.0 * max(self._size)
        turned = list(zip(moved.tolist(), centres[:, 2:].tolist(), np.degrees(angles).tolist()))
        kept = cv2.dnn.NMSBoxesRotated(
            turned, scores.tolist(), 0, self._overlap, top_k=_MOST_TURNED_CANDIDATES
        )
        rows = _rows(_upright_around(centres, angles), scores, classes)
        return rows[np.asarray(kept, int).reshape(-1)]

    def _with_objectness(self, table: Any, centres: Any) -> Any:
        self.classes = table.shape[1] - 5
        scores = table[:, 4] * table[:, 5:].max(axis=1)
        return _rows(self._in_pixels(_corners(centres)), scores, table[:, 5:].argmax(axis=1))

    def _yolov5(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table, masks = self._table(outputs, slot)
        table = table[table[:, 4] > confidence, : table.shape[1] - masks]
        return self._with_objectness(table, table)

    def _yolov6(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table = outputs[0][slot]
        table = table[table[:, 5:].max(axis=1) > confidence]  # Its objectness is always 1.
        return self._with_objectness(table, table)

    def _yolox(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table = outputs[0][slot]
        grid = _grid(len(table), self._size)
        if table[-1, 0] > self._size[0] / 2:  # The last cell's x: the graph decodes its own boxes.
            if table[0, 4] == 1 and (table[:, 4] == 1).all():
                raise OtherHeadError(
                    "The model's objectness is always 1, as YOLOv6's is, and that takes its images "
                    "in another way than YOLOX. Give --head yolov6."
                )
            return self._yolov5(outputs, slot, confidence)
        kept = table[:, 4] > confidence
        table, grid = table[kept], grid[kept]
        centres = np.hstack([table[:, :2] + grid[:, :2], np.exp(table[:, 2:4].clip(max=20))])
        return self._with_objectness(table, centres * grid[:, 2:])

    def _yolo_end2end(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        table = outputs[0]
        if table.shape[1:] == (7,):  # YOLOv7's: the image, the box, the class and the score.
            table = table[table[:, 0] == slot][:, [1, 2, 3, 4, 6, 5]]
        else:
            table, _masks = self._table(outputs, slot)
            if table.shape[1] != 6 and not _are_whole(table[:, 5]):  # Masks or keypoints follow.
                raise ValueError("a detection's sixth value is its class")
        table = table[table[:, 4] > confidence]
        return _rows(self._in_pixels(table[:, :4]), table[:, 4], table[:, 5])

    def _output(self, outputs: Sequence[Any], word: str, otherwise: int) -> int:
        index = find(self._names, word) if len(self._names) == len(outputs) else None
        return otherwise if index is None else index

    def _dfine(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        labels, boxes, scores = (
            outputs[self._output(outputs, word, place)]
            for place, word in enumerate(("label", "box", "score"))
        )
        if boxes.ndim == 2:  # An export for one image may squeeze its batch away.
            labels, boxes, scores = labels[None], boxes[None], scores[None]
        return _rows(boxes[slot], scores[slot].reshape(-1), labels[slot].reshape(-1))

    def _logits_and_boxes(self, outputs: Sequence[Any], slot: int) -> tuple[Any, Any]:
        at = self._output(outputs, "box", int(outputs[1].shape[-1] == 4))
        at = 0 if tuple(self._names[:1]) == ("dets",) else at
        logits = outputs[self._output(outputs, "logit", 1 - at)][slot].astype(np.float32)
        return logits, _corners(outputs[at][slot]) * (self._size * 2)

    def _dfine_raw(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        if len(outputs) == 1:
            table = outputs[0][slot]
            scores, boxes = table[:, 4:], _corners(table) * (self._size * 2)
            # Ultralytics' later exports give only the best score, and its class.
            if table.shape[1] == 6 and _are_whole(table[:, 5]):
                return _rows(boxes, table[:, 4], table[:, 5])
        else:
            logits, boxes = self._logits_and_boxes(outputs, slot)
            scores = 1 / (1 + np.exp(-logits.clip(-50, 50)))
        self.classes = scores.shape[1]
        queries, classes = np.nonzero(scores > confidence)
        return _rows(boxes[queries], scores[queries, classes], classes)

    _detr_sigmoid = _dfine_raw  # They differ only in how the image is prepared.

    def _detr(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        logits, boxes = self._logits_and_boxes(outputs, slot)
        scores = _softmax(logits)[:, :-1]
        self.classes = scores.shape[1]
        return _rows(boxes, scores.max(axis=1), scores.argmax(axis=1))

    def _classifier(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        scores = outputs[0][slot].reshape(-1).astype(np.float32)
        if scores.min() < 0 or scores.sum() > 1.5:
            scores = _softmax(scores)
        self.classes = len(scores)
        top = np.argpartition(-scores, min(_TOP_CLASSES, len(scores)) - 1)[:_TOP_CLASSES]
        return _rows(np.tile((0, 0, *self._size), (len(top), 1)), scores[top], top)

    _yolo_classifier = _classifier

    def _none(self, outputs: Sequence[Any], slot: int, confidence: float) -> Any:
        return np.empty((0, 6), np.float32)
