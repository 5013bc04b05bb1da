"""What each format's files say of a language model."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from google.protobuf.message import DecodeError

from inferdyno.models.language import weights
from inferdyno.models.language.gguf_file import read_gguf
from inferdyno.reading.documents import read_document
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import GENAI, GGUF, OPENVINO_LLM, TRANSFORMERS, Weights
from inferdyno.spec.side_files import side_files

MAIN_FILES = {GENAI: "genai_config.json", OPENVINO_LLM: "openvino_model.xml"}
"""The file that marks a folder of each format, and stands for it."""
CONFIG = "config.json"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError)
_OTHER_CACHES = re.compile(r"kv_lora_rank|^ssm\.|^mamba_|^state_size|^shortconv\.|^wkv\.")
_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers", "block_count"),
    "width": ("hidden_size", "n_embd", "d_model", "embedding_length"),
    "heads": ("num_attention_heads", "n_head", "attention.head_count"),
    "cached_heads": ("num_key_value_heads", "attention.head_count_kv"),
    "head_size": ("head_dim", "head_size", "attention.key_length"),
    "context": ("max_position_embeddings", "n_positions", "context_length"),
    "window": ("sliding_window", "attention.sliding_window"),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts", "expert_count"),
}


@dataclass(frozen=True)
class Shape:
    """Zero stands for what the configuration does not say."""

    layers: int
    width: int
    context: int
    cached_values: int
    """The keys and values that are kept for each token."""
    has_experts: bool
    window: int
    """Past this many tokens some layers keep less, as do those that slide or hold a state."""
    rope_base: float | None

    def cached_at(self, tokens: int) -> int | None:
        """`cached_values`, where that holds for so many tokens."""
        return None if 0 < self.window < tokens else self.cached_values or None


def shape_of(config: Mapping[str, Any]) -> Shape:
    """From any format's names for the sizes."""
    inner = config.get("text_config")
    config = {**config, **inner} if isinstance(inner, dict) else config

    def size(name: str) -> int:
        values = (config.get(key) for key in _NAMES[name])
        return next((value for value in values if isinstance(value, int)), 0)

    head_size = size("head_size") or size("width") // max(1, size("heads"))
    cached = 2 * size("layers") * (size("cached_heads") or size("heads")) * head_size
    window = size("window") if config.get("use_sliding_window") is not False else 0
    kinds = {"full_attention", "sliding_attention"}
    if any(map(_OTHER_CACHES.search, config)) or set(config.get("layer_types") or ()) - kinds:
        window = 1
    sizes = (size("layers"), size("width"), size("context"), cached)
    return Shape(*sizes, size("experts") > 1, window, _rope_base(config))


def _rope_base(config: Mapping[str, Any]) -> float | None:
    """None where a converter may rightly fold a scaling into it."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = config.get("rope.freq_base") or config.get("rope_theta") or rope.get("rope_theta")
    scaled = "dynamic" in (rope.get("type"), rope.get("rope_type"))
    return float(f"{base:.6g}") if isinstance(base, int | float) and not scaled else None


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, ParseError, DecodeError, struct.error) as error:
        cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else error
        raise UsageError(
            f"Cannot read {path} as a language model ({cause}). It may be cut short, or only a Git "
            "LFS pointer: download it again."
        ) from error


def _onnx_file(path: Path) -> Path:
    return path.with_name(read_document(path)["model"]["decoder"]["filename"])


def files_of(path: Path, model_format: str) -> Sequence[Path]:
    """All that decide what it computes."""
    with _reading(path):
        if model_format == TRANSFORMERS:
            return [path, *sorted(path.parent.glob("model*.safetensors"))]
        if model_format == GENAI:
            return [path, _onnx_file(path), *side_files(_onnx_file(path))]
        return [path, *side_files(path)]


def _read_gguf(path: Path) -> tuple[Shape, Weights]:
    parts = [read_gguf(file) for file in files_of(path, GGUF)]
    fields, tensors = parts[0][0], [tensor for _, own in parts for tensor in own]
    if len(parts) < fields.get("split.count", 0):
        raise UsageError(f"{path} is one of {fields['split.count']} files. Put the rest beside it.")
    architecture = fields["general.architecture"]
    config = {key.removeprefix(f"{architecture}."): value for key, value in fields.items()}
    if architecture == "clip" or config.get("attention.causal") is False:
        raise UsageError(f"{path} generates no text: it holds an encoder. Name a language model.")
    return shape_of(config), weights.summed(weights.in_gguf(tensors))


def read_model(path: Path, model_format: str) -> tuple[Shape, Weights]:
    """`path` is the GGUF file, or a folder's main one. Raises UsageError."""
    with _reading(path):
        if model_format == GGUF:
            return _read_gguf(path)
        if model_format == GENAI:
            model = read_document(path)["model"]
            stored = weights.in_onnx(_onnx_file(path))
            return shape_of(model | model["decoder"]), weights.summed(stored)
        stored = (
            weights.in_openvino(path)
            if model_format == OPENVINO_LLM
            else weights.in_safetensors(files_of(path, model_format)[1:])
        )
        return shape_of(read_document(path.with_name(CONFIG))), weights.summed(stored)
