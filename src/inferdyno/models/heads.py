"""What an image model's outputs mean: by its metadata, else by its graph, else by their shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from inferdyno.models.flow import Flow, Step
from inferdyno.models.graph import Shape
from inferdyno.models.metadata import Metadata, metadata_of
from inferdyno.models.sources import Model
from inferdyno.spec.pipeline import DETECTORS
from inferdyno.stages.recipes import recognise, strides_of

_DETRS = ("detr", "detr-sigmoid", "dfine-raw")
_BY_MODEL_TYPE = {
    **dict.fromkeys(("detr", "yolos", "table-transformer"), "detr"),
    **dict.fromkeys(("conditional_detr", "deformable_detr", "dab-detr", "deta"), "detr-sigmoid"),
    **dict.fromkeys(("lw_detr", "rf_detr"), "detr-sigmoid"),
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine"), "dfine-raw"),
}
_QUERIES = 300
_DEFORMABLE = "gridsampler?(2d)?"
"""RT-DETR's attention samples its features, and no YOLO's layer does."""
_TURNS = "cos"
"""An oriented box's centre is turned by its angle."""
_WITH_BOXES = ("detect", "segment", "pose", "obb")
_PASSES_ON = re.compile(
    "result|identity|clone|copy|contiguous|^to$|cast|convert|quantize|reshape|view|flatten|"
    "squeeze|transpose|permute|slice|select|gather|dropout"
)
_SQUASHES = re.compile("sigmoid|logistic|softmax")
_SIGNED = re.compile("gemm|matmul|addmm|^mm$|^linear$|fullyconnected|conv|tanh|layernorm")
_AVERAGES = re.compile("mean|pool")
_SHIFTS = re.compile("add|mul|batchnorm")


def _op(step: Step) -> str:
    """The same for every format's spelling."""
    return step.op.lower().replace("_", "")


def _last_operators(flow: Flow) -> Iterator[Step]:
    """Of a graph with one output: back from it, without those that only hand values on."""
    wanted = None
    for step in reversed(flow.operators):
        varying = [name for name in step.inputs if name in flow.varying]
        if varying and (wanted is None or wanted in step.outputs):
            wanted = varying[0]
            if not _PASSES_ON.search(_op(step)):
                yield step


def binary_threshold(model: Model) -> float | None:
    """Above which a lone output means the second class: 0.5 for a probability, 0 for a logit.

    None if the graph does not show which it is.
    """
    shifted = False
    for op in map(_op, _last_operators(model.graph.flow) if len(model.graph.outputs) == 1 else ()):
        if _SQUASHES.search(op) and "logs" not in op:
            return None if shifted else 0.5
        if _SIGNED.search(op):
            return 0.0
        if not (_SHIFTS.search(op) or _AVERAGES.search(op)):
            return None
        shifted = shifted or not _AVERAGES.search(op)
    return None


def _is_yolov6(model: Model) -> bool:
    """It joins its boxes, a constant objectness and its scores. Only 0.1 had a real one."""
    flow = model.graph.flow
    last = next(_last_operators(flow), None)
    joined = [name in flow.varying for name in last.inputs] if last and "cat" in _op(last) else []
    return joined == [True, False, True] or model.graph.inputs[0].name == "image_arrays"


def _applies(model: Model, op: str) -> bool:
    """Whether it applies such an operator to values that come from the image."""
    flow = model.graph.flow
    steps = (step for step in flow.operators if re.fullmatch(op, _op(step)))
    return any(not flow.varying.isdisjoint(step.inputs) for step in steps)


def _ultralytics_head(
    model: Model, said: Metadata, shapes: Sequence[Shape | None], size: tuple[int, int]
) -> str:
    if said.task not in _WITH_BOXES:
        return "yolo-classifier" if said.task == "classify" else "none"
    if said.task == "obb":
        return "yolo-obb"
    if _applies(model, _DEFORMABLE) or "rtdetr" in said.family.replace("-", ""):
        return "dfine-raw"
    table = next((shape[1:] for shape in shapes if shape and len(shape) == 3), None)
    if table is None:
        return "yolo-end2end" if said.selects else "yolov8"
    rows, columns = table
    if said.task == "detect" and rows == _QUERIES and columns - 4 == said.classes != 2:
        return "dfine-raw"
    # Formats that lack TopK get a column for each cell, whatever `end2end` says.
    on_grid = strides_of(rows, size) or strides_of(columns, size)
    return "yolov8" if on_grid or (rows < columns and not said.selects) else "yolo-end2end"


def head_of(
    model: Model, shapes: Mapping[str, Shape], size: tuple[int, int], batch: int = 1
) -> str | None:
    """One of `HEADS`, for inputs of these shapes. None if only a call can show the outputs'."""
    graph, said = model.graph, metadata_of(model)
    traced = graph.trace(shapes, {}).output_shapes if graph.trace else {}
    outputs = [traced.get(port.name, port.shape) for port in graph.outputs]
    if said.task:
        return _ultralytics_head(model, said, outputs, size)
    head = recognise(list(shapes), [port.name for port in graph.outputs], outputs, size, batch)
    table = (outputs[0] or ())[1:] if len(outputs) == 1 else ()
    is_queries = head in ("yolo-end2end", "none") and table[:-1] == (_QUERIES,)
    if is_queries and _applies(model, _DEFORMABLE):
        return "dfine-raw"
    if table and (head == "yolov8" or table == (_QUERIES, 7)) and _applies(model, _TURNS):
        return "yolo-obb"
    if head in (None, *_DETRS) and len(outputs) > 1:
        return _BY_MODEL_TYPE.get(said.family, head)
    return "yolov6" if head == "yolox" and _is_yolov6(model) else head


def detector_metadata(model: Model, head: str | None) -> Metadata:
    """Empty where it comes from a configuration that is not that of such a detector."""
    said = metadata_of(model)
    fits = said.family in _BY_MODEL_TYPE if head in _DETRS else "yolo" in said.family
    return said if not said.from_config or (fits and head in DETECTORS) else Metadata()
