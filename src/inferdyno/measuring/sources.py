"""Opens what the user names as models, with any native files that go with them."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import inferdyno
from inferdyno.measuring.boards import converting_environments
from inferdyno.measuring.engines import ALL
from inferdyno.measuring.flags import spelled
from inferdyno.measuring.options import Settings
from inferdyno.models.conversion.exports import export_architecture, export_module, is_architecture
from inferdyno.models.functions import as_source, open_function, split_function
from inferdyno.models.language.opening import is_built_language_model
from inferdyno.models.native_files import native_artifact
from inferdyno.models.published.contents import DECODER, ENCODER, WHOLE, is_saved_model
from inferdyno.models.published.libraries import Job
from inferdyno.models.published.opening import Part, is_published, open_published, with_processor
from inferdyno.models.sources import Model, download_configuration, open_model
from inferdyno.spec.catalog import NAMES, OWN_FORMATS
from inferdyno.spec.errors import LanguageModelError, UsageError
from inferdyno.spec.functions import FORMAT as FUNCTION
from inferdyno.spec.plan import Progress
from inferdyno.spec.workload import Artifact, Workload

_FOR_MODELS = (
    "engine", "device", "precision", "option", "shape", "dim", "input_data", "calibration"
)  # fmt: skip


@dataclass(frozen=True)
class Opened:
    """A model, and the user's other files of it."""

    model: Model
    others: Sequence[Model]
    from_module: bool = False
    from_architecture: bool = False
    """Its batch was fixed when it was exported."""
    part: str = WHOLE
    """Or `encoder` or `decoder`."""

    def native_files(self, workload: Workload) -> tuple[Artifact, ...]:
        """The others, lined up with the model's own inputs and outputs."""
        return tuple(native_artifact(other, self.model, workload) for other in self.others)


def is_module(source: object) -> bool:
    """Anything but a name or a path is taken for a `torch.nn.Module`, without importing torch."""
    return source is not None and not isinstance(source, str | os.PathLike)


def _text(source: object) -> str:
    return os.fspath(source) if isinstance(source, os.PathLike) else str(source)


def source_text(source: object) -> str:
    """As a command line would give it."""
    return f"<{type(source).__name__}>" if is_module(source) else _text(source)


def _split(source: Any) -> tuple[str | None, list[Any]]:
    """`NAME=FILE,FILE` is one model with a file for each engine."""
    if not isinstance(source, str) or "=" not in source or os.path.exists(source):
        return None, [source]
    name, _, files = source.partition("=")
    if not name or not all(files.split(",")):
        raise UsageError(
            f"'{source}' is no file. For one model in several files, write NAME=FILE,FILE."
        )
    return name, list(files.split(","))


def _export(source: str, settings: Settings, release: str | None = None) -> Path:
    return export_architecture(
        source,
        weights=settings.weights,
        random_weights=settings.random_weights,
        seed=settings.seed,
        shapes=settings.shape,
        batch=settings.dim.get("batch"),
        announce=lambda message: settings.progress(Progress(message, lasting=True)),
        release=release,
        environments=converting_environments(settings.env),
    )


def _job(settings: Settings, release: str = inferdyno.__version__) -> Job:
    engines = NAMES if ALL in settings.engine else settings.engine
    arrays = settings.input_data is not None and settings.input_data.suffix in (".npz", ".npy")
    return Job(
        formats=frozenset(OWN_FORMATS[name] for name in engines if name in OWN_FORMATS),
        only_those=all(name in OWN_FORMATS for name in engines),
        sized=bool(settings.shape or settings.dim.keys() - {"batch"} or arrays),
        environments=converting_environments(settings.env),
        timeout_s=settings.case_timeout,
        announce=lambda message: settings.progress(Progress(message, lasting=True)),
        release=release,
    )


def export_again(
    path: Path, sources: Sequence[str], settings: Settings, release: str, commit: str | None
) -> None:
    """Make the export at `path`, which that `release` made of one of these. Raises UsageError.

    `commit` is that of a model from the Hub, whose branch may have moved since.
    """
    files = [file for source in sources for file in _split(source)[1]]
    named = [file for file in files if is_architecture(file) or is_published(file)]
    candidates = [file for file in named if file.startswith("hf:") == bool(commit)]
    problem = UsageError(
        "Its weights or the packages that export it have changed."
        if candidates
        else "It is the export of a torch.nn.Module, of a suite, or of a folder that is gone."
    )
    for source in candidates:
        try:
            if is_architecture(source):
                made = [_export(source, settings, release)]
            else:
                parts = open_published(source, _job(settings, release), commit)
                made = [model.path for part in parts for model in part.files]
        except UsageError as error:  # It may be another of the run's models that failed.
            problem = error
            continue
        if path in made:
            return
    raise problem


