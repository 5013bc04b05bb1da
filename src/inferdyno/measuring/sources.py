"""From what the user names as models to workloads, with any native files that go with them."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.measuring.options import Settings
from inferdyno.models.conversion.calibration import check_calibration
from inferdyno.models.conversion.exports import export_architecture, export_module, is_architecture
from inferdyno.models.graph import format_shape
from inferdyno.models.native_files import native_artifact
from inferdyno.models.sources import Model, download_configuration, open_model
from inferdyno.models.workloads import make_workloads
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Feed, Workload
from inferdyno.store.writer import RunWriter


@dataclass(frozen=True)
class Opened:
    """A model, and the user's other files of it."""

    model: Model
    others: Sequence[Model]

    def native_files(self, workload: Workload) -> tuple[Artifact, ...]:
        """The others, lined up with the model's own inputs and outputs."""
        return tuple(native_artifact(other, self.model, workload) for other in self.others)


@dataclass(frozen=True)
class ModelUnderTest:
    """A workload, and the user's other files of the same model."""

    workload: Workload
    native_files: tuple[Artifact, ...] = ()
    calibration: Path | None = None
    """Its own samples for int8, in place of `--calibration`."""
    calibration_notices: tuple[Notice, ...] = ()

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        return (self.workload.source, *self.native_files)


def is_module(source: object) -> bool:
    """Anything but a name or a path is taken for a `torch.nn.Module`, without importing torch."""
    return source is not None and not isinstance(source, str | os.PathLike)


def source_text(source: object) -> str:
    """As a command line would give it."""
    return f"<{type(source).__name__}>" if is_module(source) else str(source)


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
    )


def export_again(path: Path, sources: Sequence[str], settings: Settings, release: str) -> None:
    """Make the export at `path`, which that `release` made of one of these. Raises UsageError."""
    architectures = _architectures(sources)
    if not architectures:
        raise UsageError(
            "It is the export of a torch.nn.Module or of a suite, which no flag names."
        )
    if path not in (_export(source, settings, release) for source in architectures):
        raise UsageError("Its weights or the packages that export it have changed.")


def _open(source: Any, settings: Settings) -> Model:
    if is_module(source):
        if not hasattr(source, "state_dict"):
            raise UsageError(
                f"A model is a path, a name or a torch.nn.Module, not a {type(source).__name__}."
            )
        path = export_module(source, settings.example_inputs)
        return replace(open_model(path), name=type(source).__name__)
    if isinstance(source, str) and is_architecture(source):
        path = _export(source, settings)
        return replace(open_model(path), name=source.partition(":")[2])
    if source is not None and Path(source).suffix.lower() in (".pth", ".safetensors"):
        raise UsageError(
            f"{source} holds only weights. Name their architecture, "
            f"as in: torchvision:resnet18 --weights {source}"
        )
    return open_model(source)


def _tell_apart(models: Sequence[Model]) -> list[Model]:
    """Different files of one name are called by their suffixes, or by their folders too."""
    levels = zip(*(model.path.parent.parts for model in models), strict=False)
    shared_parts = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    spellings = (
        lambda model: model.name,
        lambda model: model.path.name,
        lambda model: f"{model.path.parent.name}/{model.name}",
        lambda model: Path(*model.path.parts[shared_parts:]).as_posix(),
    )
    files = Counter(name for name, _ in {(model.name, model.path) for model in models})

    def name_of(model: Model) -> str:
        namesakes = {other.path: other for other in models if other.name == model.name}.values()
        return next(
            str(s(model)) for s in spellings if len(set(map(s, namesakes))) == files[model.name]
        )

    return [replace(model, name=name_of(model)) for model in models]


def _example_data(model: Model, examples: Any, folder: Path) -> Path | None:
    """A module's example inputs are real ones, where they are a flat list of tensors."""
    values = list(examples.values()) if isinstance(examples, Mapping) else examples
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) != len(model.graph.inputs) or not all(hasattr(v, "shape") for v in values):
        return None
    arrays = {}
    for port, value in zip(model.graph.inputs, values, strict=True):
        tensor = value.detach().cpu() if hasattr(value, "detach") else value
        arrays[port.name] = np.asarray(tensor.float() if port.dtype == "bfloat16" else tensor)
    np.savez(folder / "examples.npz", **arrays)  # type: ignore[arg-type]
    return folder / "examples.npz"


