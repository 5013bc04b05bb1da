"""Runs a chain of routes, through the cache."""

from __future__ import annotations

import functools
import hashlib
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import inferdyno
from inferdyno.host.folders import cache_folder
from inferdyno.host.provenance import cpu_kind
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.calibration import (
    Stack,
    calibration_samples,
    own_samples,
    request_samples,
)
from inferdyno.models.conversion.route_process import Places, RouteProcess
from inferdyno.models.conversion.routes import ROUTES, Chain, Route, chains
from inferdyno.models.graph import Array
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.quantizing import WITHOUT_RANGES, Quantized, family_of
from inferdyno.spec.target import Environment, Notice
from inferdyno.spec.workload import Artifact, Port, Workload

ROUTES_REVISION = 1
"""Raise it with any change to what a route writes or refuses, so that old entries are not used."""

_ENOUGH_TO_CALIBRATE = 16
_TORCH_FORMATS = ("pt2", "torchscript")
_UNCALIBRATED = Notice(
    Code.UNCALIBRATED,
    "Quantized on the very inputs that it is checked on, so only the timing means anything. "
    "Give real samples with --calibration FILE.npz.",
)


@dataclass(frozen=True)
class _Request:
    workload: Workload
    environment: Environment
    calibration: Path | None
    timeout_s: float | None
    log_folder: Path
    announce: Callable[[str], None]
    release: str
    """The version of inferdyno under which entries are filed."""
    recipe: str | None = None

    def keeps_free(self, chain: Chain) -> bool:
        workload = self.workload
        return workload.shapes_vary or (workload.has_free_dims and all(r.keeps_free for r in chain))

    @functools.cached_property
    def calibration_set(self) -> list[Stack]:
        if self.calibration is None:
            return (request_samples if self.workload.requests else own_samples)(self.workload)
        return calibration_samples(self.calibration, self.workload)


@dataclass(frozen=True)
class _Step:
    route: Route
    environment: Environment
    entry: Path
    label: str
    """This route and those before it, with their versions."""
    free: bool


