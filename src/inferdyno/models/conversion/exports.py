"""Turning named architectures and live modules into `.pt2` files in the cache."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import inferdyno
from inferdyno.host.environments import own_environment
from inferdyno.host.folders import cache_folder
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.converter import ROUTES_REVISION
from inferdyno.models.conversion.route_process import Places, RouteProcess
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.spec.target import Environment

_INPUT = "input"
_FILE = "model.pt2"
_NEEDS = {"timm": ("timm", "torchvision", "torch"), "torchvision": ("torchvision", "torch")}


def is_architecture(source: str) -> bool:
    """Whether a model is given as `timm:NAME` or `torchvision:NAME`."""
    return source.startswith(tuple(f"{library}:" for library in _NEEDS))


def export_architecture(
    source: str,
    *,
    weights: Path | None,
    random_weights: bool,
    seed: int,
    shapes: Mapping[str, Sequence[int]],
    batch: int | None = None,
    announce: Callable[[str], None] = lambda _: None,
    release: str | None = None,
    environments: Sequence[Environment] = (),
) -> Path:
    """A cached `.pt2` file with one input, `input`, at `shapes["input"]` or its own size.

    `batch` replaces the 1 in the architecture's own shape. With neither `weights` nor
    `random_weights`, the library downloads its pretrained weights. `release` files it under
    another version of inferdyno. The first of `environments` that has the library builds it.
    Raises UsageError.
    """
    library, _, name = source.partition(":")
    if not re.fullmatch(r"[\w.-]+", name):
        raise UsageError(f"'{source}' names no architecture. Write it as in {library}:resnet18.")
    if weights is not None and random_weights:
        raise UsageError(f"{source} has both a weights file and --random-weights. Drop one.")
    places, own = Places(), own_environment()
    try:
        environment = places.choose(_NEEDS[library], library, own, own, named=environments)
        weights_digest = weights and cache.file_digest(weights)
    except UnavailableError as error:
        raise UsageError(f"Cannot build {source}. {error}") from error
    except OSError as error:
        raise UsageError(f"Cannot read the weights file {weights}: {error.strerror}.") from error
    request = {
        "source": source,
        "random_weights": random_weights,
        "seed": seed % 2**63 if random_weights else 0,
        "shape": list(shapes.get(_INPUT, ())),
        "batch": batch or 1,
    }

    def make(folder: Path) -> dict[str, Any]:
        announce(f"Exporting {source}")
        files = {"folder": str(folder), "weights": weights and str(weights.absolute())}
        return _export(environment.python, {**request, **files})

    versions = [places.versions(environment)[package] for package in _NEEDS[library]]
    release = release or inferdyno.__version__
    key = cache.key_of(release, ROUTES_REVISION, request, weights_digest, versions)
    return _stored(key, make)


def export_module(module: Any, example_inputs: Any) -> Path:
    """A `.pt2` file of a `torch.nn.Module` in evaluation mode, exported in this process.

    `example_inputs` is a tensor or an array, a sequence of them, or a mapping by argument name.
    The module is left in the mode that it was in. Raises UsageError.
    """
    import torch

    if example_inputs is None:
        raise UsageError("A torch.nn.Module needs example inputs, to give its shapes and types.")
    args, kwargs = example_inputs, {}
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    elif not isinstance(example_inputs, list | tuple):
        args = (example_inputs,)

    def tensor(value: Any) -> Any:
        return torch.tensor(value) if isinstance(value, np.ndarray) else value

    modes = {part: part.training for part in module.modules()}
    file = io.BytesIO()
    switches = {name: kwargs.pop(name) for name in _switches(module, kwargs)}
    hooks = (
        module.register_forward_pre_hook(lambda _, a, k: (a, k | switches), with_kwargs=True),
        module.register_forward_hook(lambda _module, _inputs, result: _plain(result)),
    )
    try:
        for part in modes:
            part.training = False
        kwargs = {name: tensor(value) for name, value in kwargs.items()}
        program = torch.export.export(module, tuple(map(tensor, args)), kwargs, strict=False)
        # Neither is needed to run it, and both would make the same module a different file.
        program.example_inputs = None
        for node in program.graph.nodes:
            for note in ("stack_trace", "from_node"):
                node.meta.pop(note, None)
        torch.export.save(program, file)
    except Exception as error:  # The module's own code runs here, and may raise anything.
        detail = next(iter(str(error).strip().splitlines()), "")
        raise UsageError(
            f"torch.export cannot export {type(module).__name__} with these example inputs: "
            f"{type(error).__name__}: {detail}"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
        for part, training in modes.items():
            part.training = training

    def make(folder: Path) -> dict[str, Any]:
        (folder / _FILE).write_bytes(file.getbuffer())
        return {}

    return _stored(_content_key(file), make)


def _switches(module: Any, kwargs: Mapping[str, Any]) -> list[str]:
    """Optional arguments such as `use_cache=False`, which no other format could take as inputs."""
    parameters = inspect.signature(module.forward).parameters.values()
    required = {parameter.name for parameter in parameters if parameter.default is parameter.empty}
    plain = (n for n, value in kwargs.items() if isinstance(value, bool | int | float | str | None))
    return [name for name in plain if name not in required]


def _plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A module's result in built-in containers, which load without the library that made it.

    Any other object, such as a key-value cache, stands for the tensors that it holds.
    """
    import torch

    inside = (*within, id(value))
    if isinstance(value, Mapping):
        return {key: _plain(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, inside) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    if dataclasses.is_dataclass(value):
        held = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif hasattr(value, "__dict__"):
        is_data = id(value) not in within and not callable(value)
        held = list(vars(value).values()) if is_data else []
    else:
        return value
    leaves = torch.utils._pytree.tree_leaves(_plain(held, inside))
    return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))


def _content_key(file: io.BytesIO) -> str:
    with zipfile.ZipFile(file) as archive:
        names = sorted(name for name in archive.namelist() if "serialization_id" not in name)
        return cache.key_of([(n, hashlib.sha256(archive.read(n)).hexdigest()) for n in names])


def _stored(key: str, make: Callable[[Path], dict[str, Any]]) -> Path:
    entry = cache_folder() / "exported" / key
    cache.ensure_entry(entry, make)
    return entry / _FILE


def _export(python: str, request: dict[str, Any]) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs,
        closing(RouteProcess(python, "architecture", Path(logs, "export.log"))) as process,
    ):
        reply = process.ask(request, None)
    if "done" in reply:
        return reply
    (reason,) = reply.values()
    raise UsageError(reason if "usage" in reply else f"Cannot export {request['source']}: {reason}")
