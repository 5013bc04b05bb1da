"""The keyword arguments that measuring commands share. Each is the flag of the same name."""

from __future__ import annotations

import difflib
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, get_args, get_origin

from inferdyno.measuring import option_checks as checks
from inferdyno.measuring.flags import (
    Flag,
    as_tuple,
    is_given,
    read_dims,
    read_options,
    read_shapes,
    read_shard,
    require_choice,
    require_positive,
    require_whole,
    spelled,
    unused_argument,
)
from inferdyno.spec.catalog import GENERATORS, NAMES
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import ENDPOINT, LANGUAGE_PRECISIONS
from inferdyno.spec.load import Load, paced_slice_s
from inferdyno.spec.plan import Method, Progress
from inferdyno.spec.quantizing import RECIPES
from inferdyno.spec.target import PRECISIONS, Notice

_FOR_LANGUAGE = {*LANGUAGE_PRECISIONS, *GENERATORS, ENDPOINT} - {*PRECISIONS, *NAMES}

Sizes = tuple[dict[str, tuple[int, ...]], dict[str, int]]
"""One value of each `--shape` and each `--dim`."""
AnyPath: TypeAlias = str | os.PathLike[str]
Arrivals = Literal["fixed", "poisson"]
TARGET = "Target (one or more values each; every combination is measured)"
LOAD, INPUT, RUN = "Load", "Input", "Run"
_REPEATED_FIRST = (
    "engine", "device", "precision", "recipe", "threads", "env", "pin",
    "concurrency", "option", "shape", "dim",
)  # fmt: skip
"""`Run.repeat` has the lists ahead of the other flags."""


def sizes_in_turn(shapes: Mapping[str, Any], dims: Mapping[str, Any]) -> tuple[Sizes, ...]:
    """Names with several values advance together, and the rest stay as they are."""
    shape_lists = {
        name: [tuple(s) for s in value]
        if any(isinstance(s, Sequence) for s in value)
        else [tuple(value)]
        for name, value in shapes.items()
    }
    dim_lists = {name: list(v) if isinstance(v, Sequence) else [v] for name, v in dims.items()}
    counts = {len(values) for values in (*shape_lists.values(), *dim_lists.values())} - {1}
    if len(counts) > 1 or 0 in counts:
        raise UsageError("Give each --shape and --dim one value, or all the same number of them.")
    return tuple(
        (
            {name: values[turn % len(values)] for name, values in shape_lists.items()},
            {name: values[turn % len(values)] for name, values in dim_lists.items()},
        )
        for turn in range(max(counts, default=1))
    )


def load_method(load: Load) -> dict[str, Any]:
    """Long slices, since a queue or a set of streams needs time to fill."""
    shared = {"load": load, "rewarm_s": 0.03, "canary": False, "patience_s": 0.0, "turns_s": 60.0}
    if load.rate_hz is None:
        return {**shared, "slice_s": 0.2, "rounds": 3}
    return {**shared, "slice_s": paced_slice_s(load.rate_hz), "rounds": 1}


class Options(TypedDict, total=False):
    """For every measuring command. A target's keys take one value or several."""

    engine: str | Sequence[str]
    device: str | Sequence[str]
    precision: str | Sequence[str]
    threads: int | Sequence[int]
    env: AnyPath | Sequence[AnyPath]
    option: Mapping[str, Mapping[str, object]]
    on: str | None
    label: str | None
    run_dir: AnyPath | None
    resume: bool
    time: float | None
    case_timeout: float | None
    tolerance: float | None
    seed: int
    dry_run: bool
    energy: bool
    pin: int | Sequence[int]
    tune_machine: bool
    shard: tuple[int, int] | None
    progress: Callable[[Progress], None] | None


class ModelOptions(Options, total=False):
    """For the commands that take models."""

    shape: Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
    dim: Mapping[str, int | Sequence[int]]
    """Here and in `shape`, several values take turns, for the commands that take load."""
    input_data: AnyPath | Any
    calibration: AnyPath | Any
    weights: AnyPath | None
    random_weights: bool
    example_inputs: Any
    recipe: str | Sequence[str]


class LoadOptions(ModelOptions, total=False):
    """For `run`, `compare` and `tune`."""

    concurrency: int | Sequence[int]
    rate: float | Sequence[float] | None
    """Only `run` takes several."""
    arrivals: Arrivals | None
    deadline: float | None
    sustain: float | None


