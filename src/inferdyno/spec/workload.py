"""What is run: a model file, its tensors, and the inputs that every engine is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from inferdyno.spec.accuracy import Samples
from inferdyno.spec.functions import Function
from inferdyno.spec.generation import Generation, Weights
from inferdyno.spec.pipeline import Annotated, Pipeline
from inferdyno.spec.quantizing import Quantized, Task
from inferdyno.spec.requests import RequestSet
from inferdyno.spec.target import Notice

Kind = Literal["model", "operator", "pipeline", "generation"]


@dataclass(frozen=True)
class Port:
    """An input or an output, as one artifact names and stores it.

    An input's shape is always concrete. An output's shape and dtype may be unknown.
    """

    name: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    """A NumPy dtype name, `bfloat16` or `string`."""
    scale: float | None = None
    """Set on a quantized tensor, whose real value is `scale * (stored - zero_point)`."""
    zero_point: int = 0
    axes: tuple[int, ...] | None = None
    """Set where a converter changed the layout: `source_array.transpose(axes)` is this tensor."""


@dataclass(frozen=True)
class Artifact:
    """A file that an engine can load.

    Ports are in the source model's order in every artifact made from it, whatever their names.
    """

    path: str
    format: str
    """`onnx`, `tflite`, `ir`, `pt2`, `torchscript`, `mlpackage`, or a plugin's own."""
    precision: str
    """The precision in which the file asks for most of its arithmetic."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...] = ()
    """Empty where the file does not say; the engine's own order then holds."""
    converter: str | None = None
    """The routes and versions that made it; None for the user's own file."""
    notices: tuple[Notice, ...] = ()
    size_bytes: int | None = None
    """With any side files. This and `weight_bytes` are read only for an evaluation."""
    weight_bytes: int | None = None
    function: Function | None = None
    """Set where the file is the user's own Python code."""
    quantized: Quantized | None = None
    other_recipes: tuple[str, ...] = ()
    """Those that suit its source too, beside `static` and `mixed`."""
    fixed_shapes: bool = False
    """Its converter fixed dimensions that are free in the source."""
    weights: Weights | None = None
    """A language model's."""


@dataclass(frozen=True)
class Feed:
    """Another shape of a workload's inputs."""

    inputs: tuple[Port, ...]
    input_files: tuple[str, ...]


@dataclass(frozen=True)
class Workload:
    """A source model and one set of inputs."""

    model: str
    """The name shown on results."""
    sha256: str
    """Covers the model file and any weights stored beside it."""
    size_bytes: int
    source: Artifact
    input_files: tuple[str, ...]
    """One `.npy` file for each of the source's inputs, absolute or relative to the run folder.

    A file may hold more values than its port's shape needs; the first ones are then used, so a
    sweep's many shapes can share a few files. With a pipeline, its `ImageFeed` comes last.
    """
    made_up_inputs: bool = True
    selects: bool = False
    """The outputs come from a selection (top-k, NMS, arg-max) that near ties can reorder."""
    flops: int | None = None
    bytes_moved: int | None = None
    """For an operator: its inputs, weights and outputs at fp32, each counted once."""
    operator: str | None = None
    config: dict[str, Any] | None = None
    notices: tuple[Notice, ...] = ()
    samples: Samples | None = None
    """Labelled images to score it on."""
    pipeline: Pipeline | None = None
    """The stages that are timed with it."""
    rotation: tuple[Feed, ...] = ()
    """The shapes that the loaded model is given, in order, between calls on its own."""
    batch_name: str | None = None
    """The free dimension that was taken for a batch of 1."""
    batch: int = 1
    """The samples in a call, where a search chose their number."""
    revision: str | None = None
    """The commit of the model's repository on the Hugging Face Hub."""
    commit: str | None = None
    """Under `--git`, the one that the source was taken from."""
    requests: RequestSet | None = None
    """Those that are timed. The inputs above are then one of them, of middling length."""
    task: Task | None = None
    annotated: Annotated | None = None
    has_free_dims: bool = False
    generation: Generation | None = None

    @property
    def shapes_vary(self) -> bool:
        """Whether one loaded model must take inputs of several shapes."""
        return bool(self.rotation or (self.requests and self.requests.varies))

    @property
    def kind(self) -> Kind:
        """Which decides what one call is."""
        if self.generation:
            return "generation"
        return "pipeline" if self.pipeline else "operator" if self.operator else "model"