def _open(source: Any, settings: Settings) -> Model:
    if is_module(source):
        if not hasattr(source, "state_dict"):
            raise UsageError(
                "A model is a path, a name, an onnx.ModelProto or a torch.nn.Module, "
                f"not a {type(source).__name__}."
            )
        path = export_module(source, settings.example_inputs)
        return replace(open_model(path), name=type(source).__name__)
    if source is not None and is_built_language_model(os.fspath(source)):
        raise LanguageModelError(os.fspath(source))
    if function := split_function(source):
        return open_function(*function)
    if isinstance(source, str) and is_architecture(source):
        path = _export(source, settings)
        return replace(open_model(path), name=source.partition(":")[2])
    if isinstance(source, str) and source.startswith("hf:"):
        model = open_model(source)
        return with_processor(model, _job(settings)) if settings.input_data else model
    if source is not None and Path(source).suffix.lower() in (".pth", ".safetensors"):
        folder = Path(source).parent
        advice = f"their architecture, as in: torchvision:resnet18 --weights {source}"
        raise UsageError(
            f"{source} holds only weights. "
            f"Name {f'their folder, {folder}' if is_saved_model(folder) else advice}"
        )
    return open_model(source)


def _parts(files: Sequence[Any], settings: Settings) -> list[Part]:
    """Of one model, which may be given in several files."""
    found = [
        open_published(os.fspath(file), _job(settings))
        if is_published(file)
        else [Part(WHOLE, [_open(file, settings)])]
        for file in files
    ]
    if len(files) == 1:
        return found[0]
    for file, parts in zip(files, found, strict=True):
        if len(parts) > 1:
            raise two_parts(file, "Files under one name are one network")
    return [Part(found[0][0].name, [model for (part,) in found for model in part.files])]


def two_parts(source: object, reason: str) -> UsageError:
    """For a source that opens as two models, where `reason` says that one is needed."""
    return UsageError(
        f"{reason}, and {source} has an encoder and a decoder. "
        f"Name one: {source}:{ENCODER} or {source}:{DECODER}."
    )


def _tell_apart(models: Sequence[Model]) -> list[Model]:
    """Different files of one name are called by their suffixes, or by their folders too."""

    def place(model: Model) -> Path:
        return model.origin or model.path

    levels = zip(*(place(model).parent.parts for model in models), strict=False)
    shared_parts = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    spellings = (
        lambda model: model.name,
        lambda model: place(model).name,
        lambda model: f"{place(model).parent.name}/{model.name}",
        lambda model: Path(*place(model).parts[shared_parts:]).as_posix(),
        lambda model: model.path.as_posix(),
    )
    files = Counter(name for name, _ in {(model.name, model.path) for model in models})

    def name_of(model: Model) -> str:
        namesakes = {other.path: other for other in models if other.name == model.name}.values()
        return next(
            str(s(model)) for s in spellings if len(set(map(s, namesakes))) == files[model.name]
        )

    return [replace(model, name=name_of(model)) for model in models]


def _check_weights(architectures: int, settings: Settings) -> None:
    if (settings.weights or settings.random_weights) and not architectures:
        flag = "--weights" if settings.weights else "--random-weights"
        raise UsageError(f"{flag} needs a named architecture, such as timm:resnet18, as the model.")
    if settings.weights and architectures > 1:
        raise UsageError("--weights fits one architecture, and several are named. Run them apart.")


def _check_functions(sources: Sequence[Any], settings: Settings, allowed: bool) -> None:
    own = [source for source in map(as_source, sources) if split_function(source)]
    if own and not allowed:
        raise UsageError(f"{own[0]} is Python code, which only run, compare and history take.")
    given = settings.flags().keys() - ({"engine"} if settings.engine == (FUNCTION,) else set())
    if own and len(own) == len(sources) and (useless := [f for f in _FOR_MODELS if f in given]):
        raise UsageError(
            f"{spelled(useless[0])} does nothing for a function, which chooses its own engine and "
            "inputs. Drop it."
        )


def _architectures(sources: Sequence[Any]) -> list[str]:
    files = (file for source in sources for file in _split(source)[1])
    return [file for file in files if isinstance(file, str) and is_architecture(file)]


def _open_each(sources: Sequence[Any], settings: Settings) -> list[list[Opened]]:
    entries = [_split(source) for source in sources]
    _check_weights(len(set(_architectures(sources))), settings)
    settings.progress(Progress("Reading the models"))
    found = []
    for source, (name, files) in zip(sources, entries, strict=True):
        parts = _parts(files, settings)
        kinds = is_module(source), bool(_architectures([source]))
        found.append([Opened(part.files[0], part.files[1:], *kinds, part.name) for part in parts])
        for place, each in enumerate(found[-1] if name else ()):
            title = f"{name} {each.part}" if len(parts) > 1 else str(name)
            found[-1][place] = replace(each, model=replace(each.model, name=title))
    return found


def _named(opened: Sequence[Opened]) -> list[Opened]:
    models = _tell_apart([each.model for each in opened])
    return [replace(each, model=model) for each, model in zip(opened, models, strict=True)]


def open_models(
    sources: Sequence[Any],
    settings: Settings,
    *,
    with_configuration: bool = False,
    one_each: bool = False,
    functions: bool = False,
) -> list[Opened]:
    """One for each source, in order, and then the decoder steps of those that have two parts.

    `one_each` refuses such a source. So does `with_configuration`, which is for classifiers, and
    also downloads a hub model's. `functions` allows the user's own.
    """
    _check_functions(sources, settings, functions)
    found = _open_each(sources, settings)
    for source, parts in zip(sources, found, strict=True):
        if len(parts) > 1 and (one_each or with_configuration):
            raise two_parts(source, "This command takes one network")
        if with_configuration:
            download_configuration(parts[0].model)
    return _named([each for level in itertools.zip_longest(*found) for each in level if each])
