"""What a publisher's files hold, judged by their names and by the configuration alone."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias

from inferdyno.models.hub import Snapshot
from inferdyno.models.sources import MODEL_SUFFIXES
from inferdyno.reading.documents import read_document
from inferdyno.spec.errors import UsageError

Library: TypeAlias = Literal["transformers", "sentence-transformers", "timm"]

WHOLE, ENCODER, DECODER = "model", "encoder", "decoder"
_CONFIG, _MODULES = "config.json", "modules.json"
_SETTINGS = re.compile(
    r"(.*config.*|modules|tokenizer|.*vocab.*|special_tokens_map|added_tokens|normalizer)\.json"
    r"|(vocab|merges)\.txt|bpe\.codes|.*\.(model|spm)"
)
_SAFE_WEIGHTS = re.compile(r"model((\.safetensors)?-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_PICKLED_WEIGHTS = re.compile(r"pytorch_model.*\.(bin|pth)")
_LANGUAGE_MODEL = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)")
_USUAL_FILES: dict[str, dict[str, tuple[str, ...]]] = {
    WHOLE: {
        "onnx": ("onnx/model.onnx", "model.onnx"),
        "ir": ("openvino/openvino_model.xml", "openvino_model.xml"),
        "tflite": ("tflite/model.tflite", "model.tflite"),
    },
    ENCODER: {"onnx": ("onnx/encoder_model.onnx", "encoder_model.onnx")},
    DECODER: {
        "onnx": (
            "onnx/decoder_with_past_model.onnx",
            "decoder_with_past_model.onnx",
            "onnx/decoder_model_merged.onnx",
            "decoder_model_merged.onnx",
        )
    },
}
_SUFFIXES = {"onnx": ".onnx", "ir": ".xml", "tflite": ".tflite"}


@dataclass(frozen=True)
class Contents:
    """A snapshot whose configuration is here."""

    snapshot: Snapshot
    config: dict[str, Any]
    library: Library | None
    folders: tuple[str, ...]
    """Those that the library reads: the top one, and those of a sentence-transformer's modules."""

    def _matching(self, pattern: re.Pattern[str]) -> list[str]:
        paths = map(PurePosixPath, self.snapshot.files)
        inside = (path for path in paths if str(path.parent) in self.folders)
        return sorted(str(path) for path in inside if pattern.fullmatch(path.name))

    @property
    def settings(self) -> list[str]:
        """The configuration, and the files of the tokenizer and the processor. Never code."""
        return self._matching(_SETTINGS)

    @property
    def weights(self) -> list[str]:
        """Those that can be read without running code."""
        return self._matching(_SAFE_WEIGHTS)

    @property
    def pickled(self) -> list[str]:
        """Weights that are offered in no other way."""
        safe = {PurePosixPath(name).parent for name in self.weights}
        return [n for n in self._matching(_PICKLED_WEIGHTS) if PurePosixPath(n).parent not in safe]

    @property
    def model_files(self) -> list[str]:
        """Any that an engine could read."""
        return sorted(name for name in self.snapshot.files if name.lower().endswith(MODEL_SUFFIXES))

    @property
    def takes_only_text(self) -> bool:
        """Whether it has a tokenizer, and nothing for images or sound."""
        names = {PurePosixPath(name).name for name in self.settings}
        return not names & {"preprocessor_config.json", "processor_config.json"} and any(
            name.startswith(("tokenizer", "vocab")) for name in names
        )

    @property
    def is_language_model(self) -> bool:
        """One that writes text a token at a time, with no encoder to time apart."""
        if self.library == "sentence-transformers" or self.config.get("is_encoder_decoder"):
            return False
        classes = self.config.get("architectures")
        if isinstance(classes, list) and classes:
            return bool(_LANGUAGE_MODEL.fullmatch(str(classes[0])))
        return any(name.endswith((".gguf", "genai_config.json")) for name in self.snapshot.files)

    def own_files(self) -> dict[str, dict[str, str]]:
        """The publisher's own files for engines, by part and then by format, the best first."""
        found = {part: self._usual(part) for part in _USUAL_FILES}
        if found[ENCODER] and found[DECODER]:
            return {part: found[part] for part in (ENCODER, DECODER)}
        if not found[WHOLE] and not (self.library and self.weights):
            for model_format, suffix in _SUFFIXES.items():
                named = [name for name in self.model_files if name.endswith(suffix)]
                if len(named) == 1:
                    found[WHOLE][model_format] = named[0]
        return {WHOLE: found[WHOLE]} if found[WHOLE] else {}

    def generating_files(self) -> list[str]:
        """Its own encoder, a decoder that starts with no cache, and its step. Or else none."""
        encoder, step = (self._usual(part).get("onnx") for part in (ENCODER, DECODER))
        if encoder and step:
            for name in ("decoder_model_merged.onnx", "decoder_model.onnx"):
                if (first := str(PurePosixPath(step).with_name(name))) in self.snapshot.files:
                    return [encoder, first, step]
        return []

    def _usual(self, part: str) -> dict[str, str]:
        return {
            model_format: present[0]
            for model_format, names in _USUAL_FILES[part].items()
            if (present := [name for name in names if name in self.snapshot.files])
        }


def is_saved_model(folder: Path) -> bool:
    """Whether `save_pretrained` wrote it, or it is a copy of such a repository."""
    if (folder / _MODULES).is_file():
        return True
    try:
        return _library(read_document(folder / _CONFIG)) is not None
    except (OSError, ValueError, UsageError):
        return (folder / _CONFIG).exists() and (folder / "model.safetensors").exists()


def read_contents(snapshot: Snapshot) -> Contents:
    """Downloads a few small files."""
    config = _read(snapshot, _CONFIG, dict)
    modules = [module for module in _read(snapshot, _MODULES, list) if isinstance(module, dict)]
    kind = _read(snapshot, "config_sentence_transformers.json", dict).get("model_type")
    if modules and kind in (None, "SentenceTransformer"):
        folders = [str(PurePosixPath(str(module.get("path") or "."))) for module in modules]
        return Contents(snapshot, config, "sentence-transformers", (*folders, "."))
    return Contents(snapshot, config, _library(config), (".",))


def _library(config: object) -> Library | None:
    if not isinstance(config, dict):
        return None
    if "architecture" in config and "pretrained_cfg" in config:
        return "timm"
    return "transformers" if "model_type" in config else None


def _read(snapshot: Snapshot, name: str, kind: type) -> Any:
    """Empty where there is no such file."""
    if name not in snapshot.files:
        return kind()
    snapshot.fetch([name])
    try:
        document = read_document(snapshot.folder / name)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {snapshot.folder / name}: {error}. Mend it.") from error
    return document if isinstance(document, kind) else kind()
