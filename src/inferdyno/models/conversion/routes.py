"""The conversion routes, and the chains of them that lead from a model to an engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import MIXED, STATIC, family_of
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact


class Form(NamedTuple):
    """A file format at a precision."""

    format: str
    precision: str


@dataclass(frozen=True)
class Route:
    """One module of `inferdyno.convert`, taking one form to another."""

    name: str
    module: str
    reads: Form
    writes: Form
    needs: tuple[str, ...]
    """Packages. The first is named on results; all their versions go into the cache key."""
    environment: str
    """The managed environment that has them."""
    runs_model: bool = False
    fallback: bool = False
    keeps_free: bool = False
    """It can leave free the dimensions that are free in what it reads."""
    recipes: tuple[str, ...] = (STATIC,)
    symmetric: bool = False
    """Its int8 is for the targets that `needs_symmetric` picks, and for no others."""

    @property
    def calibrates(self) -> bool:
        """Whether the samples that it is given shape its result."""
        return self.writes.precision == "int8"


Chain = tuple[Route, ...]

_ONNX, _PT2, _TFLITE = Form("onnx", "fp32"), Form("pt2", "fp32"), Form("tflite", "fp32")

# fmt: off
ROUTES = (
    *(
        Route("onnx-to-torch", "onnx_to_torch", Form("onnx", precision), Form("pt2", precision),
              ("torch", "onnx"), "torch")
        for precision in ("fp32", "bf16", "fp16")
    ),
    *(
        Route("torch-to-coreml", "torch_to_coreml", _PT2, Form("mlpackage", precision),
              ("coremltools", "torch"), "coreml")
        for precision in ("fp32", "fp16")
    ),
    Route("torch-to-litert", "torch_to_litert", _PT2, _TFLITE,
          ("litert-torch", "torch"), "litert-torch"),
    Route("torch-to-executorch", "torch_to_executorch", _PT2, Form("pte", "fp32"),
          ("executorch", "torch"), "executorch"),
    Route("torch-to-onnx", "torch_to_onnx", _PT2, _ONNX,
          ("torch", "onnx", "onnxscript"), "torch", keeps_free=True),
    Route("torch-to-onnx", "torch_to_onnx", Form("torchscript", "fp32"), _ONNX,
          ("torch", "onnx"), "torch", runs_model=True),
    Route("onnx2tf", "onnx_to_litert", _ONNX, _TFLITE,
          ("onnx2tf", "onnxruntime", "ai-edge-litert"), "onnx2tf", runs_model=True, fallback=True),
    Route("onnx-to-fp16", "onnx_to_fp16", _ONNX, Form("onnx", "fp16"),
          ("onnxruntime", "onnx"), "onnxruntime", keeps_free=True),
    Route("onnx-to-int8", "onnx_to_int8", _ONNX, Form("onnx", "int8"),
          ("onnxruntime", "onnx"), "onnxruntime", runs_model=True, keeps_free=True,
          recipes=(STATIC, MIXED, "dynamic")),
    Route("onnx-to-int8", "onnx_to_int8", _ONNX, Form("onnx", "int8"),
          ("onnxruntime", "onnx", "onnx-ir"), "nncf", runs_model=True, keeps_free=True,
          recipes=("blocks",)),
    Route("onnx-to-symmetric-int8", "onnx_to_symmetric_int8", _ONNX, Form("onnx", "int8"),
          ("onnxruntime", "onnx"), "onnxruntime", runs_model=True, keeps_free=True,
          recipes=(STATIC, MIXED), symmetric=True),
    Route("nncf", "nncf_to_int8", _ONNX, Form("onnx", "int8"),
          ("nncf", "onnxruntime", "onnx"), "nncf", runs_model=True, keeps_free=True,
          recipes=("nncf", "smoothed", "weights")),
    Route("litert-to-int8", "litert_to_int8", _TFLITE, Form("tflite", "int8"),
          ("ai-edge-quantizer",), "litert-torch", runs_model=True),
    Route("torch-to-int8", "torch_to_int8", _PT2, Form("torchscript", "int8"),
          ("torch",), "torch", runs_model=True),
)
# fmt: on


def needs_symmetric(target: Target) -> bool:
    """On a GPU, TensorRT takes no uint8, no zero point but 0, and no int32 bias."""
    return target.precision == "int8" and "tensorrt" in (target.engine, target.device.split(":")[0])


def plan_route(
    source: Artifact,
    *,
    formats: Sequence[str],
    precision: str,
    casts: Sequence[str],
    free: bool = False,
    recipe: str | None = None,
    symmetric: bool = False,
) -> tuple[str, ...]:
    """The routes that `Converter.provide` would try first; empty if the source will do.

    Runs nothing. Raises UnsupportedError if there is no route.
    """
    best = chains(source, formats, precision, casts, free, recipe, symmetric)[0]
    return tuple(route.name for route in best)


def chains(
    source: Artifact,
    formats: Sequence[str],
    precision: str,
    casts: Sequence[str],
    free: bool = False,
    recipe: str | None = None,
    symmetric: bool = False,
) -> list[Chain]:
    """The best chain to a form that the engine can use, then its fallback if it has one.

    `free` asks for one that keeps free dimensions.
    """
    start = Form(source.format, source.precision)
    usable = {Form(format, precision) for format in formats}
    if precision in casts:
        usable |= {Form(format, "fp32") for format in formats}
    if recipe and start.precision != "fp32":
        raise UnsupportedError(f"The model is {start.precision}. Give --recipe the fp32 model.")
    if start in usable:
        return [()]
    found = [chain for chain in _walk(start, {start}) if chain[-1].writes in usable]
    if not found:
        raise UnsupportedError(_why_not(start, formats, precision))
    found = [chain for chain in found if family_of(recipe) in chain[-1].recipes]
    if not found:
        raise UnsupportedError(
            f"The recipe {recipe} gives an ONNX file, which this engine does not read. "
            "Use --recipe static."
        )
    found = [chain for chain in found if chain[-1].symmetric == symmetric]
    if not found:
        raise UnsupportedError(
            f"TensorRT takes only symmetric int8, which the recipe {recipe} does not give. "
            "Use --recipe static or mixed."
        )
    found = [chain for chain in found if not free or all(route.keeps_free for route in chain)]
    if not found:
        raise UnsupportedError(
            "The inputs differ in shape, and converting the model for this engine would fix one. "
            "Give it a file of its own with free dimensions, as in NAME=FILE,FILE."
        )
    found.sort(key=lambda c: (_falls_back(c), len(c), formats.index(c[-1].writes.format)))
    best = found[0]
    return [best, *[c for c in found[1:] if _falls_back(c) and c[-1].writes == best[-1].writes][:1]]


def _walk(form: Form, seen: set[Form]) -> Iterator[Chain]:
    for route in ROUTES:
        if route.reads == form and route.writes not in seen:
            yield (route,)
            for rest in _walk(route.writes, seen | {route.writes}):
                yield (route, *rest)


def _falls_back(chain: Chain) -> bool:
    return any(route.fallback for route in chain)


def _why_not(start: Form, formats: Sequence[str], precision: str) -> str:
    reachable = {start, *(chain[-1].writes for chain in _walk(start, {start}))}
    offered = sorted({form.precision for form in reachable if form.format in formats})
    if not offered:
        return (
            f"No route converts {start.precision} {start.format} to what this engine reads "
            f"({', '.join(formats)})."
        )
    if start.precision != "fp32":
        return (
            f"The model is {start.precision}, and no route makes {precision} of that. "
            f"Ask for --precision {start.precision}, or give the fp32 model."
        )
    return f"This engine has no {precision} mode on this device, and no route makes it such a file."
