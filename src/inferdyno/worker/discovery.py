"""Which engines this environment has."""

from __future__ import annotations

import importlib.util
from dataclasses import asdict
from typing import Any

from inferdyno.engines import registry
from inferdyno.spec.messages import Listing
from inferdyno.spec.target import Traits

_prepared: set[str] = set()


def _listing(name: str) -> Listing:
    try:
        traits = registry.find(name).traits
        return Listing(traits, importlib.util.find_spec(traits.module) is not None)
    except Exception as error:  # A third party's plugin must not hide the other engines.
        return Listing(Traits(name, "", (), ""), installed=False, problem=str(error))


def list_engines() -> list[dict[str, Any]]:
    """Every built-in engine and plugin, without importing a vendor's package."""
    return [asdict(_listing(name)) for name in registry.names()]


def describe(engine: str) -> dict[str, Any]:
    """Import one engine, and ask it for its version and devices."""
    return asdict(registry.find(engine).describe())


def prepare(engine: str) -> None:
    """Import an engine now, so that its import does not count as loading a model."""
    if engine not in _prepared:
        adapter = registry.find(engine)
        getattr(adapter, "prepare", adapter.describe)()
        _prepared.add(engine)
