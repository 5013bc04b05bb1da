"""Opens what the user names as a model: a file, a file on the Hugging Face Hub, or nothing."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from inferdyno.host.folders import cache_folder
from inferdyno.models import hub
from inferdyno.models.graph import Graph, MalformedError
from inferdyno.models.request_kinds import Processor
from inferdyno.reading.folders import children
from inferdyno.spec.errors import UsageError
from inferdyno.spec.functions import FORMAT as FUNCTION
from inferdyno.spec.functions import Function
from inferdyno.spec.target import Notice

_FORMATS = {
    ".onnx": "onnx",
    ".ort": "ort",
    ".tflite": "tflite",
    ".xml": "ir",
    ".pt2": "pt2",
    ".pte": "pte",
    ".pt": "torchscript",
    ".ts": "torchscript",
    ".jit": "torchscript",
    ".mlpackage": "mlpackage",
}
MODEL_SUFFIXES = tuple(_FORMATS)
_CONFIGURATION_FILES = ("preprocessor_config.json", "config.json", "metadata.yaml")
"""Where transformers, timm and Ultralytics keep a model's preprocessing and classes."""

_TITLES = {
    "onnx": "ONNX",
    "ort": "ORT format",
    "tflite": "TFLite",
    "ir": "OpenVINO IR",
    "pt2": "torch.export",
    "pte": "ExecuTorch",
    "torchscript": "TorchScript",
    "mlpackage": "Core ML",
}
_GENERIC_STEMS = ("model", "openvino_model", "decoder_model", "encoder_model", "saved_model")
_GENERIC_FOLDERS = {"onnx", "openvino", "tflite", "coreml", "model", "models"}
_CATCH_ALL_FOLDERS = {"desktop", "documents", "downloads", "temp", "tmp"}
"""Neither these nor those above them say what a model is."""
_LFS_POINTER = b"version https://git-lfs"
_HUB_PAGE = re.compile(
    rf"https?://(?:huggingface|hf)\.co/({hub.REPOSITORY})(?:/(?:blob|resolve|tree)/([^/?]+)([^?]*))?"
)


@dataclass(frozen=True)
class Model:
    """A model file that has been checked, hashed and read. It holds none of the weights."""

    name: str
    path: Path
    """Absolute."""
    format: str
    sha256: str
    """Of the file's bytes followed by those of each file of weights."""
    size_bytes: int
    precision: str
    graph: Graph = field(repr=False, compare=False)
    revision: str | None = None
    """The commit of its repository on the Hugging Face Hub."""
    notices: tuple[Notice, ...] = ()
    function: Function | None = None
    processor: Processor | None = field(default=None, repr=False, compare=False)
    """Its publisher's way of making inputs, where files beside the model are not enough."""
    example: Path | None = None
    """An `.npz` file of inputs that its tokenizer or processor made of a stand-in request."""
    origin: Path | None = field(default=None, compare=False)
    """What the user called it, where its path is only a place in the cache."""


def open_model(source: str | Path | None) -> Model:
    """Open a path, `hf:OWNER/REPO/FILE`, or for None the built-in ResNet-18."""
    if source is None:
        from inferdyno.models.builtin import builtin_model

        return replace(open_model(builtin_model()), name="resnet18")
    if isinstance(source, str) and source.startswith("hf:"):
        return _open_from_hub(source)
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        raise UsageError(f"{source} is a URL. Download the file, or name it as {_as_id(source)}.")
    if is_bare_id(source):
        raise UsageError(
            f"The model {source} does not exist. For one on the Hugging Face Hub, write hf:{source}"
        )
    # Links stay unresolved: a download cache's targets have no suffix and no weights beside them.
    path = Path(source).expanduser().absolute()
    model_format = _format_of(path)
    graph = _read(path, model_format)
    sha256, size_bytes = _digest(path, graph)
    return Model(_name(path), path, model_format, sha256, size_bytes, graph.precision, graph)


def fingerprint(path: str | Path, format: str) -> str:
    """The `sha256` that `open_model` would now give. Raises UsageError as that does."""
    graph = Graph((), (), "") if format == FUNCTION else _read(Path(path), format)
    return _digest(Path(path), graph)[0]


def is_bare_id(source: object) -> bool:
    """Whether it is no path here, and looks like an id on the Hub without its `hf:`."""
    if not isinstance(source, str) or not re.fullmatch(rf"{hub.REPOSITORY}([@:]\S+)?", source):
        return False
    return not (source.lower().endswith(MODEL_SUFFIXES) or os.path.exists(source.partition("/")[0]))


def _as_id(url: str) -> str:
    if (page := _HUB_PAGE.match(url)) is None:
        return "hf:OWNER/REPO/FILE"
    revision = "" if page[2] in (None, "main") else f"@{page[2]}"
    return f"hf:{page[1]}{revision}{page[3] or ''}"


def open_in(
    snapshot: hub.Snapshot, file: str, announce: Callable[[str], None] | None = None
) -> Model:
    """One of a publisher's files, downloaded with its weights unless they are here."""
    path = snapshot.folder / file
    model_format = _format_by_suffix(path, file)
    if model_format == "mlpackage":
        inside = [name for name in snapshot.files if name.startswith(f"{file}/")]
        snapshot.fetch(inside or [file], announce)
    else:
        snapshot.fetch([file], announce)
        beside = (side.relative_to(path.parent) for side in _read(path, model_format).side_files)
        snapshot.fetch((str(PurePosixPath(file).parent / s.as_posix()) for s in beside), announce)
    return replace(open_model(path), revision=snapshot.commit)


