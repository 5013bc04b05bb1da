"""Questions about this environment's engines. It is imported even where NumPy is missing."""

from __future__ import annotations

import importlib.util

from inferdyno.engines import registry
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.messages import Describe, ListEngines, Listing, WriteLoader
from inferdyno.spec.target import EngineInfo, Traits


def _listing(name: str) -> Listing:
    try:
        traits = registry.find(name).traits
        return Listing(traits, importlib.util.find_spec(traits.module) is not None)
    except Exception as error:  # A third party's plugin must not hide the other engines.
        return Listing(Traits(name, "", (), ""), installed=False, problem=str(error))


def list_engines(_: ListEngines) -> list[Listing]:
    return [_listing(name) for name in registry.names()]


def describe(request: Describe) -> EngineInfo:
    return registry.find(request.engine).describe()


def write_loader(request: WriteLoader) -> list[str]:
    """From the engine's `script.loader`: the body of a function that loads the file `MODEL`.

    It returns `run(feeds)`, from arrays in the order of the artifact's inputs to a list in the
    order of its outputs. It may use `np` and `Path`. Names from a model go in only as literals.
    """
    from inferdyno.engines import settings

    engine = request.target.engine
    try:
        script = importlib.import_module(f"inferdyno.engines.{engine}.script")
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"There is no script for {engine}.") from error
    artifact = settings.for_native_loaders(request.artifact)
    return str(script.loader(artifact, settings.as_loaded(request.target))).split("\n")
