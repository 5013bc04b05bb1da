"""What a model's outputs are: a score for each class, an embedding, or neither."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any, Literal

from inferdyno.measuring.flags import require_choice
from inferdyno.models.graph import format_shape
from inferdyno.models.heads import binary_threshold
from inferdyno.models.request_sets.beside import settings_beside
from inferdyno.models.roles import role_of
from inferdyno.models.sources import Model
from inferdyno.spec.accuracy import MOST_KEPT_VALUES
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.quantizing import Task
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Port, Workload

_Kind = Literal["classes", "embedding"]
_EMBEDDING = re.compile(r"embed|hidden_state|pooler|sequence_output", re.IGNORECASE)
_CLASSES = re.compile(r"logit|prob|score|class|softmax|predict", re.IGNORECASE)
_OTHER_TASK = re.compile(r"box|(start|end)_(logits|scores)", re.IGNORECASE)
_FEW_CLASSES = 100
_IMAGENET_CLASSES = (1000, 1001)
_LABELS_IGNORED = Notice(
    Code.LABELS_IGNORED,
    "The output is an embedding, so the labels were not used. If it holds a score for each class, "
    "give --task classes.",
)


def task_flag(task: str | None) -> dict[str, Any]:
    """Empty unless it was given."""
    if task is None:
        return {}
    require_choice("task", task.lower(), ("classes", "embedding"))
    return {"task": task.lower()}


def configuration_of(model: Model) -> dict[str, Any]:
    """Empty where it cannot be read, since any project may have a config.json."""
    try:
        return settings_beside(model.path, "config.json")
    except UsageError:
        return {}


def _is_vector(port: Port) -> bool:
    return port.shape is None or math.prod(port.shape) == max(port.shape, default=1)


def _is_tokens(port: Port) -> bool:
    return port.shape is not None and len(port.shape) == 3 and port.shape[0] == 1


def width_of(workload: Workload) -> int | None:
    """The size of the vector that its task reads, if the file says."""
    outputs, task = workload.source.outputs, workload.task
    if not (outputs and task) or (shape := (port := outputs[task.output]).shape) is None:
        return None
    return math.prod(shape) if _is_vector(port) else shape[-1]


def threshold_of(workload: Workload, model: Model) -> float | None:
    """Of a classifier that may have just one output. Raises UsageError if it needs one in vain."""
    width = width_of(workload)
    if not workload.task or workload.task.kind != "classes" or width not in (1, None):
        return None
    if (threshold := binary_threshold(model)) is None and width:
        raise UsageError(
            f"{workload.model} gives one score, and its graph does not show whether that is a "
            "probability or a logit. Export it with that output alone, from a sigmoid or a linear "
            "layer."
        )
    return threshold


def _sequence_length(workload: Workload) -> int | None:
    """Of an input that holds tokens or a waveform."""
    data = (port.shape for port in workload.source.inputs if role_of(port.name) == "data")
    return next((shape[-1] for shape in data if shape and len(shape) <= 2), None)


def _stated(model: Model, port: Port) -> _Kind | None:
    """What its name or the model's configuration says that it is."""
    name, config = model.graph.plain_name(port.name), configuration_of(model)
    if _EMBEDDING.search(name) or config.get("num_classes") == 0:
        return "embedding"
    names = config.get("id2label")
    classes = len(names) if isinstance(names, dict) else config.get("num_classes")
    fits = port.shape is not None and math.prod(port.shape) == classes
    return "classes" if fits or _CLASSES.search(name) else None


def _likely(workload: Workload, port: Port) -> _Kind | None:
    """From its shape alone."""
    if port.shape is None:
        return None
    length = _sequence_length(workload)
    if not _is_vector(port):
        return "embedding" if _is_tokens(port) and port.shape[1] == length else None
    width = math.prod(port.shape)
    if width == length and workload.shapes_vary:
        return None
    return "classes" if width <= _FEW_CLASSES or width in _IMAGENET_CLASSES else "embedding"


def _find(
    workload: Workload, model: Model, asked: str | None, labelled: bool
) -> tuple[Task | None, bool]:
    """And whether it is a guess."""
    outputs = workload.source.outputs or (Port(""),)
    real = {n: p for n, p in enumerate(outputs) if p.dtype not in ("int32", "int64", "string")}
    stated = {n: _stated(model, port) for n, port in real.items()}
    vectors = [n for n, port in real.items() if _is_vector(port)]
    scores = sorted(vectors, key=lambda n: stated[n] != "classes")
    # A pooler's output comes after the tokens', since many models never trained theirs.
    embeddings = sorted(
        (n for n, port in real.items() if n in vectors or _is_tokens(port)),
        key=lambda n: (stated[n] != "embedding", "pooler" in real[n].name, n not in vectors),
    )
    if asked == "embedding":
        return Task("embedding", embeddings[0]) if embeddings else None, False
    if asked == "classes":
        return Task("classes", scores[0]) if scores else None, False
    if labelled and (plain := [n for n in vectors if stated[n] != "embedding"]):
        return Task("classes", plain[0]), False
    if any(_OTHER_TASK.search(port.name) for port in outputs):
        return None, False
    if scores and stated[scores[0]] == "classes":
        return Task("classes", scores[0]), False
    if embeddings and stated[embeddings[0]] == "embedding":
        return Task("embedding", embeddings[0]), False
    first = next(iter(real), None)
    if labelled or first is None or stated[first]:
        return None, False
    kind = _likely(workload, real[first])
    return Task(kind, first) if kind else None, True


def _neither(workload: Workload) -> UsageError:
    shown = (
        f"{port.name} ({'of unknown shape' if port.shape is None else format_shape(port.shape)})"
        for port in workload.source.outputs[:4]
    )
    return UsageError(
        f"{workload.model} gives {', '.join(shown) or 'outputs that its file does not describe'}, "
        "which is not a score for each class or an embedding of one sample. If it is, say which "
        "with --task. For a detector, add --annotations. For any other model, `run --input-data` "
        "gives the outputs' distance from the reference's."
    )


def with_task(
    workload: Workload, model: Model, asked: str | None, samples: int, *, labelled: bool
) -> Workload:
    """`asked` is `--task`. Raises UsageError for outputs that cannot be scored on that many."""
    task, guessed = _find(workload, model, asked, labelled)
    if task is None:
        raise _neither(workload)
    workload = replace(workload, task=task)
    if labelled and task.kind == "classes":
        return workload
    width = width_of(workload) or 0
    if width == 1 and asked != "classes":
        raise UsageError(
            f"{workload.model} gives one number for each sample, which may be a rank or an amount. "
            "If it decides between two classes, give --task classes. Otherwise `run --input-data` "
            "gives its distance from the reference's."
        )
    if width * samples > MOST_KEPT_VALUES:
        raise UsageError(
            f"{workload.model} gives {width:,} values for each sample, and agreement keeps "
            f"{MOST_KEPT_VALUES:,} in all. Give --samples {MOST_KEPT_VALUES // width} or fewer."
        )
    notices = [_LABELS_IGNORED] if labelled and not asked else []
    if guessed:
        taken, other = ("class scores", "embedding")
        if task.kind == "embedding":
            taken, other = ("an embedding", "classes")
        name = workload.source.outputs[task.output].name
        message = f"Took the output {name!r} for {taken}. If it is not, give --task {other}."
        notices.append(Notice(Code.ASSUMED_TASK, message))
    return replace(workload, notices=(*workload.notices, *notices))
