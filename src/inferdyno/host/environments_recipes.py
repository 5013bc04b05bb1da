"""What `inferdyno env add` installs under each name."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from inferdyno.host.environments import canonical
from inferdyno.spec.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    """One environment's contents."""

    name: str
    package: str
    """The package that a named version refers to."""
    version: str
    module: str
    """Imported once, to prove that the install works."""
    beside: tuple[str, ...] = ()
    """Their pins hold for `version` only, and are dropped when another is named."""
    extras: str = ""
    wheels_only: bool = True
    is_engine: bool = True
    """False for one that only converts or exports, and so needs no `IMAGE_PACKAGES`."""

    @property
    def requirements(self) -> tuple[str, ...]:
        """What uv is asked for."""
        extras = f"[{self.extras}]" if self.extras else ""
        return (f"{self.package}{extras}=={self.version}", "numpy", *self.beside)


IMAGE_PACKAGES = ("opencv-python-headless", "pillow")
"""What a pipeline's stages need beside the engine."""

# One version everywhere, because a .pt2 file that one environment writes is read by another.
_TORCH = "torch==2.13.0"
_ONNX = "onnx==1.24.0"
_VISION = (_TORCH, "safetensors==0.8.0")

RECIPES = (
    Recipe("onnxruntime", "onnxruntime", "1.32.0", "onnxruntime", (_ONNX,)),
    Recipe("onnxruntime-gpu", "onnxruntime-gpu", "1.32.0", "onnxruntime", (_ONNX,), "cuda,cudnn"),
    Recipe("onnxruntime-directml", "onnxruntime-directml", "1.24.4", "onnxruntime", (_ONNX,)),
    Recipe("onnxruntime-migraphx", "onnxruntime-migraphx", "1.27.1", "onnxruntime", (_ONNX,)),
    Recipe("onnxruntime-openvino", "onnxruntime-openvino", "1.24.1", "onnxruntime", (_ONNX,)),
    Recipe("openvino", "openvino", "2026.5.1", "openvino"),
    Recipe("litert", "ai-edge-litert", "2.4.1", "ai_edge_litert.interpreter"),
    Recipe("torch", "torch", "2.13.0", "torch", (_ONNX, "onnxscript==0.7.2")),
    Recipe("coreml", "coremltools", "9.0", "coremltools", (_TORCH, _ONNX)),
    # TensorRT's packages are stubs that fetch NVIDIA's wheels while they are built.
    Recipe("tensorrt", "tensorrt", "11.4.0.106", "tensorrt", ("cuda-python",), wheels_only=False),
    Recipe("tvm", "apache-tvm", "0.27.0.post1", "tvm", ("apache-tvm-ffi==0.1.16", _ONNX)),
    Recipe(
        "litert-torch",
        "litert-torch",
        "0.10.0",
        "litert_torch",
        (_TORCH, _ONNX, "ai-edge-quantizer==0.10.0", "torchao==0.18.0"),
        is_engine=False,
    ),
    Recipe("onnx2tf", "onnx2tf", "2.6.9", "onnx2tf", is_engine=False),
    # These two are imported by the export route alone, which copes with unmatched native code.
    Recipe("timm", "timm", "1.0.32", "torch", (*_VISION, "torchvision==0.28.0"), is_engine=False),
    Recipe("torchvision", "torchvision", "0.28.0", "torch", _VISION, is_engine=False),
)

_REQUEST = re.compile(r"([\w.-]+)(?:==(\d[\w.+!]*))?", re.ASCII)


def recipe_for(request: str) -> Recipe:
    """The recipe for `NAME` or `NAME==VERSION`. The latter is named `NAME-VERSION`."""
    match = _REQUEST.fullmatch(request.strip())
    wanted = canonical(match[1]) if match else None
    recipe = next((r for r in RECIPES if wanted in (r.name, r.package)), None)
    if match is None or recipe is None:
        raise UsageError(
            f"There is no environment called '{request}'. Give NAME or NAME==VERSION, where NAME "
            f"is one of: {', '.join(r.name for r in RECIPES)}."
        )
    version = match[2]
    if version is None:
        return recipe
    beside = recipe.beside
    if version != recipe.version:
        beside = tuple(requirement.partition("==")[0] for requirement in beside)
    return replace(recipe, name=f"{recipe.name}-{version}", version=version, beside=beside)
