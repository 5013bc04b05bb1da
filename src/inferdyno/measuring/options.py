"""The keyword arguments that measuring commands share. Each is the flag of the same name."""

from __future__ import annotations

import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from inferdyno.host.cpus import allowed_cpus
from inferdyno.spec.errors import UsageError
from inferdyno.spec.load import Load
from inferdyno.spec.plan import Method, Progress
from inferdyno.spec.target import PRECISIONS

_PACED_REQUESTS = 200
"""A queue starts empty, and needs about this many to show its steady length."""

Sizes = tuple[dict[str, tuple[int, ...]], dict[str, int]]
"""One value of each `--shape` and each `--dim`."""
AnyPath: TypeAlias = str | os.PathLike[str]
_MAX_THREADS = 1024
_MAX_CONCURRENCY = 256
_ARRIVALS = ("fixed", "poisson")
_LISTS = ("engine", "device", "precision", "threads", "env", "pin", "concurrency")
_FILES = ("input_data", "calibration", "weights")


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
    return {**shared, "slice_s": min(max(_PACED_REQUESTS / load.rate_hz, 0.5), 3.0), "rounds": 1}


class Options(TypedDict, total=False):
    """For every measuring command. A target's keys take one value or several."""

    engine: str | Sequence[str]
    device: str | Sequence[str]
    precision: str | Sequence[str]
    threads: int | Sequence[int]
    env: AnyPath | Sequence[AnyPath]
    option: Mapping[str, Mapping[str, object]]
    """An engine's own settings, by engine and then by key."""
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
    """`(2, 3)` measures the second of three parts."""
    progress: Callable[[Progress], None] | None
    """Called between measurements, never during one."""


class ModelOptions(Options, total=False):
    """For the commands that take models."""

    shape: Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
    dim: Mapping[str, int | Sequence[int]]
    """Here and in `shape`, several values take turns, for the commands that take load."""
    input_data: AnyPath | None
    calibration: AnyPath | None
    weights: AnyPath | None
    random_weights: bool
    example_inputs: Any
    """For a `torch.nn.Module`: a tensor or an array, a sequence of them, or a mapping by name."""


class LoadOptions(ModelOptions, total=False):
    """For `run`, `compare` and `tune`."""

    concurrency: int | Sequence[int]
    rate: float | None
    arrivals: Literal["fixed", "poisson"] | None
    deadline: float | None


def _ignore(_: Progress) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    """Options that have been checked. An empty tuple means that the user did not choose."""

    engine: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    precision: tuple[str, ...] = ()
    threads: tuple[int, ...] = ()
    env: tuple[str, ...] = ()
    option: dict[str, dict[str, str]] = field(default_factory=dict)
    shape: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dim: dict[str, int] = field(default_factory=dict)
    turns: tuple[Sizes, ...] = ()
    """Where shapes take turns, all of them. `shape` and `dim` are then the first."""
    concurrency: tuple[int, ...] = ()
    rate: float | None = None
    arrivals: str | None = None
    deadline: float | None = None
    input_data: Path | None = None
    calibration: Path | None = None
    weights: Path | None = None
    random_weights: bool = False
    time: float | None = None
    case_timeout: float | None = None
    tolerance: float | None = None
    seed: int = 0
    energy: bool = False
    pin: tuple[int, ...] = ()
    tune_machine: bool = False
    shard: tuple[int, int] | None = None
    run_dir: Path | None = None
    resume: bool = False
    dry_run: bool = False
    progress: Callable[[Progress], None] = _ignore
    example_inputs: Any = None

    @property
    def timeout_s(self) -> float:
        """For any one step of a case."""
        return self.case_timeout or Method.case_timeout_s

    def method(self, **changes: Any) -> Method:
        """The default method, within these limits."""
        if self.concurrency or self.rate or self.turns:
            changes |= load_method(Load(self.rate, self.arrivals == "poisson", self.deadline))
        return Method(
            time_s=self.time,
            case_timeout_s=self.timeout_s,
            tolerance=self.tolerance,
            energy=self.energy,
            pin=self.pin,
            **changes,
        )

    def flags(self) -> dict[str, Any]:
        """Those that decide what is measured and were given, as the command line spells them."""
        turns = self.turns or [(self.shape, self.dim)]
        spelled = {
            **{name: list(getattr(self, name)) for name in _LISTS},
            "option": [
                f"{e}:{key}={v}" for e, pairs in self.option.items() for key, v in pairs.items()
            ],
            "shape": [f"{n}={'x'.join(map(str, s))}" for own, _ in turns for n, s in own.items()],
            "dim": [f"{name}={size}" for _, own in turns for name, size in own.items()],
            **{name: getattr(self, name) for name in ("rate", "arrivals", "deadline")},
            **{name: getattr(self, name) and str(getattr(self, name)) for name in _FILES},
            "random_weights": self.random_weights or None,
            "time": self.time,
            "case_timeout": self.case_timeout,
            "tolerance": self.tolerance,
            "seed": self.seed or None,
            "energy": self.energy or None,
            "tune_machine": self.tune_machine or None,
            "shard": self.shard and "/".join(map(str, self.shard)),
        }
        return {name: value for name, value in spelled.items() if value not in (None, [])}


