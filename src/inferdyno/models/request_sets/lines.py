"""Requests that are a line each: plain text, or JSON."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.models.graph import Array, Input
from inferdyno.models.request_kinds import Given
from inferdyno.models.roles import role_of
from inferdyno.reading.table import column_name
from inferdyno.reading.text import lines_of
from inferdyno.spec.errors import UsageError

_PAIRS = (
    ("text", "text_pair"), ("question", "context"), ("sentence1", "sentence2"),
    ("premise", "hypothesis"), ("query", "passage"), ("query", "document"),
    ("instruction", "input"), ("question", "sentence"), ("question1", "question2"),
    ("text1", "text2"), ("text_a", "text_b"), ("sentence_a", "sentence_b"),
)  # fmt: skip
_TEXTS = (
    "text", "sentence", "prompt", "instruction", "input", "inputs", "review", "content", "comment",
    "comment_text", "tweet", "message", "sms", "utterance", "question", "query", "document",
)  # fmt: skip
_CLASSES = (
    "label", "labels", "gold_label", "class", "target", "sentiment", "category", "intent",
    "label_text",
)  # fmt: skip
_IMAGES, _SOUNDS = ("image",), ("audio", "audio_filepath", "sound")


def text_fields(names: Collection[str]) -> tuple[str, ...] | None:
    """Of these names in lower case, those of a request's text or pair of texts."""
    choices = (*_PAIRS, *((name,) for name in _TEXTS))
    return next((keys for keys in choices if all(key in names for key in keys)), None)


def class_field(names: Collection[str]) -> str | None:
    """Of these names in lower case, that of a request's right answer."""
    return next((name for name in _CLASSES if name in names), None)


def _class_name(fields: Any) -> str | None:
    named = {column_name(key): v for key, v in fields.items()} if isinstance(fields, dict) else {}
    value = named.get(class_field(named) or "")
    return None if value is None else str(value).strip() or None


def _numbered(file: Path, name: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines_of(file), 1):
        if text := line.strip():
            yield f"line {number:,} of {name}", text


def text_lines(file: Path, name: str) -> Iterator[tuple[int, Given]]:
    """Blank lines are left out."""
    return ((len(text), Given(label, text=(text,))) for label, text in _numbered(file, name))


def json_lines(file: Path, name: str, inputs: Sequence[Input]) -> Iterator[tuple[int, Given]]:
    """A line is a string, or an object with values by input name, text, or a file's path."""
    for label, line in _numbered(file, name):
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise UsageError(
                f"Cannot read {label} as JSON: {cause}. Put each request on one line, with "
                "no list around them."
            ) from error
        fields = {"text": value} if isinstance(value, str) else value
        size, given = _request(fields, label, file, inputs)
        yield size, replace(given, class_name=_class_name(fields))


def _chat_text(fields: Mapping[str, Any]) -> str:
    """The turns of a chat, as OpenAI or ShareGPT keeps them."""
    turns = fields.get("messages") or fields.get("conversations")
    said = (
        (t.get("content") or t.get("value") for t in turns if isinstance(t, dict))
        if isinstance(turns, list)
        else ()
    )
    return "\n".join(text for text in said if isinstance(text, str)).strip()


def _request(fields: Any, label: str, file: Path, inputs: Sequence[Input]) -> tuple[int, Given]:
    if not isinstance(fields, dict):
        raise UsageError(f'{label} is no request. Write it as in {{"text": "A sentence."}}.')
    numeric = {port.name for port in inputs if port.dtype != "string"}
    values = {
        port.name: value
        for port in inputs
        if (value := fields.get(port.name)) is not None
        and not (isinstance(value, str) and port.name in numeric)
    }
    if any(role_of(name) == "data" for name in values):
        size = max(len(value) if isinstance(value, list) else 1 for value in values.values())
        return size, Given(label, arrays=functools.partial(_arrays, values, label))

    words = {k.strip().lower(): v for k, v in fields.items() if isinstance(v, str) and v.strip()}
    if chat := _chat_text(fields):
        words.setdefault("text", chat)
    keys = text_fields(words)
    data = [port for port in inputs if role_of(port.name) == "data"]
    sees = any(len(port.dims or ()) == 4 for port in data)
    media = (*_IMAGES, *_SOUNDS) if sees else (*_SOUNDS, *_IMAGES)
    key = next((key for key in media if key in words), None)
    if key and not (keys and all(port.is_integer or port.dtype == "string" for port in data)):
        return _file(file.parent / os.path.expanduser(words[key]), label, key in _IMAGES)
    if keys:
        text = tuple(words[key] for key in keys)
        return sum(map(len, text)), Given(label, text=text)
    raise UsageError(
        f"{label} holds no request: its fields are {', '.join(list(fields)[:8]) or 'none'}. Give "
        "it a text, an image or an audio that is not empty, or an input's values."
    )


def _file(path: Path, label: str, is_image: bool) -> tuple[int, Given]:
    if not os.path.isfile(path):
        raise UsageError(f"{label} names {str(path)!r}, which is no file. Check the path.")
    return path.stat().st_size, Given(label, image=path) if is_image else Given(label, sound=path)


def _arrays(values: Mapping[str, Any], label: str) -> dict[str, Array]:
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = np.array(value)
        except ValueError as error:
            raise UsageError(
                f"The rows of {name!r} in {label} differ in length. Pad them, or give each as a "
                "request of its own."
            ) from error
    return arrays