IN_PYTHON = {
    "option": "An engine's own settings, as in {'torch': {'compile': True}}.",
    "shape": "For an input with free dimensions, as in {'x': (1, 3, 224, 224)}. In run, compare "
    "and tune, a list of shapes takes turns.",
    "dim": "For a free dimension, as in {'batch': 4}.",
    "shard": "(2, 3) measures the second of three parts of the models or shapes.",
    "input_data": "Real requests: a path, an array, a dict of arrays by input name, or a list of "
    "texts, PIL images, paths, arrays or dicts.",
    "calibration": "Samples for int8, given as `input_data` is.",
    "example_inputs": "The inputs of one call: a tensor or an array, a sequence of them, or a dict "
    "by name. A torch.nn.Module is exported with them.",
    "progress": "A function that is given a Progress between measurements, never during one.",
}
"""The help of the keywords that have no flag, or that take more than its words."""


def ignore_progress(_: Progress) -> None:
    """For a caller that gave no `progress`."""


_THREADS, _IN_FLIGHT = (partial(require_whole, least=1, most=most) for most in (1024, 256))
_POSITIVE, _NOT_NEGATIVE = require_positive, partial(require_positive, or_zero=True)


def _flag(group: str, takes: Any, help: str, default: Any = None, **more: Any) -> Any:
    if default is None:
        default = False if takes is bool else () if get_origin(takes) is list else None
    flag = Flag(takes, help, group, **more)
    return field(default_factory=lambda: copy(default), metadata={"flag": flag})


