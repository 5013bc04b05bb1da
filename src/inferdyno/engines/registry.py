"""Finds an engine by name, importing no adapter but the one asked for."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any, cast

from inferdyno.spec import catalog
from inferdyno.spec.errors import UnavailableError

if TYPE_CHECKING:
    from inferdyno.engines.interface import Engine

PLUGIN_GROUP = "inferdyno.engines"

_BUILT_IN = {name: engine.adapter for name, engine in catalog.ENGINES.items()}
# These run one operator or a function, not a model, so `--engine` and `doctor` do not list them.
_UNLISTED = {"torchconv": "TorchConv", "python": "Python"}


def names() -> list[str]:
    """The built-in engines, installed or not, then this environment's plugins. Loads none."""
    return [*_BUILT_IN, *sorted(set(_plugins()) - set(_BUILT_IN))]


def find(name: str) -> Engine:
    """The adapter called `name`. Raises UnavailableError for an unknown name or a broken plugin."""
    if name.endswith(".generator"):
        return cast("Engine", importlib.import_module(f"inferdyno.engines.{name}").Generator())
    if adapter := _BUILT_IN.get(name) or _UNLISTED.get(name):
        module = importlib.import_module(f"inferdyno.engines.{name}.adapter")
        return cast("Engine", getattr(module, adapter)())
    plugin = _plugins().get(name)
    if plugin is None:
        raise UnavailableError(f"There is no engine '{name}'. Choose from: {', '.join(names())}.")
    try:
        engine = cast("Engine", plugin.load()())
        declared = engine.traits.name
    except (Exception, SystemExit) as error:
        raise UnavailableError(
            f"The plugin '{name}' ({plugin.value}) did not load: {type(error).__name__}: {error}"
        ) from error
    if declared != name:
        raise UnavailableError(
            f"The plugin '{name}' calls itself '{declared}'. Give its entry point the same name."
        )
    return engine


def _plugins() -> dict[str, Any]:
    # Deferred: importing and scanning cost tens of milliseconds in every worker.
    from importlib import metadata

    if sys.version_info >= (3, 10):
        found = metadata.entry_points(group=PLUGIN_GROUP)
    else:
        found = metadata.entry_points().get(PLUGIN_GROUP, ())
    return {entry.name: entry for entry in found}
