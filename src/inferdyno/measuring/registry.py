"""The only module outside `features/` that names them. It loads each part on demand."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inferdyno.measuring.feature import Feature

NAMES = (
    "run", "generate", "compare", "history", "tune", "ops", "load", "requests", "eval", "pipeline",
    "video", "detection", "energy", "sustain", "profile", "conv", "fleet", "report", "admin",
)  # fmt: skip
"""In the order of `--help`. In the other orders, `...` stands for the rest, in this one."""

PASS_ORDER = (..., "energy", "sustain")
"""A search's pick is sustained, and may be picked by its energy."""
DERIVE_ORDER = (..., "requests", "generate", "tune", "history")
"""A search picks by the figures that the others add. A history's rows are not its plan's cases."""
PAGE_ORDER = (..., "run", "generate", "requests", "ops", "energy", "sustain")
IMAGE_ORDER = ("ops", "run", "compare", "fleet", ..., "energy", "sustain")


def _exports(module: str, name: str, order: Sequence[object]) -> list[Any]:
    rest = [feature for feature in NAMES if feature not in order]
    ordered = (feature for step in order for feature in (rest if step is ... else [step]))
    paths = (f"inferdyno.features.{feature}.{module}" for feature in ordered)
    return [getattr(importlib.import_module(p), name) for p in paths if importlib.util.find_spec(p)]


def features(order: Sequence[object] = (...,)) -> list[Feature]:
    """The hooks of those that have a `feature.py`."""
    return _exports("feature", "FEATURE", order)


def commands() -> dict[str, Any]:
    """The function of each command, and the summary of each group of them, by its words."""
    return {words: one for own in _exports("cli", "COMMANDS", (...,)) for words, one in own.items()}
