"""The built-in engines, and all that is known of them outside their own packages."""

from __future__ import annotations

from typing import Any, NamedTuple

from inferdyno.spec import generation as formats


class Recipe(NamedTuple):
    """What `inferdyno env add` installs under one name."""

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
    """False for one that only converts or exports, and so needs no packages for images."""
    build_settings: tuple[str, ...] = ()
    """For the build backend of a package that is compiled here."""

    @property
    def requirements(self) -> tuple[str, ...]:
        """What uv is asked for."""
        extras = f"[{self.extras}]" if self.extras else ""
        return (f"{self.package}{extras}=={self.version}", "numpy", *self.beside)


class BuiltIn(NamedTuple):
    recipe: Recipe
    """The engine has the name of its environment."""
    adapter: str
    """The class in `engines/NAME/adapter.py`."""
    in_csv: str
    colour: str
    """From Okabe and Ito's or Paul Tol's palettes; visible on white and on near-black."""
    in_workbook: str | None = None
    nicknames: tuple[str, ...] = ()
    """What a user may type for it, to be told its name."""


# One version everywhere, because a .pt2 file that one environment writes is read by another.
_TORCH = "torch==2.13.0"
_ONNX = "onnx==1.24.0"
_VISION = (_TORCH, "safetensors==0.8.0")

# fmt: off
_ROWS = (
    BuiltIn(Recipe("onnxruntime", "onnxruntime", "1.32.0", "onnxruntime", (_ONNX,)),
            "OnnxRuntime", "ONNX", "#0072b2", in_workbook="onnx", nicknames=("ort",)),
    BuiltIn(Recipe("openvino", "openvino", "2026.5.1", "openvino"),
            "OpenVino", "OpenVINO", "#e69f00", nicknames=("ov",)),
    BuiltIn(Recipe("litert", "ai-edge-litert", "2.4.1", "ai_edge_litert.interpreter"),
            "LiteRt", "LiteRT", "#009e73", in_workbook="tflite"),
    BuiltIn(Recipe("torch", "torch", "2.13.0", "torch", (_ONNX, "onnxscript==0.7.2")),
            "Torch", "PyTorch", "#d55e00"),
    BuiltIn(Recipe("coreml", "coremltools", "9.0", "coremltools", (_TORCH, _ONNX)),
            "CoreMl", "CoreML", "#56b4e9"),
    # TensorRT's packages are stubs that fetch NVIDIA's wheels while they are built.
    BuiltIn(Recipe("tensorrt", "tensorrt", "11.4.0.106", "tensorrt", ("cuda-python",),
                   wheels_only=False),
            "TensorRt", "TensorRT", "#cc79a7", nicknames=("trt",)),
    BuiltIn(Recipe("tvm", "apache-tvm", "0.27.0.post1", "tvm", ("apache-tvm-ffi==0.1.16", _ONNX)),
            "Tvm", "TVM", "#999933"),
    BuiltIn(Recipe("executorch", "executorch", "1.4.1", "executorch.runtime", (_TORCH, _ONNX)),
            "ExecuTorch", "ExecuTorch", "#ee3377"),
)

PUBLISHERS = Recipe(
    "transformers", "transformers", "5.27.1", "transformers, soundfile",
    (*_VISION, "torchvision==0.28.0", "timm==1.0.32", "sentence-transformers==6.3.0", _ONNX,
     "onnxscript==0.7.2", "onnxruntime==1.32.0", "pillow", "sentencepiece", "soxr",
     "soundfile==0.13.1"),
    is_engine=False,
)
"""The libraries of published models, with their exporter and an engine to check its work."""

GENAI = Recipe(
    "onnxruntime-genai", "onnxruntime-genai", "0.18.0", "onnxruntime_genai",
    (*_VISION, "transformers==5.27.1", _ONNX, "onnx-ir==1.2.0", "onnxruntime==1.32.0"),
    is_engine=False,
)
OPTIMUM = Recipe(
    "optimum-intel", "optimum-intel", "2.4.0", "openvino",
    (_TORCH, "torchvision==0.28.0", "transformers==5.15.1", "nncf==3.4.0", "openvino==2026.4.1"),
    is_engine=False,
)
# It is compiled for this CPU. Only its source has llama.cpp's converter, so that is installed too.
LLAMACPP = Recipe(
    "llamacpp", "llama-cpp-python", "0.3.38", "llama_cpp", wheels_only=False, is_engine=False,
    build_settings=(
        "cmake.define.LLAVA_BUILD=OFF",
        "wheel.packages=llama_cpp;vendor/llama.cpp",
        "wheel.exclude=" + ";".join(f"llama.cpp/{unused}" for unused in (
            "benches", "common", "docs", "examples", "ggml", "src", "tests", "tools", "ui", "vendor"
        )),
    ),
)

