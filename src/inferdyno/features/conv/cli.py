"""`inferdyno conv`: sweep, import, train and pick."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter
from rich.console import RenderableType

import inferdyno
from inferdyno.cli.calling import measure_and_show, near
from inferdyno.cli.flags import TARGET, InputFlags, Json, RunFlags, TargetFlags, options_of
from inferdyno.cli.output import say, show, show_json
from inferdyno.spec.convolutions import SIZES
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import Run

_SHAPES = Group("Shapes (one or more values each; every combination is taken)", sort_key=-2)
_SWEEP = Group("Sweep", sort_key=-1)
_Sizes = Annotated[list[str], Parameter(group=_SHAPES)]


def _words(values: list[str] | None) -> list[str]:
    return [word for value in values or () for word in re.split(r"[,\s]+", value) if word]


@Parameter(name="*")
@dataclass(frozen=True)
class ShapeFlags:
    C: Annotated[_Sizes, Parameter(name=("--C", "--c"))] = field(default_factory=list)
    """Input channels."""
    HW: Annotated[_Sizes, Parameter(name=("--HW", "--hw"))] = field(default_factory=list)
    """The input's height and width."""
    K: Annotated[_Sizes, Parameter(name=("--K", "--k"))] = field(default_factory=list)
    """Output channels."""
    RS: Annotated[_Sizes, Parameter(name=("--RS", "--rs"))] = field(default_factory=list)
    """The filter's height and width."""
    batch: _Sizes = field(default_factory=list)
    """Default: 1. It also applies to networks, tables and models."""
    stride: _Sizes = field(default_factory=list)
    """Default: 1."""
    padding: _Sizes = field(default_factory=list)
    """Default: 0."""
    groups: _Sizes = field(default_factory=list)
    """Default: 1."""
    zip: Annotated[bool, Parameter(group=_SHAPES)] = False
    """Take the lists side by side instead."""
    shape: _Sizes = field(default_factory=list)
    """NAME=1x3x224x224, for a model's input with free dimensions."""
    dim: _Sizes = field(default_factory=list)
    """NAME=4, for a model's free dimension."""

    def options(self) -> dict[str, Any]:
        words = {name: _words(getattr(self, name)) for name in SIZES}
        for name, given in words.items():
            if odd := [word for word in given if not re.fullmatch(r"[0-9]{1,9}", word)]:
                raise UsageError(
                    f"--{name} cannot take '{odd[0]}'. Give whole numbers, and put files and "
                    "names before the flags."
                )
        inputs = InputFlags(shape=self.shape, dim=self.dim).options()
        sizes = {name: list(map(int, given)) for name, given in words.items()}
        return {**sizes, "zip": self.zip, "shape": inputs["shape"], "dim": inputs["dim"]}


@Parameter(name="*")
@dataclass(frozen=True)
class SweepTargets(TargetFlags):
    """The flags of `run`, described by what they can be here."""

    engine: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """Every library that this engine supplies, as torch does im2col, onednn and nnpack."""
    device: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """cpu, cuda, cuda:1... Default: both kinds."""
    precision: Annotated[list[str], Parameter(show=False)] = field(default_factory=list)


def _view(run: Run) -> Iterable[RenderableType]:
    from inferdyno.features.conv.render.terminal import show_convolutions  # It needs NumPy.

    return show_convolutions(run)


