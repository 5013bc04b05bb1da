"""`inferdyno conv`: sweep, import, train and pick."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import RenderableType

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show, near, say, show, show_json
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import FLAGS, Options
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import Run


def _words(_: str, values: list[str]) -> list[str]:
    return [word for value in values for word in re.split(r"[,\s]+", value) if word]


def _numbers(flag: str, values: list[str]) -> list[int]:
    if odd := [word for word in _words(flag, values) if not re.fullmatch(r"[0-9]{1,9}", word)]:
        raise UsageError(
            f"{flag} cannot take '{odd[0]}'. Give whole numbers, and put files and "
            "names before the flags."
        )
    return list(map(int, _words(flag, values)))


def _sizes(help: str, alias: str | None = None) -> Flag:
    return Flag(list[str], help, role="words", alias=alias, read=_numbers)


_SHAPES = grouped_flags(
    "Shapes (one or more values each; every combination is taken)",
    C=_sizes("Input channels.", "--c"),
    HW=_sizes("The input's height and width.", "--hw"),
    K=_sizes("Output channels.", "--k"),
    RS=_sizes("The filter's height and width.", "--rs"),
    batch=_sizes("Default: 1. It also applies to networks, tables and models."),
    stride=_sizes("Default: 1."),
    padding=_sizes("Default: 0."),
    groups=_sizes("Default: 1."),
    zip=Flag(bool, "Take the lists side by side instead."),
    shape=FLAGS["shape"]._replace(
        help="NAME=1x3x224x224, for a model's input with free dimensions."
    ),
    dim=FLAGS["dim"]._replace(help="NAME=4, for a model's free dimension."),
)
_SWEEP = grouped_flags(
    "Sweep",
    library=Flag(
        list[str],
        "On a CPU: im2col, onednn, nnpack, onnxruntime, openvino, litert. On a GPU: cublas, cudnn, "
        "cudnn_opt, tensorrt. Default: all that run here.",
        role="words",
        read=_words,
    ),
    metrics=Flag(
        list[str],
        "Hardware counters, collected in a pass of their own: nvprof's names on a GPU; cycles, "
        "instructions, ipc and cache_misses on a CPU; or all.",
        role="words",
        read=_words,
    ),
    selector=Flag(str, "A selector to measure as one more library."),
    tf32=Flag(bool, "Allow TF32 to every library on a GPU."),
)
_TARGETS = {
    "engine": FLAGS["engine"]._replace(
        help="Every library that this engine supplies, as torch does im2col, onednn and nnpack."
    ),
    "device": FLAGS["device"]._replace(help="cpu, cuda, cuda:1... Default: both kinds."),
    "precision": FLAGS["precision"]._replace(help=""),
}
_IMPORT = grouped_flags(
    "Flags",
    system=Flag(str, "The name of the machine that the logs are from."),
    iterations=Flag(int, "How many convolutions each log covers. Default: 10000."),
    run_dir=FLAGS["run_dir"],
)
_TRAIN = grouped_flags(
    "Flags",
    against=Flag(list[str], "Other selectors or files of trees, to score on the same shapes."),
    output=Flag(
        list[Path], "Files to save the selector to: .json, or a function in .c or .py.", alias="-o"
    ),
    device=Flag(str, "Which of a sweep's devices to learn."),
    threads=Flag(int, "Which of a sweep's thread counts to learn."),
    system=Flag(
        str,
        "The name of the machine that a table is from, or which of a fleet's machines to learn.",
    ),
    seed=Flag(int, "For the folds of the cross-validation."),
    run_dir=FLAGS["run_dir"],
)


def _view(run: Run) -> Iterable[RenderableType]:
    from inferdyno.features.conv.render.terminal import show_convolutions  # It needs NumPy.

    return show_convolutions(run)


@takes(_SHAPES, _SWEEP, shared(Options), _TARGETS)
def sweep(*sources: str, **flags: Any) -> int:
    """Time convolution libraries on each shape.

    Parameters
    ----------
    sources
        Shapes such as 64_112_128_3, tables of C, HW, K and RS, models, or networks: alexnet,
        vgg16, resnet34, yolov4, yolov4-tiny.
    """
    return measure_and_show(inferdyno.conv_sweep, _view, *sources, **flags)


@takes(_IMPORT)
def import_logs(folder: Path, /, **flags: Any) -> int:
    """Read a tree of nvprof logs into a run folder.

    Parameters
    ----------
    folder
        It holds LIBRARY/nvprof_comp_C_HW_K_RS.txt, and counter logs under metrics/NAME/.
    """
    return measure_and_show(inferdyno.conv_import, _view, folder, **flags)


@takes(_TRAIN)
def train(source: Path, /, **flags: Any) -> int:
    """Learn which library to pick for a shape, and say what that is worth.

    Parameters
    ----------
    source
        A run folder, or a table of C, HW, K and RS with LIBRARY_ms columns or with Fastest.
    """
    runs, output = [], flags.pop("output", ())

    def command(**options: Any) -> Run:
        runs.append(inferdyno.conv_train(source, output=output, **options))
        return runs[-1]

    status = measure_and_show(command, _view, **flags)
    files = output or [Path(near(str(runs[0].run_dir)), "selector.json")]
    say(f"Selector: {', '.join(map(str, files))}")
    return status


@takes(_SHAPES)
def pick(selector: str, /, *sources: str, **flags: Any) -> int:
    """Which library does a selector pick for these shapes?

    Parameters
    ----------
    selector
        A selector's file, a file of trees, FILE:NAME for one of them, or a training's run folder.
    sources
        Shapes such as 64_112_128_3, tables, models or networks, as for sweep.
    """
    from inferdyno.features.conv.render.terminal import show_picks

    as_json = flags.pop("json", False)
    picks = inferdyno.conv_pick(selector, *sources, **flags)
    if as_json:
        show_json(picks.to_dict())
    else:
        show(show_picks(picks))
    return 0


COMMANDS = {
    "conv": "Which convolution library is fastest for this shape?",
    "conv sweep": sweep,
    "conv import": import_logs,
    "conv train": train,
    "conv pick": pick,
}