@dataclass(frozen=True)
class Settings:
    """Options that have been checked. An empty tuple means that the user did not choose.

    A shared flag is a field here and a key of the `Options` that take it. `Method` gets the value
    if it has a field of the same name.
    """

    # fmt: off
    engine: tuple[str, ...] = _flag(
        TARGET, list[str], f"{', '.join(NAMES)}, a plugin, or all.", role="words"
    )
    device: tuple[str, ...] = _flag(
        TARGET, list[str], "cpu, cuda, cuda:1, gpu, npu, ane, dml...", role="words",
        check=checks.check_device,
    )
    precision: tuple[str, ...] = _flag(
        TARGET, list[str], "fp32, bf16, fp16 or int8. Default: the model's own.", role="words",
        check=lambda _, value: require_choice("precision", value, LANGUAGE_PRECISIONS),
    )
    recipe: tuple[str, ...] = _flag(
        TARGET, list[str], f"How int8 is made: {', '.join(RECIPES)}. Default: static.",
        role="words", check=checks.check_recipe,
    )
    threads: tuple[int, ...] = _flag(
        TARGET, list[int], "Default: the cores that this process may use.", role="words",
        check=_THREADS,
    )
    env: tuple[str, ...] = _flag(
        TARGET, list[str], "A managed environment's name, or a Python's path. With --on, a Python "
        "there.", role="name",
    )
    option: dict[str, dict[str, str]] = _flag(
        TARGET, list[str], "ENGINE:KEY=VALUE, passed to that engine.", {}, role="pairs",
        read=read_options,
    )
    concurrency: tuple[int, ...] = _flag(
        LOAD, list[int], "Requests in flight, which share --threads. Gives throughput against "
        "latency.", role="words", check=_IN_FLIGHT,
    )
    rate: tuple[float, ...] = _flag(
        LOAD, list[float], "Requests a second. Latency then counts from when each was due. On "
        "run, several give latency against rate.", role="numbers", check=checks.check_rate,
    )
    arrivals: str | None = _flag(LOAD, Arrivals, "How they are spaced. Default: fixed.")
    deadline: float | None = _flag(
        LOAD, float, "The ms after which a request counts as missed. Default: the mean gap.",
        check=_POSITIVE,
    )
    sustain: float | None = _flag(
        LOAD, float, "Also run each case flat out in one process for this many seconds, to show "
        "slowing, leaks and outputs that go wrong.", check=checks.check_sustain,
    )
    shape: dict[str, tuple[int, ...]] = _flag(
        INPUT, list[str], "NAME=1x3x224x224, for an input with free dimensions. Several for one "
        "name take turns.", {}, role="pairs", read=read_shapes,
    )
    dim: dict[str, int] = _flag(
        INPUT, list[str], "NAME=4, for a free dimension such as batch.", {}, role="pairs",
        read=read_dims,
    )
    input_data: Path | None = _flag(
        INPUT, Path, "Real requests: lines of text, .jsonl, sound, images, .npz, .npy, or a folder."
    )
    calibration: Path | None = _flag(
        INPUT, Path, "Samples for int8: an .npz by input name, or requests as for --input-data."
    )
    weights: Path | None = _flag(
        INPUT, Path, "A .pth or .safetensors file for a timm: or torchvision: architecture."
    )
    random_weights: bool = _flag(
        INPUT, bool, "Seeded weights for an architecture, for timing alone."
    )
    on: str | None = _flag(
        RUN, str, "Measure on a board, as in ssh://pi or ssh://USER@HOST:PORT.", role="name",
        check=checks.check_on,
    )
    label: str | None = _flag(
        RUN, str, "Your name for this run, which reports show beside its commit.", role="name",
        check=checks.check_label,
    )
    run_dir: Path | None = _flag(
        RUN, Path, "Default: a new folder under inferdyno-runs/.", recorded=False
    )
    resume: bool = _flag(
        RUN, bool, "Finish the run in --run-dir, or the latest unfinished one.", recorded=False
    )
    time: float | None = _flag(
        RUN, float, "A cap on measuring, in seconds. Default: stop when precise enough.",
        check=_POSITIVE,
    )
    case_timeout: float | None = _flag(
        RUN, float, "Seconds allowed for one load or one call (default: 300), or one conversion "
        "(default: no limit).", check=_POSITIVE
    )
    tolerance: float | None = _flag(
        RUN, float, "The relative output error allowed. Default: by precision.", check=_NOT_NEGATIVE
    )
    seed: int = _flag(
        RUN, int, "For made-up inputs and the order of turns.", 0, check=_NOT_NEGATIVE
    )
    dry_run: bool = _flag(RUN, bool, "List the cases and estimate the time.", recorded=False)
    energy: bool = _flag(RUN, bool, "Also measure energy, where there is a sensor.")
    pin: tuple[int, ...] = _flag(
        RUN, list[int], "Keep the engines on these CPUs.", role="words"
    )
    tune_machine: bool = _flag(
        RUN, bool, "Fix the governor, turbo, SMT and GPU clocks for this run. Needs root."
    )
    shard: tuple[int, int] | None = _flag(
        RUN, str, "Measure one part of the models or shapes, as in 2/3.", role="name",
        read=read_shard,
    )
    # fmt: on
    turns: tuple[Sizes, ...] = ()
    """Where shapes take turns, all of them. `shape` and `dim` are then the first."""
    progress: Callable[[Progress], None] = ignore_progress
    example_inputs: Any = None
    notices: tuple[Notice, ...] = ()
    """For the run, on what was given in vain."""

    def ignoring(self, reason: str, *names: str) -> Settings:
        """With a warning for each of these keywords that was given."""
        given = {*self.flags(), *(["example_inputs"] if self.example_inputs is not None else [])}
        unused = (unused_argument(name, reason) for name in names if name in given)
        return replace(self, notices=(*self.notices, *unused))

    @property
    def timeout_s(self) -> float:
        """For any one step of a case."""
        return self.case_timeout or Method.case_timeout_s

    def method(self, **changes: Any) -> Method:
        """The default method, within these limits."""
        if self.concurrency or self.rate or self.turns:
            rate_hz = min(self.rate, default=None)
            changes |= load_method(Load(rate_hz, self.arrivals == "poisson", self.deadline))
        stored = {f.name: getattr(self, f.name) for f in fields(Method) if f.name in FLAGS}
        return Method(time_s=self.time, case_timeout_s=self.timeout_s, **stored, **changes)

    def flags(self) -> dict[str, Any]:
        """Those that decide what is measured and were given, as the command line spells them."""
        turns, absent = self.turns or [(self.shape, self.dim)], Settings()
        joined = {
            "option": [
                f"{e}:{key}={v}" for e, pairs in self.option.items() for key, v in pairs.items()
            ],
            "shape": [f"{n}={'x'.join(map(str, s))}" for own, _ in turns for n, s in own.items()],
            "dim": [f"{name}={size}" for _, own in turns for name, size in own.items()],
            "rate": self.rate[0] if len(self.rate) == 1 else list(self.rate),
            "shard": self.shard and "/".join(map(str, self.shard)),
        }
        given: dict[str, Any] = dict.fromkeys(_REPEATED_FIRST)
        for name in (name for name, flag in FLAGS.items() if flag.recorded):
            value = getattr(self, name)
            if value != getattr(absent, name):
                value = list(value) if isinstance(value, tuple) else value
                given[name] = joined.get(name, str(value) if isinstance(value, Path) else value)
        return {name: value for name, value in given.items() if is_given(value)}


