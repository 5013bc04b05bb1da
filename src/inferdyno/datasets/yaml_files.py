"""YAML, in which Ultralytics describes its data sets and some of its models."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from inferdyno.host.extras import require
from inferdyno.reading.documents import MOST_BYTES
from inferdyno.reading.text import read_text
from inferdyno.spec.errors import UsageError

YAML_SUFFIXES = (".yaml", ".yml")


def read_yaml(path: Path) -> dict[str, Any]:
    """Its keys in lower case, and none if it is no mapping. Raises UsageError."""
    yaml = require("yaml", "images", f"Reading {path.name}")
    try:
        document = yaml.safe_load(read_text(path, MOST_BYTES, "a YAML file"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        fault = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UsageError(f"{path}{where} is not valid YAML: {fault}. Mend it.") from error
    pairs = document.items() if isinstance(document, dict) else ()
    return {str(key).strip().lower(): value for key, value in pairs}
