"""The convolution libraries that can be measured, each as an engine with some settings."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Mapping

SELECTOR = "selector"
"""Stands among the libraries for whichever of them a selector picks."""
DIRECT = "torchconv"
"""The engine that calls one of PyTorch's convolution routines by name."""
_NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]{0,39}")


@dataclass(frozen=True)
class Library:
    """One contestant."""

    name: str
    device: str
    engine: str
    package: str
    """The engine whose installation supplies it."""
    format: str
    options: dict[str, str] = field(default_factory=dict)

    def settings(self, tf32: bool) -> dict[str, str]:
        """Its engine's options. Every library on a GPU gets the same word on TF32."""
        return {**self.options, "tf32": "true"} if tf32 and self.device == "cuda" else self.options


LIBRARIES = {
    library.name: library
    for library in (
        Library("cublas", "cuda", DIRECT, "torch", "conv", {"route": "im2col"}),
        Library("cudnn", "cuda", DIRECT, "torch", "conv", {"route": "cudnn"}),
        Library("cudnn_opt", "cuda", DIRECT, "torch", "conv", {"route": "cudnn_tuned"}),
        Library("tensorrt", "cuda", "tensorrt", "tensorrt", "onnx"),
        Library("im2col", "cpu", DIRECT, "torch", "conv", {"route": "im2col"}),
        Library("onednn", "cpu", DIRECT, "torch", "conv", {"route": "onednn"}),
        Library("nnpack", "cpu", DIRECT, "torch", "conv", {"route": "nnpack"}),
        Library("onnxruntime", "cpu", "onnxruntime", "onnxruntime", "onnx"),
        Library("openvino", "cpu", "openvino", "openvino", "onnx"),
        Library("litert", "cpu", "litert", "litert", "tflite"),
    )
}
INHERITED_NAMES: Mapping[str, str] = {"cublas": "unroll_cublass", SELECTOR: "mbnet_method"}
"""As the folders of nvprof logs and the per-library CSV files spell them."""
_ALIASES = {
    **{inherited: name for name, inherited in INHERITED_NAMES.items()},
    "cublass": "cublas",
    "trt": "tensorrt",
    "mbnet": SELECTOR,
}


def library_name(text: str) -> str:
    """Our spelling. A name that we do not know is kept, if it is plain enough for source code."""
    name = text.strip().lower().replace(" ", "_")
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{text[:50]!r} cannot name a library: use up to 40 letters, digits and _ . + -"
        )
    return _ALIASES.get(name, name)
