"""Counts a language model's weights as its files store them, without loading any."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import onnx

from inferdyno.models.language.gguf_file import Tensor
from inferdyno.spec.generation import Weights

BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "int8": 8, "int4": 4}
_FLOATS = {
    "f32": "fp32", "float": "fp32", "f16": "fp16", "float16": "fp16", "bf16": "bf16",
    "bfloat16": "bf16",
}  # fmt: skip
_MATRIX = 1000
_LONGEST_HEADER = 100 << 20
_TABLES = re.compile(r"cos_|sin_|\.attn\.bias$|\.attention\.bias$|masked_bias|inv_freq")
"""Constants that are stored beside the weights, and are none."""
_SCALES = re.compile(r"scale|zero_?point|_zp$|qzeros")


class Stored(NamedTuple):
    """One tensor. A scale has bytes and no values."""

    name: str
    precision: str
    values: int
    size_bytes: int
    looked_up: bool = False


def _precision(kind: str) -> str:
    """`u4`, `INT8` and `Q5_K` by their bits."""
    kind = kind.lower()
    bits = re.search(r"\d+", kind)
    family = "fp" if re.match(r"(mx|nv)?f", kind) else "int"
    return _FLOATS.get(kind) or (f"{family}{bits[0]}" if bits else kind)


def summed(tensors: Iterable[Stored]) -> Weights:
    """Raises ValueError if there are none."""
    kept = [tensor for tensor in tensors if not _TABLES.search(tensor.name)]
    by_size = sorted((t for t in kept if t.values >= _MATRIX), key=lambda tensor: tensor.values)
    if not by_size:
        raise ValueError("it holds no weights")
    counts: Counter[str] = Counter()
    # A small model's vocabulary may outweigh its layers, and is often kept more precisely.
    for tensor in by_size[:-2] or by_size:
        counts[tensor.precision] += tensor.values
    return Weights(
        counts.most_common(1)[0][0],
        sum(tensor.values for tensor in kept),
        sum(tensor.size_bytes for tensor in kept),
        sum(tensor.size_bytes for tensor in kept if not tensor.looked_up),
    )


def cast(weights: Weights, precision: str) -> Weights:
    """At another precision, without any scales."""
    size_bytes = weights.count * BITS[precision] // 8
    read_bytes = weights.read_bytes * size_bytes // weights.size_bytes
    return replace(weights, precision=precision, size_bytes=size_bytes, read_bytes=read_bytes)


def in_safetensors(files: Sequence[Path]) -> Iterator[Stored]:
    """The header is a length and then JSON."""
    entries: dict[str, Any] = {}
    for path in files:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            own = json.loads(file.read(min(length, _LONGEST_HEADER)))
        own.pop("__metadata__", None)
        if any(8 + length + e["data_offsets"][1] > path.stat().st_size for e in own.values()):
            raise ValueError(f"{path.name} is cut short")
        entries |= own
    untied = any(re.search(r"lm_head|embed_out", name) for name in entries)
    for name, entry in entries.items():
        is_table = re.search(r"embed_tokens|embed_in|wte|word_embeddings", name) and untied
        start, end = entry["data_offsets"]
        count, looked_up = math.prod(entry["shape"]), bool(is_table or "wpe" in name)
        yield Stored(name, _precision(entry["dtype"]), count, end - start, looked_up)


def in_gguf(tensors: Sequence[Tensor]) -> Iterator[Stored]:
    """With no output matrix, the embeddings serve as that too."""
    untied = any(tensor.name == "output.weight" for tensor in tensors)
    for tensor in tensors:
        looked_up = tensor.name.startswith(("position_embd", "per_layer_token_embd")) or (
            untied and tensor.name == "token_embd.weight"
        )
        yield Stored(tensor.name, _precision(tensor.kind), *tensor[2:], looked_up)


def in_onnx(path: Path) -> Iterator[Stored]:
    """Weights of few bits are packed in bytes, and only their operator says how many."""
    graph = onnx.load(path, load_external_data=False).graph
    users: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            users.setdefault(name, []).append(node)
    for tensor in graph.initializer:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type)
        precision, count = _precision(kind), math.prod(tensor.dims)
        size_bytes = count * int(re.sub(r"\D", "", precision) or 8) // 8
        nodes = users.get(tensor.name, ())
        packed = [a.i for node in nodes for a in node.attribute if a.name.endswith("bits")]
        if packed and kind == "UINT8":
            precision, count = f"int{packed[0]}", count * 8 // packed[0]
        looked_up = all(node.op_type.startswith("Gather") for node in nodes)
        count = 0 if _SCALES.search(tensor.name) else count
        yield Stored(tensor.name, precision, count, size_bytes, looked_up)


def in_openvino(path: Path) -> Iterator[Stored]:
    """Constants that are equal share their place in the `.bin` file."""
    root = ElementTree.parse(path).getroot()
    kinds = {layer.get("id"): layer.get("type") for layer in root.iterfind("layers/layer")}
    users: dict[str | None, list[str | None]] = {}
    for edge in root.iterfind("edges/edge"):
        users.setdefault(edge.get("from-layer"), []).append(edge.get("to-layer"))

    def is_looked_up(layer: str | None, steps: int = 6) -> bool:
        """Whether it reaches only Gathers, through the steps that decompress it."""
        if kinds[layer] not in ("Const", "Convert", "Subtract", "Multiply", "Reshape") or not steps:
            return kinds[layer] == "Gather"
        return all(is_looked_up(user, steps - 1) for user in users.get(layer, ()))

    found: dict[tuple[str, str], Stored] = {}
    end = 0
    for layer in root.iterfind("layers/layer[@type='Const']"):
        data, name = layer.findall("data")[0].attrib, layer.get("name", "")
        count = math.prod(int(size) for size in data["shape"].split(",") if size.strip())
        count = 0 if _SCALES.search(name) or data["element_type"] in ("i64", "boolean") else count
        place, end = (
            (data["offset"], data["size"]),
            max(end, int(data["offset"]) + int(data["size"])),
        )
        looked_up = is_looked_up(layer.get("id")) and (place not in found or found[place].looked_up)
        precision = _precision(data["element_type"])
        found[place] = Stored(name, precision, count, int(data["size"]), looked_up)
    if path.with_suffix(".bin").stat().st_size < end:
        raise ValueError(f"{path.with_suffix('.bin').name} is cut short")
    return iter(found.values())
