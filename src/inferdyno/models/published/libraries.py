"""Has the publishers' own libraries export a model and make its inputs, in their environment."""

from __future__ import annotations

import contextlib
import functools
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import inferdyno
from inferdyno.host.environments import own_environment
from inferdyno.host.folders import cache_folder
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.route_process import Places, RouteProcess
from inferdyno.models.published.contents import DECODER, Contents
from inferdyno.models.published.stand_in import TEXT
from inferdyno.models.request_kinds import Given, Prepared, Processor
from inferdyno.models.shapes import DEFAULT_LENGTH
from inferdyno.models.sources import Model, open_in
from inferdyno.spec.catalog import PUBLISHERS
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.spec.target import Environment

EXPORTS_REVISION = 1
"""Raise it with any change to what `convert.published` writes."""

_NEEDS = tuple(re.split("[=[]", requirement)[0] for requirement in PUBLISHERS.requirements)


@dataclass(frozen=True)
class Job:
    """What the command asks of the opening of a published model."""

    formats: frozenset[str] = frozenset()
    """The own formats of the engines that the user named."""
    only_those: bool = True
    """No engine is named that has no such format."""
    sized: bool = False
    """The user's flags give the inputs' sizes."""
    environments: Sequence[Environment] = ()
    timeout_s: float | None = None
    announce: Callable[[str], None] = lambda _: None
    release: str = inferdyno.__version__
    """The version of inferdyno under which entries are filed."""


class Libraries:
    """For one model. Its process starts with the first work that the cache cannot answer."""

    def __init__(self, contents: Contents, job: Job) -> None:
        self._contents, self._job, self._places = contents, job, Places()
        self._title = contents.snapshot.title
        self._process: RouteProcess | None = None
        self._stack = contextlib.ExitStack()

    def close(self) -> None:
        """End the process. It starts again if it is needed."""
        self._stack.close()
        self._process = None

    @functools.cached_property
    def environment(self) -> Environment | None:
        """None if none has the packages, with a transformers that is new enough to export."""
        own = own_environment()
        least = {PUBLISHERS.package: PUBLISHERS.version}
        with contextlib.suppress(UnavailableError):
            return self._places.choose(
                _NEEDS, PUBLISHERS.name, own, own, named=self._job.environments, least=least
            )
        return None

    def require(self, purpose: str) -> Environment:
        """`purpose` starts the message."""
        if self.environment is None:
            raise UsageError(
                f"{purpose}, which needs its publisher's libraries. "
                f"Run `inferdyno env add {PUBLISHERS.name}`."
            )
        return self.environment

    def export(
        self, model_format: str, like: Mapping[str, Any] | None = None
    ) -> tuple[Path, dict[str, Any]]:
        """A folder of the cache with each part's file and example, and the facts about them.

        `like` names, by part, the inputs and outputs of the file that the export must stand beside.
        """
        self.require(f"{self._title} has to be exported")

        def make(folder: Path) -> dict[str, Any]:
            self._ask("check")
            self._contents.snapshot.fetch(self._contents.weights, self._job.announce)
            self._job.announce(f"Exporting {self._title} to .{model_format}")
            return self._ask("export", folder=str(folder), format=model_format, like=like)

        return self._entry(make, "export", model_format, like)

    def example(self, part: str) -> tuple[Path, dict[str, Any]]:
        """An `.npz` file of a part's inputs for a stand-in request, and the facts about it."""

        def make(folder: Path) -> dict[str, Any]:
            self._job.announce(f"Making inputs for {self._title}")
            return self._ask("example", file=str(folder / "example.npz"), part=part)

        entry, facts = self._entry(make, "example", part)
        return entry / "example.npz", facts

    def processor(self, part: str, model: Model) -> Processor:
        """For a file of that part."""
        inputs = [port.name for port in model.graph.inputs]

        def process(requests: Sequence[Given], folder: Path) -> Iterator[Prepared]:
            onnx_files = self._decoders() if part == DECODER else []
            prepare = functools.partial(self._prepare, folder, inputs, part, onnx_files)
            try:
                for place, given in enumerate(requests, 1):
                    prepared = prepare(given)
                    if place == len(requests):  # The caller may never ask for another.
                        self.close()
                    yield prepared
            finally:
                self.close()

        return process

    def _decoders(self) -> list[str]:
        """Fetch what runs up to the step. Returns the ONNX files, where there are no weights."""
        contents, snapshot = self._contents, self._contents.snapshot
        if contents.weights:
            snapshot.fetch(contents.weights, self._job.announce)
            return []
        files = contents.generating_files()
        if not files:
            raise UsageError(
                f"The inputs of a decoder step come from running the model, and {self._title} has "
                "no weights and no first step. Add :encoder to its name, or drop --input-data."
            )
        paths = {name: str(open_in(snapshot, name, self._job.announce).path) for name in {*files}}
        return [paths[name] for name in files]

    def _prepare(
        self, folder: Path, inputs: list[str], part: str, onnx_files: list[str], given: Given
    ) -> Prepared:
        file = folder.absolute() / "prepared.npz"
        image, sound = (path and str(path.absolute()) for path in (given.image, given.sound))
        wanted = [] if part == DECODER else inputs
        request = {
            "label": given.label,
            "text": given.text,
            "image": image,
            "sound": sound,
            "wanted": wanted,
        }
        facts = self._ask(
            "prepare", file=str(file), part=part, given=request, onnx_files=onnx_files
        )
        with np.load(file) as stored:
            arrays = dict(stored)
        file.unlink()
        if len(inputs) == 1 and inputs[0] not in arrays:  # Exporters name an only input freely.
            arrays = {inputs[0]: next(iter(arrays.values()))}
        return Prepared(arrays, facts["seconds"], facts["cut"])

    def _entry(
        self, make: Callable[[Path], dict[str, Any]], *recipe: object
    ) -> tuple[Path, dict[str, Any]]:
        versions = self._places.versions(
            self.require(f"The inputs of {self._title} have to be made")
        )
        packages = [versions[package] for package in _NEEDS]
        key = cache.key_of(self._job.release, EXPORTS_REVISION, self._identity, packages, recipe)
        entry = cache_folder() / "exported" / key
        return entry, cache.ensure_entry(entry, make)

    @functools.cached_property
    def _identity(self) -> object:
        snapshot, names = self._contents.snapshot, self._contents.settings + self._contents.weights
        if snapshot.commit:
            return [snapshot.repository, snapshot.commit]
        try:
            return [(name, cache.file_digest(snapshot.folder / name)) for name in names]
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _ask(self, action: str, **arguments: Any) -> dict[str, Any]:
        if self._process is None:
            python = self.require(f"The inputs of {self._title} have to be made").python
            log = Path(
                self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
                "library.log",
            )
            process = RouteProcess(python, "published.actions", log)
            self._process = self._stack.enter_context(contextlib.closing(process))
        model = {
            "title": self._title,
            "folder": str(self._contents.snapshot.folder),
            "inner": self._contents.folders[0],
            "library": self._contents.library,
            "text": TEXT,
            "tokens": DEFAULT_LENGTH,
        }
        request = {"action": action, "model": model, "arguments": arguments}
        reply = self._process.ask(request, self._job.timeout_s)
        if "done" in reply:
            return dict(reply["done"])
        (reason,) = reply.values()
        work = "export" if action in ("check", "export") else "make the inputs of"
        failure = f"Cannot {work} {self._title}: {reason.rstrip('.')}."
        raise UsageError(reason if "usage" in reply else failure)