def _check_weights(architectures: int, settings: Settings) -> None:
    if (settings.weights or settings.random_weights) and not architectures:
        flag = "--weights" if settings.weights else "--random-weights"
        raise UsageError(f"{flag} needs a named architecture, such as timm:resnet18, as the model.")
    if settings.weights and architectures > 1:
        raise UsageError("--weights fits one architecture, and several are named. Run them apart.")


def _architectures(sources: Sequence[Any]) -> list[str]:
    files = (file for source in sources for file in _split(source)[1])
    return [file for file in files if isinstance(file, str) and is_architecture(file)]


def open_models(
    sources: Sequence[Any], settings: Settings, *, with_configuration: bool = False
) -> list[Opened]:
    """One for each source, in order. `with_configuration` also downloads a hub model's."""
    entries = [_split(source) for source in sources]
    _check_weights(len(set(_architectures(sources))), settings)
    settings.progress(Progress("Reading the models"))
    opened = [[_open(file, settings) for file in files] for _, files in entries]
    for _, (first, *_) in entries if with_configuration else ():
        download_configuration(first)
    firsts = [
        replace(models[0], name=name or models[0].name)
        for (name, _), models in zip(entries, opened, strict=True)
    ]
    named = _tell_apart(firsts)
    return [Opened(first, models[1:]) for first, models in zip(named, opened, strict=True)]


def _tested(
    sources: Sequence[Any], opened: Sequence[Opened], settings: Settings, writer: RunWriter
) -> list[ModelUnderTest]:
    input_data = settings.input_data
    if input_data is None and (
        modules := [each.model for each, s in zip(opened, sources, strict=True) if is_module(s)]
    ):
        input_data = _example_data(modules[0], settings.example_inputs, writer.scratch)
    # An architecture's batch is fixed when it is exported.
    all_exported = len(_architectures(sources)) >= len(sources)
    workloads = make_workloads(
        [each.model for each in opened],
        shapes=settings.shape,
        dims={k: v for k, v in settings.dim.items() if k != "batch" or not all_exported},
        input_data=input_data,
        seed=settings.seed,
        folder=writer.arrays,
    )
    if settings.calibration is not None:
        check_calibration(settings.calibration, workloads)
    return [
        ModelUnderTest(workload, each.native_files(workload))
        for workload, each in zip(workloads, opened, strict=True)
    ]


def _in_turn(shapes: Sequence[ModelUnderTest], own: int) -> ModelUnderTest:
    """Named after the sizes that tell it from the others."""
    workloads = [tested.workload for tested in (*shapes[own:], *shapes[:own])]
    sides = zip(*(workload.source.inputs for workload in workloads), strict=True)
    varying = [format_shape(ports[0].shape or ()) for ports in sides if len(set(ports)) > 1]
    if len({workload.source.inputs for workload in workloads}) < len(workloads):
        raise UsageError(
            f"Two turns would give {workloads[0].model} the same shapes. Give --shape and --dim "
            "different values, for a file in which those sizes are free."
        )
    workload = replace(
        workloads[0],
        model=f"{workloads[0].model} {' '.join(dict.fromkeys(varying))}",
        rotation=tuple(Feed(other.source.inputs, other.input_files) for other in workloads[1:]),
    )
    return replace(shapes[own], workload=workload)


def prepare_models(
    sources: Sequence[Any], settings: Settings, writer: RunWriter
) -> list[ModelUnderTest]:
    """One for each source, in order, and all of them again for each further shape.

    Their inputs are written into the run folder.
    """
    opened = open_models(sources, settings)
    if not settings.turns:
        return _tested(sources, opened, settings, writer)
    by_shape = [
        _tested(sources, opened, replace(settings, shape=shape, dim=dim), writer)
        for shape, dim in settings.turns
    ]
    by_model = list(zip(*by_shape, strict=True))
    return [_in_turn(shapes, own) for own in range(len(by_shape)) for shapes in by_model]
