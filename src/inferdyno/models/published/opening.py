"""Opens a published model: the publisher's own files where there are any, or else exports."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from inferdyno.models import hub
from inferdyno.models.published.contents import (
    DECODER,
    ENCODER,
    WHOLE,
    Contents,
    is_saved_model,
    read_contents,
)
from inferdyno.models.published.libraries import Job, Libraries
from inferdyno.models.published.stand_in import tokenized_example
from inferdyno.models.request_sets.beside import file_beside
from inferdyno.models.sources import Model, open_in, open_model
from inferdyno.spec.catalog import OWN_FORMATS
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import LanguageModelError, UsageError
from inferdyno.spec.target import Notice

_TITLES = {WHOLE: "", ENCODER: " encoder", DECODER: " decoder step"}
_ENGINES = {model_format: engine for engine, model_format in OWN_FORMATS.items()}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


@dataclass(frozen=True)
class Part:
    """A whole model, or the encoder or the decoder step of one."""

    name: str
    files: Sequence[Model]
    """The reference first."""


def split_part(source: str) -> tuple[str, str | None]:
    """`SOURCE:encoder` and `SOURCE:decoder` name one part of a model."""
    whole, _, part = source.rpartition(":")
    named = whole and part in (ENCODER, DECODER) and not os.path.exists(source)
    return (whole, part) if named else (source, None)


def is_published(source: object) -> bool:
    """Whether it is `hf:OWNER/REPO` with no file, or a folder that a library saved."""
    if not isinstance(source, str | os.PathLike):
        return False
    whole = split_part(os.fspath(source))[0]
    if whole.startswith("hf:"):
        return hub.parse_address(whole).file is None
    return is_saved_model(Path(whole).expanduser())


def open_published(source: str, job: Job, commit: str | None = None) -> list[Part]:
    """`commit` replaces the revision that the source names. Raises UsageError."""
    whole, wanted = split_part(source)
    if whole.startswith("hf:"):
        address = hub.parse_address(whole)
        address = replace(address, revision=commit or address.revision)
        snapshot = hub.resolve(address)
    else:
        address, snapshot = None, hub.saved_folder(Path(os.path.abspath(os.path.expanduser(whole))))
    contents = read_contents(snapshot)
    if contents.is_language_model:
        raise LanguageModelError(whole)
    with contextlib.closing(Libraries(contents, job)) as libraries:
        parts = _Opening(contents, libraries, job, wanted).parts()
    if address:
        hub.remember(address, snapshot)
    return parts


def with_processor(model: Model, job: Job) -> Model:
    """For `hf:OWNER/REPO/FILE`: fetch what makes its inputs, as far as that can be had."""
    with contextlib.suppress(UsageError):
        snapshot, file = hub.snapshot_of(model.path)
        contents = read_contents(snapshot)
        _fetch_settings(contents, file)
        libraries = Libraries(contents, job)
        if _needs_libraries(contents, model) and libraries.environment:
            return replace(model, processor=libraries.processor(WHOLE, model))
    return model


def _fetch_settings(contents: Contents, *files: str) -> None:
    beside = (str(PurePosixPath(file).with_name(n)) for file in files for n in _TOKENIZER_FILES)
    contents.snapshot.fetch([*contents.settings, *contents.snapshot.files.intersection(beside)])


def _needs_libraries(contents: Contents, model: Model) -> bool:
    """Whether they can make its inputs, and a `tokenizer.json` alone cannot."""
    if contents.library is None or "auto_map" in contents.config:
        return False
    if contents.takes_only_text:
        return file_beside(model.path, "tokenizer.json") is None
    processes = any(name.endswith("processor_config.json") for name in contents.settings)
    return contents.library == "timm" or processes


def _can_replace(other: Model, first: Model) -> bool:
    """Whether it takes all that the first file takes, and gives as much."""
    ours, theirs = (
        {m.graph.plain_name(port.name): port.dims or () for port in m.graph.inputs}
        for m in (other, first)
    )
    if len(ours) != len(theirs) or len(other.graph.outputs) != len(first.graph.outputs):
        return False
    pairs = (zip(ours[name][1:], theirs[name][1:], strict=False) for name in ours.keys() & theirs)
    return not any(isinstance(a, int) and not isinstance(b, int) for p in pairs for a, b in p)


class _Opening:
    def __init__(self, contents: Contents, libraries: Libraries, job: Job, wanted: str | None):
        self._contents, self._snapshot = contents, contents.snapshot
        self._libraries, self._job, self._wanted = libraries, job, wanted
        self._own = contents.own_files()
        self._exportable = bool(contents.library and contents.weights and not contents.pickled)
        commit = self._snapshot.commit
        self._shown = (
            f"{self._snapshot.repository} at {commit[:7]}" if commit else self._snapshot.title
        )

    def parts(self) -> list[Part]:
        offered = {model_format for files in self._own.values() for model_format in files}
        serve = "onnx" in offered or (self._job.only_those and self._job.formats <= offered)
        if not offered and not self._exportable:
            raise UsageError(self._nothing_to_run())
        if offered and (serve or not self._exportable):
            firsts = {part: self._take(part) for part in self._chosen(list(self._own))}
        else:
            _fetch_settings(self._contents)
            folder, facts = self._libraries.export("onnx")
            chosen = self._chosen(list(facts["parts"]))
            firsts = {part: self._exported(part, folder, facts) for part in chosen}
        return [self._part(part, first, firsts) for part, first in firsts.items()]

    def _chosen(self, parts: list[str]) -> list[str]:
        if self._wanted and self._wanted not in parts:
            raise UsageError(
                f"{self._snapshot.title} is timed whole, with no {self._wanted} of its own. "
                f"Leave out :{self._wanted}."
            )
        return [self._wanted] if self._wanted else parts

    def _nothing_to_run(self) -> str:
        title, contents = self._snapshot.title, self._contents
        if files := contents.model_files:
            prefix = "hf:" if self._snapshot.repository else ""
            more = f" and {len(files) - 1} more" if len(files) > 1 else ""
            return f"{title} holds {files[0]}{more}. Name one, as in {prefix}{title}/{files[0]}."
        if contents.library and contents.pickled:
            return (
                f"{title} has its weights only as {contents.pickled[0]}, a pickle, which can run "
                "code. Name a @REVISION with safetensors or, if you trust it, load it yourself and "
                "name the folder that `save_pretrained` writes."
            )
        if self._snapshot.unchecked:
            return f"Cannot download the weights of {title}: {self._snapshot.unchecked}"
        return (
            f"{title} holds no file that an engine reads, and no safetensors weights of a "
            "transformers, sentence-transformers or timm model. Export it to ONNX, and name that."
        )

    def _take(self, part: str) -> Model:
        """The publisher's best file, with an example and a processor where they can be had."""
        files = self._own[part]
        file = files.get("onnx") or files[min(files, key=lambda f: f not in self._job.formats)]
        _fetch_settings(self._contents, file)
        model = open_in(self._snapshot, file, self._job.announce)
        model = _noted(model, Code.PUBLISHED_FILES, f"Took {file} from {self._shown}.")
        if part != DECODER and not _needs_libraries(self._contents, model):
            with contextlib.suppress(UsageError):  # Without a tokenizer, ids are made up.
                return replace(model, example=tokenized_example(model))
            return model
        processor = self._libraries.processor(part, model)
        try:
            example, facts = self._libraries.example(part)
        except UsageError as error:
            sizes = (size for port in model.graph.inputs for size in (port.dims or ())[1:])
            is_open = not all(isinstance(size, int) for size in sizes)
            if is_open and not self._contents.takes_only_text and not self._job.sized:
                raise UsageError(f"{error} Or give its sizes with --shape.") from error
            # Nothing else can run an encoder for its decoder. If asked to, this says why it cannot.
            return replace(model, processor=processor if part == DECODER else None)
        model = replace(model, example=example, processor=processor)
        return _noted(model, Code.PUBLISHED_FILES, *facts["notes"])

    def _exported(self, part: str, folder: Path, facts: dict[str, Any]) -> Model:
        own = facts["parts"][part]
        model = replace(open_model(folder / own["file"]), example=folder / own["example"])
        if part == DECODER or not facts["tokenizer_suffices"]:
            model = replace(model, processor=self._libraries.processor(part, model))
        message = (
            f"Exported {own['class']} of {self._shown} with {facts['exporter']}. Its outputs "
            f"differ from the library's by {own['error']:.0e}."
        )
        return _noted(model, Code.EXPORTED, " ".join([message, *facts["notes"], *own["notes"]]))

    def _part(self, part: str, first: Model, firsts: dict[str, Model]) -> Part:
        others, notes = [], []
        for model_format, file in self._own.get(part, {}).items():
            if model_format == first.format:
                continue
            if model_format not in self._job.formats:
                notes.append(f"`--engine {_ENGINES[model_format]}` would take {file}.")
            elif _can_replace(other := open_in(self._snapshot, file, self._job.announce), first):
                others.append(other)
                notes.append(f"Took {file} from {self._shown}.")
            else:
                notes.append(f"Left {file}, whose inputs or outputs differ from the first file's.")
        first = _noted(first, Code.PUBLISHED_FILES, *notes)
        if "pt2" in self._job.formats and self._exportable:
            try:
                folder, facts = self._libraries.export("pt2", _ports(firsts))
                own = facts["parts"][part]
                others.append(open_model(folder / own["file"]))
                message = f"PyTorch gets {own['file']}, from {facts['exporter']}."
            except UsageError as error:
                message = f"PyTorch gets a conversion of {first.path.name}. {error}"
            first = _noted(first, Code.EXPORTED, message)
        if self._snapshot.unchecked:
            message = f"Used the copy in the cache, because {self._snapshot.unchecked}"
            first = _noted(first, Code(first.notices[0].code), message)
        origin = Path(self._snapshot.title + _TITLES[part])
        name = Path(self._snapshot.repository or self._snapshot.title).name + _TITLES[part]
        first = replace(first, name=name, revision=self._snapshot.commit, origin=origin)
        return Part(part, [first, *others])


def _ports(firsts: dict[str, Model]) -> dict[str, Any]:
    return {
        part: {
            "inputs": [model.graph.plain_name(port.name) for port in model.graph.inputs],
            "outputs": [model.graph.plain_name(port.name) for port in model.graph.outputs],
        }
        for part, model in firsts.items()
    }


def _noted(model: Model, code: Code, *sentences: str) -> Model:
    """A model has one notice of each code."""
    said = [notice.message for notice in model.notices if notice.code == code]
    others = [notice for notice in model.notices if notice.code != code]
    message = " ".join([*said, *sentences])
    return replace(model, notices=(*others, Notice(code, message))) if message else model