# The provider links TensorRT 10, whose packages are stubs too.
_WITH_TENSORRT = Recipe(
    "onnxruntime-tensorrt", "onnxruntime-gpu", "1.32.0", "onnxruntime",
    (_ONNX, "tensorrt-cu13-libs>=10.16,<11"), "cuda,cudnn", wheels_only=False,
)

RECIPES = (
    *(engine.recipe for engine in _ROWS),
    Recipe("onnxruntime-gpu", "onnxruntime-gpu", "1.32.0", "onnxruntime", (_ONNX,), "cuda,cudnn"),
    _WITH_TENSORRT,
    Recipe("onnxruntime-directml", "onnxruntime-directml", "1.24.4", "onnxruntime", (_ONNX,)),
    Recipe("onnxruntime-migraphx", "onnxruntime-migraphx", "1.27.1", "onnxruntime", (_ONNX,)),
    Recipe("onnxruntime-openvino", "onnxruntime-openvino", "1.24.1", "onnxruntime",
           (_ONNX, "openvino==2025.4.1; sys_platform == 'win32'")),
    Recipe("litert-torch", "litert-torch", "0.10.0", "litert_torch",
           (_TORCH, _ONNX, "ai-edge-quantizer==0.10.0", "torchao==0.18.0"), is_engine=False),
    Recipe("nncf", "nncf", "3.4.0", "nncf",
           (_ONNX, "onnxruntime==1.32.0", "onnx-ir==1.2.0", "opencv-python-headless"),
           is_engine=False),
    Recipe("onnx2tf", "onnx2tf", "2.6.9", "onnx2tf", is_engine=False),
    # These two are imported by the export route alone, which copes with unmatched native code.
    Recipe("timm", "timm", "1.0.32", "torch", (*_VISION, "torchvision==0.28.0"), is_engine=False),
    Recipe("torchvision", "torchvision", "0.28.0", "torch", _VISION, is_engine=False),
    PUBLISHERS, GENAI, OPTIMUM, LLAMACPP,
)
# fmt: on

FOR_CUDA_12: dict[str, dict[str, Any]] = {
    "tensorrt": {"package": "tensorrt-cu12", "beside": ("cuda-python<13",)},
    "onnxruntime-gpu": {"version": "1.26.0"},
    _WITH_TENSORRT.name: {"version": "1.26.0", "beside": (_ONNX, "tensorrt-cu12-libs>=10.16,<11")},
}
"""The recipes that need an NVIDIA GPU, and what changes in each for a driver older than 580."""
TORCH_FOR_GPUS = ("torch", PUBLISHERS.name)
"""The recipes whose PyTorch is timed, and so must be the build for this machine's GPU."""


class Generator(NamedTuple):
    """An engine that generates tokens, through `engines/NAME/generator.py`."""

    format: str
    needs: tuple[str, ...]
    """The packages that it runs on."""
    recipe: str


GENERATORS = {
    "torch": Generator(formats.TRANSFORMERS, ("transformers", "torch"), PUBLISHERS.name),
    "onnxruntime": Generator(formats.GENAI, (GENAI.package,), GENAI.name),
    "openvino": Generator(formats.OPENVINO_LLM, ("openvino",), OPTIMUM.name),
    "llamacpp": Generator(formats.GGUF, (LLAMACPP.package,), LLAMACPP.name),
}
ENGINES = {engine.recipe.name: engine for engine in _ROWS}
NAMES = tuple(ENGINES)
OWN_FORMATS = {"onnxruntime": "onnx", "openvino": "ir", "litert": "tflite", "torch": "pt2"}
"""The format that each engine is given of a published model, where one can be had."""
ENGINE_SPELLINGS = {name: engine.in_csv for name, engine in ENGINES.items()}
WORKBOOK_SPELLINGS = {name: engine.in_workbook or name for name, engine in ENGINES.items()}

TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TOPHUB_LOCATION": "NONE",
}
"""The switches that stop vendors' packages from calling home. They must be set before import."""