class Converter(AbstractContextManager["Converter"]):
    """Holds the routes' processes. Leave its `with` block before anything is timed."""

    def __init__(self) -> None:
        cache.limit_bytes()  # A bad setting is reported before the slow work, not after it.
        self._places = Places()
        self._processes: dict[tuple[str, str], RouteProcess] = {}
        self._failures: dict[Path, str] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the routes' processes."""
        while self._processes:
            self._processes.popitem()[1].close()

    def provide(
        self,
        workload: Workload,
        *,
        formats: Sequence[str],
        precision: str,
        casts: Sequence[str],
        environment: Environment,
        calibration: Path | None,
        timeout_s: float | None,
        log_folder: Path,
        announce: Callable[[str], None],
        recipe: str | None = None,
        symmetric: bool = False,
    ) -> list[Artifact]:
        """The workload's source if the engine can use it at `precision`, or else a conversion.

        There is one, but for the `recipe` `mixed`, which gives its ladder.

        The engine runs in `environment`, reads `formats` (best first) and reaches `casts` from
        fp32 by itself. `timeout_s` bounds each route; `announce` is called before each that
        really runs. Raises UnsupportedError, or UnavailableError if a converter is not installed.
        """
        release = inferdyno.__version__
        request = _Request(
            workload, environment, calibration, timeout_s, log_folder, announce, release, recipe
        )
        errors: list[Exception] = []
        source, free = workload.source, workload.shapes_vary
        for chain in chains(source, formats, precision, casts, free, recipe, symmetric):
            try:
                return _named(recipe, self._follow(chain, request)) if chain else [source]
            except (UnsupportedError, UnavailableError) as error:
                errors.append(error)
        first, last = errors[0], errors[-1]
        if str(first) == str(last) or all(isinstance(e, UnavailableError) for e in errors):
            raise first
        raise type(first)(f"{first} Fallback: {last}") from first

    def remake(
        self,
        artifact: Artifact,
        workload: Workload,
        *,
        release: str,
        environment: Environment,
        calibrations: Sequence[Path | None],
        timeout_s: float | None,
        log_folder: Path,
        announce: Callable[[str], None],
    ) -> None:
        """Make again what `provide` gave in that `release`, with one of these `calibrations`.

        Only the same converters and samples will do, which the entry's name proves. Raises
        UsageError if they are not here, and otherwise as `provide` does.
        """
        problem: Exception = UsageError("This version of inferdyno converts it in another way.")
        recipe = artifact.quantized.recipe if artifact.quantized else None
        names = re.sub(r" \(.*?\)", "", artifact.converter or "").split(", ")
        symmetric = any(route.symmetric and route.name in names for route in ROUTES)
        form = ([artifact.format], artifact.precision)
        for chain in chains(workload.source, *form, (), recipe=recipe, symmetric=symmetric):
            if names != [route.name for route in chain]:
                continue
            for samples in calibrations:
                request = _Request(
                    workload, environment, samples, timeout_s, log_folder, announce, release, recipe
                )
                try:
                    last = self._steps(chain, request)[-1]
                except UsageError as error:  # These samples are another model's, or are gone.
                    problem = error
                    continue
                if last.entry == Path(artifact.path).parent:
                    self._follow(chain, request)
                    return
                problem = UsageError(
                    f"It was made by {artifact.converter}, and here is {last.label}."
                    if last.label != artifact.converter
                    else "Its calibration samples or a package that converts it have changed."
                )
        raise problem

    def _follow(self, chain: Chain, request: _Request) -> list[Artifact]:
        steps = self._steps(chain, request)
        made, pending = [request.workload.source], steps
        # From the end, since an entry outlives the eviction of those that it was made from.
        for index in reversed(range(len(steps))):
            facts = cache.read_entry(steps[index].entry)
            if facts is not None:
                made, pending = self._artifacts(steps[index], facts), steps[index + 1 :]
                break
        for step in pending:
            if step.entry in self._failures:
                raise UnsupportedError(self._failures[step.entry])
            make = functools.partial(self._run, step, made[0], request)
            made = self._artifacts(step, cache.ensure_entry(step.entry, make))
        notices = self._notices(steps[-1], request)
        fixed = request.workload.has_free_dims and not steps[-1].free
        return [replace(artifact, notices=notices, fixed_shapes=fixed) for artifact in made]

    def _steps(self, chain: Chain, request: _Request) -> list[_Step]:
        places = [request.environment]
        for route in reversed(chain):
            reader = places[0] if route.writes.format in _TORCH_FORMATS else None
            place = self._places.choose(route.needs, route.environment, request.environment, reader)
            places.insert(0, place)
        source, free = request.workload.source, request.keeps_free(chain)
        key = cache.key_of(
            request.release,
            ROUTES_REVISION,
            request.workload.sha256,
            msgspec.to_builtins((source.inputs, source.outputs)),
            *(["free"] if free else []),
        )
        steps, labels = [], []
        for route, place in zip(chain, places, strict=False):
            versions = [self._places.versions(place)[package] for package in route.needs]
            samples = _quantizing(request) if route.calibrates else None
            key = cache.key_of(key, route.name, route.writes, versions, samples)
            tool = "" if route.needs[0] == route.name else f"{route.needs[0]} "
            labels.append(f"{route.name} ({tool}{versions[0]})")
            entry = cache_folder() / "converted" / key
            steps.append(_Step(route, place, entry, ", ".join(labels), free))
        return steps

    def _run(
        self, step: _Step, source: Artifact, request: _Request, folder: Path
    ) -> dict[str, Any]:
        route = step.route
        how = f", recipe {family_of(request.recipe)}" if route.calibrates and request.recipe else ""
        request.announce(f"Converting {request.workload.model}: {route.name}{how}")
        log = request.log_folder / f"convert-{route.name}.log"
        python = step.environment.python
        process = self._processes.setdefault(
            (route.module, python), RouteProcess(python, route.module, log)
        )
        # Beside the entry, where there is room for models and where eviction finds what is left.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            job = {
                "path": source.path,
                "format": source.format,
                "inputs": msgspec.to_builtins(source.inputs),
                "outputs": msgspec.to_builtins(source.outputs),
                "precision": route.writes.precision,
                "free": step.free,
                "recipe": family_of(request.recipe),
                "task": msgspec.to_builtins(request.workload.task),
                "folder": str(folder),
                "scratch": scratch,
                "sample_files": _write_samples(route, request, Path(scratch)),
            }
            reply = process.ask(job, request.timeout_s)
            lost = [path for path in (source.path, scratch) if not Path(path).exists()]
        if lost and "done" not in reply:
            raise UsageError(f"{lost[0]} disappeared during a conversion. Run the command again.")
        if "done" in reply or "unsupported" in reply:
            return reply
        # A crash or a timeout may not happen again, so only this run remembers it.
        (reason,) = reply.values()
        message = f"{route.name} failed: {reason.rstrip('.')} (see {process.log.name})."
        self._failures[step.entry] = message
        raise UnsupportedError(message)

    def _artifacts(self, step: _Step, facts: dict[str, Any]) -> list[Artifact]:
        if "unsupported" in facts:
            raise UnsupportedError(f"{step.route.name}: {facts['unsupported'].rstrip('.')}.")
        done = facts["done"]
        inputs, outputs = (
            msgspec.convert(done[k], tuple[Port, ...]) for k in ("inputs", "outputs")
        )
        path = str(step.entry / done["file"])
        others = tuple(done.get("other_recipes", ()))
        first = Artifact(
            path, *step.route.writes, inputs, outputs, step.label, other_recipes=others
        )
        ladder = msgspec.convert(done.get("quantized", ()), tuple[Quantized, ...])
        return [replace(first, path=str(step.entry / q.file), quantized=q) for q in ladder] or [
            first
        ]

    def _notices(self, last: _Step, request: _Request) -> tuple[Notice, ...]:
        notices = list(request.workload.source.notices)
        ranges = last.route.calibrates and request.recipe not in WITHOUT_RANGES
        if ranges and request.calibration is None:
            requests = request.workload.requests
            if requests is None or requests.count < _ENOUGH_TO_CALIBRATE:
                notices.append(_UNCALIBRATED)
        if last.route.writes.format in _TORCH_FORMATS:
            wrote, reads = map(self._places.torch_release, (last.environment, request.environment))
            if reads not in (None, wrote):
                message = (
                    f"PyTorch {wrote} wrote this file and {reads} runs it, which may not work. "
                    f"Install onnx in environment '{request.environment.name}' to convert there."
                )
                notices.append(Notice(Code.TORCH_VERSION, message))
        return tuple(notices)