FLAGS: dict[str, Flag] = {f.name: f.metadata["flag"] for f in fields(Settings) if f.metadata}


def _check_together(settings: Settings) -> None:
    rate, arrivals = settings.rate, settings.arrivals
    for cpu in () if settings.on else settings.pin:
        checks.check_pin("--pin", cpu)
    shapes = [own for own, _ in settings.turns] or [settings.shape]
    for name, shape in (pair for own in shapes for pair in own.items()):
        if not all(isinstance(size, numbers.Integral) for size in shape):
            raise UsageError(
                f"The shape of '{name}' must be whole numbers, as in (1, 3, 224, 224)."
            )
    if arrivals not in (None, *get_args(Arrivals)):
        choices = ", ".join(get_args(Arrivals))
        raise UsageError(f"--arrivals is {arrivals!r}. Choose from: {choices}.")
    if (arrivals or settings.deadline) and not rate:
        raise UsageError("--arrivals and --deadline are for paced load. Add --rate.")
    if len(rate) > 1 and (settings.sustain or settings.energy):
        flag = "--sustain" if settings.sustain else "--energy"
        raise UsageError(f"{flag} runs flat out, whatever the rate. Drop it, or give one --rate.")
    if settings.turns and (settings.concurrency or rate):
        raise UsageError(
            "Shapes take turns one call at a time. Drop --concurrency and --rate, or give requests "
            "of those lengths with --input-data."
        )
    if settings.recipe and "int8" not in settings.precision:
        raise UsageError("--recipe says how int8 is made. Add int8 to --precision.")
    if settings.shard and not 1 <= settings.shard[0] <= settings.shard[1]:
        raise UsageError("--shard takes a part and the number of parts, as in --shard 2/3.")
    if settings.resume and settings.dry_run:
        raise UsageError("--resume measures, and --dry-run does not. Drop one of them.")


def _checked(name: str, value: Any) -> Any:
    """One keyword's value, as `Settings` holds it."""
    flag = FLAGS.get(name)
    if flag is None or flag.read:
        return value
    if name in ("input_data", "calibration") and not isinstance(value, str | os.PathLike):
        from inferdyno.models.in_memory import saved_requests  # `--help` does without NumPy.

        return saved_requests(value, name, stack=name == "calibration")
    if flag.takes is Path:
        return Path(value).expanduser()
    several = get_origin(flag.takes) is list
    values = as_tuple(value) if several else (value,)
    if flag.takes == list[str]:
        values = tuple(str(v).lower() if flag.role == "words" else os.fspath(v) for v in values)
    for one in values:
        if flag.check:
            flag.check(spelled(name), one)
    return values if several else value


def refuse_language_values(settings: Settings) -> None:
    """Raise UsageError for an engine or a precision that only generates tokens."""
    if only := {*settings.precision, *settings.engine, *settings.option} & _FOR_LANGUAGE:
        raise UsageError(
            f"{min(only)} is only for language models, in `inferdyno generate`. Choose from: "
            f"{', '.join(PRECISIONS if min(only) in LANGUAGE_PRECISIONS else NAMES)}."
        )


def check_options(
    options: Mapping[str, Any], allowed: type[Options], *, language: bool = False
) -> Settings:
    """Raises UsageError for a bad value, and TypeError for a keyword that `allowed` lacks.

    With `language`, the sources may be language models.
    """
    if unknown := sorted(set(options) - set(allowed.__annotations__)):
        near = difflib.get_close_matches(unknown[0], allowed.__annotations__, 1)
        advice = f". Did you mean '{near[0]}'?" if near else ""
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'{advice}")
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    turns = sizes_in_turn(given.get("shape", {}), given.get("dim", {}))
    if len(turns) > 1 and allowed is not LoadOptions:
        raise UsageError("Only run, compare and tune take several shapes in turn. Give one.")
    given["shape"], given["dim"] = turns[0]
    if given.get("recipe") and not given.get("precision"):
        given["precision"] = ("int8",)
    given["label"] = given.get("label", "").strip() or None
    given["turns"] = turns if len(turns) > 1 else ()
    rates = {rate if isinstance(rate, int) else float(rate) for rate in given.get("rate", ())}
    given["rate"] = tuple(sorted(rates))
    given["option"] = {
        engine.lower(): {key: str(value) for key, value in pairs.items()}
        for engine, pairs in given.get("option", {}).items()
    }
    settings = Settings(**given)
    _check_together(settings)
    if not language:
        refuse_language_values(settings)
    return settings