def _open_from_hub(source: str) -> Model:
    address = hub.parse_address(source)
    if address.file is None:
        raise UsageError(f"{source} does not name a file. Write hf:OWNER/REPO/FILE.")
    if address.file.endswith(".safetensors"):
        raise UsageError(f"{source} holds only weights. Name their model, as hf:{address}.")
    _format_by_suffix(Path(address.file), source)
    snapshot = hub.resolve(address)
    model = open_in(snapshot, address.file)
    hub.remember(address, snapshot)
    name = _name(Path("/", address.repository, address.file))
    return replace(model, name=name, origin=Path(str(address), address.file))


def folders_of(model: Path) -> Sequence[Path]:
    """Its own, and the one above if that is one which a hub gives each format."""
    return model.parents[: 2 if model.parent.name in ("onnx", "openvino") else 1]


def configuration_files(model: Path) -> list[Path]:
    """Those that lie beside a model."""
    places = (folder / name for folder in folders_of(model) for name in _CONFIGURATION_FILES)
    return [place for place in places if place.is_file()]


def download_configuration(model: Model) -> None:
    """Of an `hf:` model, if its repository has one."""
    if model.origin and model.path.is_relative_to(cache_folder() / "hub"):
        with contextlib.suppress(UsageError):
            snapshot, _ = hub.snapshot_of(model.path)
            snapshot.fetch(snapshot.files.intersection(_CONFIGURATION_FILES))


def _format_of(path: Path) -> str:
    if not path.exists():
        other = "" if path.suffix else ", or name an architecture, as in timm:resnet18"
        raise UsageError(f"The model {path} does not exist. Check the path{other}.")
    if path.is_dir() and path.suffix.lower() != ".mlpackage":
        inside = [file for file in children(path) if file.suffix.lower() in _FORMATS]
        example = f", such as {inside[0]}" if inside else ""
        raise UsageError(f"{path} is a folder. Name a model file{example}.")
    return _format_by_suffix(path, str(path))


def _format_by_suffix(path: Path, shown: str) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(
            f"{shown} is not a type of model that inferdyno reads. "
            f"Name a file that ends in one of {', '.join(MODEL_SUFFIXES)}."
        )
    return _FORMATS[path.suffix.lower()]


def _read(path: Path, model_format: str) -> Graph:
    try:
        if model_format != "mlpackage":
            _check_content(path, f"The model {path}")
        reader = importlib.import_module(f"inferdyno.models.formats.{model_format}_file")
        graph: Graph = reader.read(path)
    except MalformedError as error:
        raise UsageError(
            f"{path} is not a whole {_TITLES[model_format]} model: {error}. It may be truncated, "
            "or a file of another type. Download or export it again."
        ) from error
    except OSError as error:
        raise _unreadable(path, error) from error
    return graph


def _check_content(path: Path, title: str) -> None:
    if not path.is_file():
        raise UsageError(f"{title} is missing, or is not an ordinary file. Put it back there.")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise UsageError(f"{title} is empty. Download or export it again.")
    if start == _LFS_POINTER:
        raise UsageError(f"{title} is a Git LFS pointer. Fetch the real file with `git lfs pull`.")


def _digest(path: Path, graph: Graph) -> tuple[str, int]:
    digest = hashlib.sha256()
    size_bytes = 0
    try:
        for side_file, needed in graph.side_files.items():
            _check_side_file(side_file, needed, path)
        for member in [*([path] if path.is_file() else []), *sorted(graph.side_files)]:
            with member.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
            size_bytes += member.stat().st_size
    except OSError as error:
        raise _unreadable(path, error) from error
    return digest.hexdigest(), size_bytes


def _check_side_file(side_file: Path, needed: int, model: Path) -> None:
    if not needed and side_file.is_file():
        return
    title = f"{side_file}, which holds weights of {model.name},"
    _check_content(side_file, title)
    if (found := side_file.stat().st_size) < needed:
        raise UsageError(
            f"{title} is truncated: it has {found:,} bytes of at least {needed:,}. "
            "Download or export it again."
        )


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot read {error.filename or path}: {error.strerror or error}.")


def _name(path: Path) -> str:
    stem = path.stem
    if not any(stem.lower() == word or stem.startswith(f"{word}_") for word in _GENERIC_STEMS):
        return stem
    for folder in path.parents:
        if folder.name.lower() in _CATCH_ALL_FOLDERS or str(folder) == os.path.expanduser("~"):
            break
        if folder.name and folder.name.lower() not in {*_GENERIC_FOLDERS, ".."}:
            # The Hub's cache has models--OWNER--REPO/snapshots/ID.
            if folder.parent.name == "snapshots":
                owner = folder.parent.parent.name.rpartition("--")[2]
            else:
                owner = folder.name
            return "-".join(filter(None, [owner, stem.removeprefix("model").lstrip("_")]))
    return stem
