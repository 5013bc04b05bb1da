"""A pipeline's two JSON files: the configuration, and a set of scenarios."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferdyno.reading.documents import plain_keys, read_document
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import ScenarioSpec

MOST_SCENARIOS = 500


class Config(msgspec.Struct, frozen=True):
    """Its paths have been resolved."""

    output_dir: str | None = None
    test_images_path: str | None = None
    model_paths: dict[str, str] = {}
    engine: str | None = None
    max_concurrency: int | None = None
    timeout_seconds: float | None = None
    save_detailed_log: bool = False


class _Resolution(msgspec.Struct):
    width: int
    height: int
    name: str = ""


class _Entry(msgspec.Struct):
    name: str = ""
    model_type: str | None = None
    model_path: str | None = None
    engine_type: str | None = None
    resolution: _Resolution | None = None
    image_format: str = "jpeg"
    batch_size: int | None = None
    iterations: int = ScenarioSpec.iterations
    warmup_runs: int = ScenarioSpec.warmup_runs
    head: str | None = None
    confidence: float = ScenarioSpec.confidence
    nms: float = ScenarioSpec.nms


class _Set(msgspec.Struct):
    scenarios: list[_Entry]
    name: str = ""
    description: str = ""


_File = TypeVar("_File", Config, _Set)


def nearest(word: str, known: Sequence[str]) -> str:
    """A sentence that offers the closest of the known words, or else all of them."""
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."


def _check_keys(fields: Any, kind: type[msgspec.Struct], where: str) -> None:
    if not isinstance(fields, dict):
        return
    for key in fields:
        if key not in kind.__struct_fields__:
            raise UsageError(
                f"{where} has the unknown key '{key}'. {nearest(key, kind.__struct_fields__)}"
            )
    entries = fields.get("scenarios")
    for number, entry in enumerate(entries if isinstance(entries, list) else (), start=1):
        _check_keys(entry, _Entry, f"{where}, scenario {number},")
    _check_keys(fields.get("resolution"), _Resolution, f"{where} in its resolution,")


def _trimmed(value: Any) -> Any:
    """Without the spaces around its texts, and with the keys that are null left out."""
    if isinstance(value, dict):
        return {key: _trimmed(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_trimmed, value))
    return value.strip(" \u00a0") if isinstance(value, str) else value


def _read(path: Path, kind: type[_File], flag: str) -> _File:
    try:
        fields = _trimmed(plain_keys(read_document(path)))
    except OSError as error:
        raise UsageError(f"Cannot read {flag} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}. Mend it there.") from error
    if kind is _Set and isinstance(fields, list):
        fields = {"scenarios": fields}
    _check_keys(fields, kind, str(path))
    try:
        return msgspec.convert(fields, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{path} does not suit {flag}: {error}.") from error


def _portable(text: str, file: Path) -> str:
    """A path with forward slashes, which every system takes."""
    if min(text, default=" ") < " ":
        raise UsageError(
            f"The path {text!r} in {file} holds a control character, which is how JSON reads a "
            "single backslash before some letters. Write it with / or \\\\."
        )
    return text if os.name == "nt" else text.replace("\\", "/")


def _located(text: str, file: Path) -> str:
    """From the working folder, or else from beside the file that names it."""
    text = _portable(text, file)
    if text.startswith("hf:"):
        return text
    path, beside = Path(os.path.expanduser(text)), file.parent / text
    return str(beside if os.path.exists(beside) and not os.path.exists(path) else path)


def read_config(path: Path) -> Config:
    """Raises UsageError, which names a misspelt key and the nearest right one."""
    config = _read(path, Config, "--config")
    return msgspec.structs.replace(
        config,
        output_dir=config.output_dir and _portable(config.output_dir, path),
        test_images_path=config.test_images_path and _located(config.test_images_path, path),
        model_paths={kind: _located(text, path) for kind, text in config.model_paths.items()},
    )


def read_scenarios(path: Path) -> list[ScenarioSpec]:
    """As `read_config`. Their values are not checked yet, and a name or a model may be empty."""
    entries = _read(path, _Set, "--scenarios").scenarios
    if not entries:
        raise UsageError(f"{path} lists no scenarios. Add one.")
    if len(entries) > MOST_SCENARIOS:
        raise UsageError(
            f"{path} lists {len(entries):,} scenarios, and the limit is {MOST_SCENARIOS}. Split it."
        )
    return [
        ScenarioSpec(
            entry.name,
            _located(entry.model_path, path) if entry.model_path else "",
            entry.model_type or None,
            entry.engine_type or None,
            (entry.resolution.width, entry.resolution.height) if entry.resolution else None,
            entry.image_format,
            entry.batch_size,
            entry.iterations,
            entry.warmup_runs,
            entry.head,
            entry.confidence,
            entry.nms,
        )
        for entry in entries
    ]
