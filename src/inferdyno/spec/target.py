"""Where a model runs: what was asked for, what an engine offers, and what really ran."""

from __future__ import annotations

from dataclasses import dataclass, field

PRECISIONS = ("fp32", "bf16", "fp16", "int8")


@dataclass(frozen=True)
class Environment:
    """A Python interpreter that workers and converters start in."""

    name: str
    python: str


@dataclass(frozen=True)
class Target:
    """One way to run a model. `options` holds the `--option` pairs for this engine, as typed."""

    engine: str
    device: str = "cpu"
    precision: str = "fp32"
    threads: int = 1
    options: dict[str, str] = field(default_factory=dict)
    deterministic: bool = False
    """Ask the engine for kernels that give the same bits on every run."""
    concurrency: int = 1
    """Requests in flight. `threads` is for all of them together."""
    any_shape: bool = False
    """Load so that `put` may be given other shapes than the artifact's."""
    recipe: str | None = None
    """How an int8 file is made for it, where that is not `static`."""


@dataclass(frozen=True)
class Traits:
    """What is known of an engine without importing it."""

    name: str
    module: str
    """The top-level module whose presence means that the engine is installed."""
    formats: tuple[str, ...]
    """The artifact formats it reads, best first."""
    install: str
    """The command that installs it."""
    reference_for: tuple[str, ...] = ()
    """The formats that are its own: other engines' outputs are checked against its outputs."""
    only_when_named: bool = False
    tunable: tuple[tuple[str, str], ...] = ()
    """What `tune` tries beside the defaults: a kind of device, and an option as `key=value`."""


@dataclass(frozen=True)
class Device:
    """A device that an engine found, under its `--device` name."""

    name: str
    description: str = ""
    casts: tuple[str, ...] = ()
    """The precisions that the engine reaches by itself from an fp32 artifact."""
    only_when_named: bool = False


@dataclass(frozen=True)
class EngineInfo:
    """What an engine says once it has been imported."""

    version: str
    devices: tuple[Device, ...]


@dataclass(frozen=True)
class Notice:
    """A warning on a result. Programs may rely on `code`; `message` is for people."""

    code: str
    """A `Code`, or any text from a plugin or a stored run."""
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", getattr(self.code, "value", self.code))


@dataclass(frozen=True)
class Placement:
    """What an engine reports of a loaded model. None means that it cannot say."""

    device: str
    precision: str | None
    threads: int | None
    notices: tuple[Notice, ...] = ()
    arithmetic: str | None = None
    cache_type: str | None = None
    """These two are a language model's, whose `precision` is that of its weights."""
    delegated_share: float | None = None
    """Of the work, where an engine hands what it can to a faster backend."""


@dataclass(frozen=True)
class Kernel:
    """One step that the engine really executes, in execution order."""

    name: str
    op: str
    device: str
    precision: str | None = None
    """The precision of its arithmetic; None for a step with none, such as a copy or a reshape."""
    macs: int = 0
    """Multiply-accumulates in a convolution or a matrix product; 0 for any other step."""
    duration_ns: int | None = None
    """Time under the engine's profiler, which is never ranked."""
