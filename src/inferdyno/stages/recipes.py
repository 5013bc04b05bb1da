"""Recognises a model's head by its outputs, and knows how that family's images are prepared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional, Sequence, Tuple

Shape = Optional[Tuple[int, ...]]
STRIDES = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))
_MOST_QUERIES = 1000


@dataclass(frozen=True)
class Recipe:
    """A tensor's value is `(pixel - mean) / deviation`, channel by channel."""

    fit: str
    """`stretch`, `crop`, or padding: `centre`, or `corner` to pad right and below."""
    rgb: bool = True
    mean: tuple[float, float, float] = (0, 0, 0)
    deviation: tuple[float, float, float] = (255, 255, 255)
    share: float = 1
    """Of the short side, that a crop keeps."""


_IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
RECIPES = {
    "yolov5": Recipe("centre"),
    "yolov6": Recipe("centre"),
    "yolov8": Recipe("centre"),
    "yolo-obb": Recipe("centre"),
    "yolo-end2end": Recipe("centre"),
    "yolox": Recipe("corner", rgb=False, deviation=(1, 1, 1)),
    "dfine": Recipe("stretch"),
    "dfine-raw": Recipe("stretch"),
    "detr": Recipe("stretch", True, *_IMAGENET),
    "detr-sigmoid": Recipe("stretch", True, *_IMAGENET),
    "classifier": Recipe("crop", True, *_IMAGENET, 224 / 256),
    "yolo-classifier": Recipe("crop"),
    "none": Recipe("stretch"),
}


def channels_last(dims: Sequence[object]) -> bool:
    """Whether an image input's four dimensions end in its channels."""
    return dims[3] == 3 and dims[1] != 3


def width_and_height(shape: Sequence[int]) -> tuple[int, int]:
    """Of an image input."""
    return (shape[2], shape[1]) if channels_last(shape) else (shape[3], shape[2])


def find(names: Sequence[str], *words: str) -> int | None:
    """The first name that holds one of the words."""
    return next((i for i, name in enumerate(names) if any(w in name.lower() for w in words)), None)


def strides_of(cells: int, size: tuple[int, int]) -> tuple[int, ...] | None:
    """The strides whose grids over an image of this size have so many cells in all."""
    for strides in STRIDES:
        if cells == sum(-(-size[0] // step) * -(-size[1] // step) for step in strides):
            return strides
    return None


def mask_count(shapes: Sequence[tuple[int, ...]], size: tuple[int, int]) -> int:
    """How many prototype masks a YOLO that segments gives, beside its table. 0 for any other."""
    if sorted(map(len, shapes)) == [3, 4]:
        _, *dims = max(shapes, key=len)
        for count, height, width in (dims, (dims[2], *dims[:2])):
            if (width * 4, height * 4) == tuple(size):
                return count
    return 0


def _single_output(shape: tuple[int, ...], size: tuple[int, int], batch: int) -> str:
    if len(shape) == 2 and shape[1] == 7 and shape[0] != batch:
        return "yolo-end2end"
    if len(shape) == 2 or (len(shape) == 4 and 1 in shape[2:3] and 1 in (shape[1], shape[3])):
        return "classifier"
    if len(shape) != 3:
        return "none"
    _, rows, columns = shape
    # Ultralytics joins RT-DETR's boxes and scores. Only COCO's 84 tells that from a feature map.
    if (rows, columns) == (300, 84):
        return "dfine-raw"
    if rows > 4 and strides_of(columns, size):
        return "yolov8"
    if columns > 5 and strides_of(rows, size):
        return "yolov8" if columns == 84 else "yolox"
    if columns > 5 and rows % 3 == 0 and strides_of(rows // 3, size):
        return "yolov5"
    return "yolo-end2end" if columns == 6 and rows <= _MOST_QUERIES else "none"


def _segmenter(table: tuple[int, ...], masks: int, size: tuple[int, int]) -> str:
    """Each detection ends in a coefficient for each mask."""
    batch, rows, columns = table
    across = strides_of(columns, size) and rows > masks + 4
    without = (batch, rows - masks, columns) if across else (batch, rows, columns - masks)
    head = _single_output(without, size, batch)
    return "yolov8" if head == "yolox" else head if head.startswith("yolo") else "none"


def _logits_and_boxes(logits: tuple[int, ...], inputs: Sequence[str]) -> str:
    """DETR takes a softmax with a last class for nothing; its successors take sigmoids."""
    queries, classes = logits[1:]
    transformers = find(inputs, "pixel_") is not None
    softmax = classes == 92 or (transformers and queries == 100 and classes not in (80, 91))
    return "detr" if softmax else "detr-sigmoid" if classes == 91 else "dfine-raw"


def recognise(
    inputs: Sequence[str],
    names: Sequence[str],
    shapes: Sequence[Shape],
    size: tuple[int, int],
    batch: int = 1,
) -> str | None:
    """One of `HEADS`, from the tensors' names and the outputs' shapes. None if those are needed."""
    if len(inputs) > 1 and None not in (find(names, w) for w in ("label", "box", "score")):
        return "dfine"
    known = [shape for shape in shapes if shape is not None]
    if not known or len(known) < len(shapes):
        return None
    if list(names[:2]) == ["dets", "labels"] and known[0][2:] == (4,) and len(known[1]) == 3:
        return "detr-sigmoid"  # RF-DETR's, with any number of classes, and perhaps with masks.
    if masks := mask_count(known, size):
        return _segmenter(min(known, key=len), masks, size)
    if len(known) == 2 and all(len(shape) == 3 for shape in known):
        boxes = find(names, "box")
        boxes = int(known[1][2] == 4) if boxes is None else boxes
        if known[boxes][2] == 4 and known[0][:2] == known[1][:2] and find(names, "score") is None:
            return _logits_and_boxes(known[1 - boxes], inputs)
    # YOLOv5 and 7 may also give their three raw feature maps, of five dimensions each.
    if all(len(shape) == 5 for shape in known[1:]):
        return _single_output(known[0], size, batch)
    return "none"