def _named(recipe: str | None, made: list[Artifact]) -> list[Artifact]:
    """The one rung of a ladder that a recipe such as `mixed-4` names."""
    if recipe is None or recipe == family_of(recipe):
        return made
    rungs = {artifact.quantized.recipe: artifact for artifact in made if artifact.quantized}
    if recipe not in rungs:
        raise UnsupportedError(f"These samples give no {recipe}, only {', '.join(rungs)}.")
    return [rungs[recipe]]


def _quantizing(request: _Request) -> list[Any]:
    """What decides an int8 file. The CPU does, since some overflow."""
    task = msgspec.to_builtins(request.workload.task)
    return [_digest(request.calibration_set), family_of(request.recipe), task, cpu_kind()]


def _digest(stacks: list[Stack]) -> list[Any]:
    def digest(array: Array) -> Any:
        return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()

    return [digest(s) if isinstance(s, np.ndarray) else list(map(digest, s)) for s in stacks]


def _write_samples(route: Route, request: _Request, scratch: Path) -> list[str]:
    if not route.runs_model:
        return []
    stacks = request.calibration_set if route.calibrates else own_samples(request.workload)
    files = [str(scratch / f"samples-{index}.npz") for index in range(len(stacks))]
    for file, stack in zip(files, stacks, strict=True):
        np.savez(file, *stack)
    return files
