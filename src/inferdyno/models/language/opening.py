"""Opens a language model: an id on the Hub, a saved or built folder, or a GGUF file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from inferdyno.models import hub
from inferdyno.models.conversion import cache
from inferdyno.models.language.files import CONFIG, MAIN_FILES, Shape, files_of, read_model
from inferdyno.models.published.contents import read_contents
from inferdyno.models.sources import is_bare_id
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import GGUF, TRANSFORMERS, Weights

_SHARD = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")
_BESIDE = re.compile(r".*\.(json|onnx|data|onnx_data|xml|txt|model)|openvino_model\.bin")
_ACCEPTED = (
    "Give hf:OWNER/REPO, a folder from save_pretrained, a .gguf file, or a folder built for ONNX "
    "Runtime GenAI or OpenVINO."
)


@dataclass(frozen=True)
class LanguageModel:
    """It has been checked and hashed, and holds none of the weights."""

    name: str
    source: str
    """Opens the same files again."""
    path: Path
    """The GGUF file, or the folder's main one."""
    format: str
    shape: Shape
    weights: Weights
    sha256: str
    size_bytes: int
    revision: str | None


def is_built_language_model(source: str) -> bool:
    """Whether it names a GGUF file, or a folder for ONNX Runtime GenAI or OpenVINO."""
    folder = Path(os.path.expanduser(source))
    if not any(os.path.isfile(folder / main) for main in MAIN_FILES.values()):
        return source.lower().endswith(".gguf")
    return read_contents(hub.saved_folder(folder)).is_language_model


def _snapshot(source: str) -> tuple[hub.Snapshot, str, hub.Address | None]:
    """With the file or the folder inside it that the source names."""
    if source.startswith("hf:"):
        address = hub.parse_address(source)
        return hub.resolve(address), address.file or "", address
    if source.startswith(("http://", "https://")):
        raise UsageError("A model is no URL. For a server, put --endpoint before its address.")
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if not path.exists():
        hint = f"For one on the Hugging Face Hub, write hf:{source}" if is_bare_id(source) else ""
        raise UsageError(f"The model {source} does not exist. {hint or 'Check the path.'}")
    if path.is_dir():
        return hub.saved_folder(path), "", None
    beside = frozenset(file.name for file in path.parent.iterdir())
    return hub.Snapshot(str(path.parent), path.parent, beside), path.name, None


def _is_gguf(snapshot: hub.Snapshot, name: str) -> bool:
    """Ollama and the Hub's cache keep theirs under a hash."""
    if name.lower().endswith(".gguf") or not (snapshot.folder / name).is_file():
        return name.lower().endswith(".gguf")
    with (snapshot.folder / name).open("rb") as file:
        return file.read(4) == b"GGUF"


def _gguf_parts(snapshot: hub.Snapshot, name: str) -> list[str]:
    first = _SHARD.sub(r"-00001\1", name)
    return sorted({first, *(n for n in snapshot.files if _SHARD.sub(r"-00001\1", n) == first)})


def _choose(snapshot: hub.Snapshot, named: str, prefix: str) -> tuple[str, list[str]]:
    """The format, and the files that it needs, the main one first."""
    if _is_gguf(snapshot, named):
        return GGUF, _gguf_parts(snapshot, named)
    folder = PurePosixPath(named).parent if named in snapshot.files else PurePosixPath(named)
    inside = sorted(name for name in snapshot.files if PurePosixPath(name).parent == folder)
    for model_format, main in MAIN_FILES.items():
        if str(folder / main) in inside:
            beside = (name for name in inside if _BESIDE.fullmatch(PurePosixPath(name).name))
            return model_format, [str(folder / main), *beside]
    contents = read_contents(snapshot)
    is_whole = named in ("", CONFIG, *contents.weights)
    if is_whole and contents.library and contents.weights and contents.is_language_model:
        if packing := contents.config.get("quantization_config"):
            raise UsageError(
                f"{prefix}{snapshot.title} is quantized with {packing.get('quant_method')}, "
                "which no engine here reads. Name its float model with --precision, or a GGUF "
                "file, or serve it and use --endpoint."
            )
        return TRANSFORMERS, [CONFIG, *contents.settings, *contents.weights]
    offered = [
        name.removesuffix("/genai_config.json")
        for name in sorted(snapshot.files)
        if name.lower().endswith((".gguf", "/genai_config.json")) and name.startswith(named)
        if _SHARD.sub(r"-00001\1", name) == name
    ]
    title = f"{prefix}{snapshot.title}{named and '/'}{named}"
    if len(offered) == 1:
        return _choose(snapshot, offered[0], prefix)
    if offered:
        raise UsageError(
            f"{title} holds {len(offered)} models. Name one, as in "
            f"{prefix}{snapshot.title}/{offered[0]}."
        )
    if is_whole and contents.pickled:
        raise UsageError(
            f"{title} has its weights only as {contents.pickled[0]}, a pickle, which can run code. "
            "If you trust it, load it yourself and name the folder that `save_pretrained` writes."
        )
    if is_whole and contents.library and not contents.is_language_model:
        raise UsageError(
            f"{title} is no decoder-only language model. Time it with `inferdyno run`."
        )
    raise UsageError(f"{title} is no language model that an engine here reads. {_ACCEPTED}")


def open_language_model(source: str, announce: Callable[[str], None]) -> LanguageModel:
    """Downloads what an `hf:` source lacks. Raises UsageError."""
    snapshot, named, address = _snapshot(source)
    model_format, files = _choose(snapshot, named, "hf:" if address else "")
    snapshot.fetch([name for name in files if name.endswith((".json", ".txt"))])
    snapshot.fetch(files, announce)
    path = snapshot.folder / files[0]
    shape, weights = read_model(path, model_format)
    if address:
        hub.remember(address, snapshot)
        source = f"hf:{address.repository}@{snapshot.commit}/{files[0]}"
    name = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name, flags=re.IGNORECASE)
    if model_format != GGUF:
        name = path.parent.name.partition("@")[0]
    parts = files_of(path, model_format)
    digests = [cache.file_digest(part) for part in parts]
    return LanguageModel(
        name,
        source if address else str(path),
        path,
        model_format,
        shape,
        weights,
        digests[0] if len(parts) == 1 else cache.key_of(digests),
        sum(part.stat().st_size for part in parts),
        snapshot.commit,
    )