def as_tuple(value: object) -> tuple[Any, ...]:
    """One value or several."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def require_positive(flag: str, value: float | None, *, or_zero: bool = False) -> None:
    """Raise UsageError for a number that is negative, not finite, or zero."""
    if not isinstance(value, numbers.Real | None):
        raise UsageError(f"{flag} is {value!r}. Give a number.")
    if value is not None and not (math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        raise UsageError(
            f"{flag} is {value:g}. Give a number {'of 0 or more' if or_zero else 'above 0'}."
        )


def require_whole(what: str, value: Any, least: int, most: int) -> None:
    """Raise UsageError unless it is a whole number in that range."""
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise UsageError(f"{what} is {value!r}. Give a whole number from {least} to {most:,}.")


def _check_load(settings: Settings) -> None:
    rate, arrivals = settings.rate, settings.arrivals
    for count in settings.concurrency:
        require_whole("--concurrency", count, 1, _MAX_CONCURRENCY)
    require_positive("--rate", rate)
    require_positive("--deadline", settings.deadline)
    if arrivals not in (None, *_ARRIVALS):
        raise UsageError(f"--arrivals is {arrivals!r}. Choose from: {', '.join(_ARRIVALS)}.")
    if (arrivals or settings.deadline) and rate is None:
        raise UsageError("--arrivals and --deadline are for paced load. Add --rate.")
    if rate is not None and rate < 0.1:
        raise UsageError(f"--rate is {rate:g}, which would take too long. Give 0.1 or more.")
    if settings.turns and (settings.concurrency or rate):
        raise UsageError("Shapes take turns one call at a time. Drop --concurrency and --rate.")


def _check(settings: Settings) -> None:
    for precision in settings.precision:
        if precision not in PRECISIONS:
            raise UsageError(
                f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}."
            )
    for device in settings.device:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*(:[a-z0-9]+)?", device):
            raise UsageError(
                f"'{device}' is not a device. Write it as in cpu, cuda, cuda:1 or npu."
            )
    for threads in settings.threads:
        require_whole("--threads", threads, 1, _MAX_THREADS)
    shapes = [own for own, _ in settings.turns] or [settings.shape]
    for name, shape in (pair for own in shapes for pair in own.items()):
        if not all(isinstance(size, numbers.Integral) for size in shape):
            raise UsageError(
                f"The shape of '{name}' must be whole numbers, as in (1, 3, 224, 224)."
            )
    _check_load(settings)
    require_positive("--time", settings.time)
    require_positive("--case-timeout", settings.case_timeout)
    require_positive("--tolerance", settings.tolerance, or_zero=True)
    require_positive("--seed", settings.seed, or_zero=True)
    if absent := [cpu for cpu in settings.pin if cpu not in allowed_cpus()]:
        usable = ", ".join(map(str, allowed_cpus()))
        raise UsageError(f"--pin names CPU {absent[0]!r}, and this process may use only {usable}.")
    if settings.pin and sys.platform == "darwin":
        raise UsageError("macOS cannot tie a process to CPUs. Leave out --pin.")
    if settings.shard and not 1 <= settings.shard[0] <= settings.shard[1]:
        raise UsageError("--shard takes a part and the number of parts, as in --shard 2/3.")
    if settings.resume and settings.dry_run:
        raise UsageError("--resume measures, and --dry-run does not. Drop one of them.")


def check_options(options: Mapping[str, Any], allowed: type[Options]) -> Settings:
    """Raises UsageError for a bad value, and TypeError for a keyword that `allowed` lacks."""
    if unknown := sorted(set(options) - set(allowed.__annotations__)):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    given = {name: value for name, value in options.items() if value is not None}
    for name in ("engine", "device", "precision"):
        given[name] = tuple(str(word).lower() for word in as_tuple(given.get(name, ())))
    given |= {name: as_tuple(given.get(name, ())) for name in ("threads", "pin", "concurrency")}
    given["env"] = tuple(map(os.fspath, as_tuple(given.get("env", ()))))
    turns = sizes_in_turn(given.get("shape", {}), given.get("dim", {}))
    if len(turns) > 1 and allowed is not LoadOptions:
        raise UsageError("Only run, compare and tune take several shapes in turn. Give one.")
    given["shape"], given["dim"] = turns[0]
    given["turns"] = turns if len(turns) > 1 else ()
    given["option"] = {
        engine.lower(): {key: str(value) for key, value in pairs.items()}
        for engine, pairs in given.get("option", {}).items()
    }
    given |= {
        name: Path(given[name]).expanduser() for name in (*_FILES, "run_dir") if name in given
    }
    settings = Settings(**given)
    _check(settings)
    return settings
