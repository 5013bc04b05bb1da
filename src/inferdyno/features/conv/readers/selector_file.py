"""Reads a selector: one of ours, a bare tree, or a file of named trees."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import msgspec

from inferdyno.reading.documents import plain_keys, read_document
from inferdyno.spec.convolutions import FEATURES, Origin, Selector, Split
from inferdyno.spec.errors import UsageError
from inferdyno.spec.libraries import library_name

FORMAT = 1
FILE_NAME = "selector.json"
_MOST_DEPTH = 40
_FEATURES = {feature.lower(): feature for feature in FEATURES}


def _tree(node: Any, depth: int = 0) -> Split | str:
    if isinstance(node, str):
        return library_name(node)
    if depth == _MOST_DEPTH:
        raise ValueError(f"its tree is more than {_MOST_DEPTH} questions deep")
    if not isinstance(node, dict) or not {"feature", "threshold", "le", "gt"} <= set(node):
        raise ValueError("a node is neither a library's name nor has feature, threshold, le and gt")
    feature, threshold = _FEATURES.get(str(node["feature"]).strip().lower()), node["threshold"]
    if feature is None:
        known = ", ".join(FEATURES)
        raise ValueError(f"it asks about {node['feature']!r:.40}, which is none of {known}")
    if type(threshold) not in (int, float) or not math.isfinite(threshold):
        raise ValueError(f"the threshold {threshold!r:.40} is not a number")
    return Split(feature, float(threshold), *(_tree(node[way], depth + 1) for way in ("le", "gt")))


def _selectors(document: Any, path: Path) -> list[Selector]:
    if not isinstance(document, dict) or not document:
        raise ValueError("it holds no tree")
    fields = plain_keys(document)
    if "feature" in fields:
        return [Selector(path.stem, _tree(fields))]
    if "format" not in fields:
        return list(map(Selector, document, map(_tree, fields.values())))
    if type(fields["format"]) is not int or "tree" not in fields:
        raise ValueError("it lacks a format's number or a tree")
    if fields["format"] > FORMAT:
        raise UsageError(
            f"{path} is a selector of format {fields['format']}, and this inferdyno reads up to "
            f"format {FORMAT}. Upgrade inferdyno to use it."
        )
    spans = msgspec.convert(fields.get("ranges", {}), dict[str, tuple[int, int]])
    ranges = {_FEATURES.get(name, name): span for name, span in spans.items()}
    machine = msgspec.convert(fields.get("machine", {}), Origin)
    return [Selector(path.stem, _tree(fields["tree"]), ranges, machine)]


def read_selectors(source: str) -> list[Selector]:
    """From a file, `FILE:NAME` for one of its trees, or the run folder of a training."""
    path, wanted = Path(source).expanduser(), None
    if not path.exists() and Path(file := source.rpartition(":")[0]).expanduser().is_file():
        path, wanted = Path(file).expanduser(), source.rpartition(":")[2]
    path = path / FILE_NAME if path.is_dir() else path
    try:
        selectors = _selectors(read_document(path), path)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Name a selector that `conv train` wrote."
        ) from error
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path} is not a selector: {error}. Name one that `conv train` wrote."
        ) from error
    if named := [selector for selector in selectors if wanted in (None, selector.name)]:
        return named
    names = ", ".join(selector.name for selector in selectors)
    raise UsageError(f"{path} has no tree '{wanted}'. Choose from: {names}.")


def read_selector(source: str) -> Selector:
    """As `read_selectors`, where there must be only one."""
    first, *others = read_selectors(source)
    if others:
        raise UsageError(f"{source} holds several trees. Name one, as in {source}:{first.name}.")
    return first


def selector_text(selector: Selector) -> str:
    """The file that `read_selectors` reads back."""
    fields = msgspec.to_builtins(selector)
    kept = {name: fields[name] for name in ("machine", "ranges", "tree")}
    return json.dumps({"format": FORMAT, **kept}, indent=1) + "\n"
