"""What a model's exporter recorded of it: its task, its classes' names and its image size."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferdyno.datasets.names import are_placeholders, listed_names
from inferdyno.datasets.yaml_files import YAML_SUFFIXES, read_yaml
from inferdyno.models.sources import Model, configuration_files
from inferdyno.reading.documents import MOST_BYTES, read_document
from inferdyno.spec.errors import UsageError

_IN_AN_ARCHIVE = re.compile(r"(.*metadata\.json|temp_meta\.txt|.*/extra/config\.txt)", re.I)
"""Ultralytics appends a zip archive to a TFLite file, and adds a member to TorchScript's."""
_UNPARSED = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_LARGEST_SIDE = 8192


@dataclass(frozen=True)
class Metadata:
    """Every field is empty where nothing was recorded."""

    names: tuple[str, ...] = ()
    """Empty too if they are only placeholders."""
    classes: int | None = None
    size: tuple[int, int] | None = None
    """Width and height."""
    task: str | None = None
    """Ultralytics': `detect`, `segment`, `pose`, `obb`, `classify` or another."""
    selects: bool = False
    """Whether the graph picks its own detections, end to end or by NMS."""
    family: str = ""
    """In lower case: Ultralytics' description and head, or transformers' `model_type`."""
    from_config: bool = False
    """Whether it is from a `config.json` beside the model, which may be another model's."""


def _value(written: Any) -> Any:
    """ONNX holds each value as the text that Python prints for it."""
    if isinstance(written, str) and len(written) <= MOST_BYTES:
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(*_UNPARSED):
                return parse(written)
    return written


def _archived(path: Path) -> Any:
    damage = (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
    with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive:
        for name in filter(_IN_AN_ARCHIVE.fullmatch, archive.namelist()):
            with archive.open(name) as member:
                return _value(member.read(MOST_BYTES).decode())
    return None


def _embedded(model: Model) -> Mapping[str, Any]:
    if model.format in ("tflite", "torchscript") and isinstance(
        found := _archived(model.path), dict
    ):
        return found
    if model.format in ("tflite", "ir"):
        for file in configuration_files(model.path):
            if file.suffix in YAML_SUFFIXES:
                return read_yaml(file)
    return model.graph.properties


def _classes(listing: object) -> dict[str, Any]:
    try:
        names = listed_names(listing)
    except ValueError:
        return {}
    return {"names": () if are_placeholders(names) else names, "classes": len(names) or None}


def _size(height: object, width: object) -> tuple[int, int] | None:
    if isinstance(height, int) and isinstance(width, int):
        return (
            (width, height)
            if 0 < min(width, height) <= max(width, height) <= _LARGEST_SIDE
            else None
        )
    return None


def _from_ultralytics(said: Mapping[str, Any]) -> Metadata:
    """YOLOv5's exporter records only `names` and `stride`."""
    task, sides, options = (_value(said.get(key)) for key in ("task", "imgsz", "args"))
    sides = sides if isinstance(sides, list | tuple) and sides else [sides]
    nms = isinstance(options, dict) and options.get("nms") is True
    is_theirs = "ultralytics" in str(said.get("author")).lower() or {"stride", "imgsz"} <= {*said}
    return Metadata(
        **_classes(_value(said.get("names"))),
        size=_size(sides[0], sides[-1]),
        task=task if is_theirs and isinstance(task, str) else None,
        selects=nms or _value(said.get("end2end")) is True,
        family=f"{said.get('description', '')} {said.get('head', '')}".lower() if is_theirs else "",
    )


def _from_configuration(model: Model) -> Metadata:
    said: dict[str, Any] = {}
    for file in reversed(configuration_files(model.path)):
        with contextlib.suppress(OSError, UsageError, ValueError, TypeError):
            said |= read_document(file)  # Any project may have a config.json.
    size = said["size"] if isinstance(said.get("size"), dict) else {}
    return Metadata(
        **_classes(said.get("id2label") or said.get("label_names")),
        size=_size(size.get("height"), size.get("width")),
        family=str(said.get("model_type", "")).lower(),
        from_config=True,
    )


def metadata_of(model: Model) -> Metadata:
    """From the file, or else from the files beside it. Raises UsageError for a broken YAML file."""
    own = _from_ultralytics(_embedded(model))
    return own if own.task or own.classes else _from_configuration(model)
