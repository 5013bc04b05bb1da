"""JSON and TOML files that people edit: configurations, scenarios, shapes and selectors."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inferdyno.reading.text import read_text

MOST_BYTES = 4 << 20
MOST_LEVELS = 64
_TOO_DEEP = f"it is nested over {MOST_LEVELS} levels deep"


def read_document(path: Path, *, toml: bool = False) -> Any:
    """Plain values. Raises OSError, UsageError if it is too large, or ValueError with the fault."""
    text = read_text(path, MOST_BYTES, "a JSON or TOML file")
    if not text.strip():
        raise ValueError("it is empty")
    try:
        document = tomllib.loads(text) if toml else json.loads(text, object_pairs_hook=_once_each)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        hint = " (write a path with / or \\\\)" if "escape" in error.msg else ""
        raise ValueError(f"{error.msg}{hint}, line {error.lineno} column {error.colno}") from error
    level = [document]
    for _level in range(MOST_LEVELS):
        level = [inner for value in level for inner in _inside(value)]
    if level:
        raise ValueError(_TOO_DEEP)
    return document


def plain_keys(value: Any) -> Any:
    """With every key trimmed and in lower case. Raises ValueError if two then are the same."""
    if isinstance(value, dict):
        return _once_each((key.strip().lower(), plain_keys(item)) for key, item in value.items())
    return list(map(plain_keys, value)) if isinstance(value, list) else value


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's parser would keep the last of two values in silence."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:40]!r} is given twice")
        found[key] = value
    return found


def _inside(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