def sweep(
    *sources: str,
    library: Annotated[list[str] | None, Parameter(group=_SWEEP)] = None,
    metrics: Annotated[list[str] | None, Parameter(group=_SWEEP)] = None,
    selector: Annotated[str | None, Parameter(group=_SWEEP)] = None,
    tf32: Annotated[bool, Parameter(name="--tf32", group=_SWEEP)] = False,
    shapes: ShapeFlags | None = None,
    target: SweepTargets | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Time convolution libraries on each shape.

    Parameters
    ----------
    sources
        Shapes such as 64_112_128_3, tables of C, HW, K and RS, models, or networks: alexnet,
        vgg16, resnet34, yolov4, yolov4-tiny.
    library
        On a CPU: im2col, onednn, nnpack, onnxruntime, openvino, litert. On a GPU: cublas, cudnn,
        cudnn_opt, tensorrt. Default: all that run here.
    metrics
        Hardware counters, collected in a pass of their own: nvprof's names on a GPU; cycles,
        instructions, ipc and cache_misses on a CPU; or all.
    selector
        A selector to measure as one more library.
    tf32
        Allow TF32 to every library on a GPU.
    """
    own = {"library": _words(library), "metrics": _words(metrics), "selector": selector}
    options = {**own, **(shapes.options() if shapes else {}), **options_of(target, limits)}
    return measure_and_show(inferdyno.conv_sweep, json, *sources, view=_view, tf32=tf32, **options)


def import_logs(
    folder: Path,
    /,
    *,
    system: str | None = None,
    iterations: int | None = None,
    run_dir: Path | None = None,
    json: Json = False,
) -> int:
    """Read a tree of nvprof logs into a run folder.

    Parameters
    ----------
    folder
        It holds LIBRARY/nvprof_comp_C_HW_K_RS.txt, and counter logs under metrics/NAME/.
    system
        The name of the machine that the logs are from.
    iterations
        How many convolutions each log covers. Default: 10000.
    run_dir
        Default: a new folder under inferdyno-runs/.
    """
    options = {"system": system, "iterations": iterations, "run_dir": run_dir}
    return measure_and_show(inferdyno.conv_import, json, folder, view=_view, **options)


def train(
    source: Path,
    /,
    *,
    against: list[str] | None = None,
    output: Annotated[list[Path] | None, Parameter(alias="-o")] = None,
    device: str | None = None,
    threads: int | None = None,
    system: str | None = None,
    seed: int = 0,
    run_dir: Path | None = None,
    json: Json = False,
) -> int:
    """Learn which library to pick for a shape, and say what that is worth.

    Parameters
    ----------
    source
        A run folder, or a table of C, HW, K and RS with LIBRARY_ms columns or with Fastest.
    against
        Other selectors or files of trees, to score on the same shapes.
    output
        Files to save the selector to: .json, or a function in .c or .py.
    device
        Which of a sweep's devices to learn.
    threads
        Which of a sweep's thread counts to learn.
    system
        The name of the machine that a table is from, or which of a fleet's machines to learn.
    seed
        For the folds of the cross-validation.
    run_dir
        Default: a new folder under inferdyno-runs/.
    """
    runs = []

    def command(**options: Any) -> Run:
        runs.append(inferdyno.conv_train(source, output=output or (), **options))
        return runs[-1]

    status = measure_and_show(
        command, json, view=_view, against=against or (), device=device, threads=threads,
        system=system, seed=seed, run_dir=run_dir,
    )  # fmt: skip
    files = output or [Path(near(str(runs[0].run_dir)), "selector.json")]
    say(f"Selector: {', '.join(map(str, files))}")
    return status


def pick(
    selector: str, /, *sources: str, shapes: ShapeFlags | None = None, json: Json = False
) -> int:
    """Which library does a selector pick for these shapes?

    Parameters
    ----------
    selector
        A selector's file, a file of trees, FILE:NAME for one of them, or a training's run folder.
    sources
        Shapes such as 64_112_128_3, tables, models or networks, as for sweep.
    """
    from inferdyno.features.conv.render.terminal import show_picks

    picks = inferdyno.conv_pick(selector, *sources, **(shapes.options() if shapes else {}))
    if json:
        show_json(picks.to_dict())
    else:
        show(show_picks(picks))
    return 0


def register(app: App, order: int) -> None:
    """Add the command."""
    conv = App(
        name="conv", help="Which convolution library is fastest for this shape?", sort_key=order
    )
    commands: dict[str, Callable[..., int]] = {
        "sweep": sweep,
        "import": import_logs,
        "train": train,
        "pick": pick,
    }
    for place, (name, command) in enumerate(commands.items()):
        conv.command(command, name=name, sort_key=place)
    app.command(conv)
