"""The flags that measuring commands share, and their translation to keyword arguments."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from inferdyno.spec.errors import UsageError

TARGET = Group.create_ordered("Target (one or more values each; every combination is measured)")
IMAGES = Group("Preprocessing (default: the model's own, else ImageNet's)", sort_key=-1)
LOAD = Group.create_ordered("Load")
INPUT = Group.create_ordered("Input")
RUN = Group.create_ordered("Run")

UngroupedJson = Annotated[bool, Parameter(help="Print one JSON document on standard output.")]
Json = Annotated[UngroupedJson, Parameter(group=RUN)]


def _pairs(flag: str, items: list[str], pattern: str, example: str) -> list[tuple[str, ...]]:
    """The groups of `pattern` in each item. All but the last make a key, which may not repeat."""
    pairs: dict[tuple[str, ...], tuple[str, ...]] = {}
    for item in items:
        match = re.fullmatch(pattern, item, re.DOTALL)
        if match is None:
            raise UsageError(f"{flag} cannot take '{item}'. Write it as in {flag} {example}.")
        if pairs.setdefault(match.groups()[:-1], match.groups()) != match.groups():
            raise UsageError(f"{flag} gives {match.groups()[-2]} two values. Keep one.")
    return list(pairs.values())


@Parameter(name="*")
@dataclass(frozen=True)
class TargetFlags:
    engine: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """onnxruntime, openvino, torch, litert, coreml, tensorrt, tvm, a plugin, or all."""
    device: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """cpu, cuda, cuda:1, gpu, npu, ane, dml..."""
    precision: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """fp32, bf16, fp16 or int8. Default: the model's own."""
    threads: Annotated[list[int], Parameter(group=TARGET)] = field(default_factory=list)
    """Default: the cores that this process may use."""
    env: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """A managed environment's name, or a Python's path."""
    option: Annotated[list[str], Parameter(group=TARGET)] = field(default_factory=list)
    """ENGINE:KEY=VALUE, passed to that engine."""

    def options(self) -> dict[str, Any]:
        option: dict[str, dict[str, str]] = {}
        pattern, example = r"([\w-]+):([^=]+)=(.*)", "torch:compile=true"
        for engine, key, value in _pairs("--option", self.option, pattern, example):
            option.setdefault(engine, {})[key] = value
        return {**vars(self), "option": option}


@Parameter(name="*")
@dataclass(frozen=True)
class WeightFlags:
    calibration: Annotated[Path | None, Parameter(group=INPUT)] = None
    """An .npz file of samples for int8, by input name."""
    weights: Annotated[Path | None, Parameter(group=INPUT)] = None
    """A .pth or .safetensors file for a timm: or torchvision: architecture."""
    random_weights: Annotated[bool, Parameter(group=INPUT)] = False
    """Seeded weights for an architecture, for timing alone."""

    def options(self) -> dict[str, Any]:
        return dict(vars(self))


@Parameter(name="*")
@dataclass(frozen=True)
class InputFlags(WeightFlags):
    shape: Annotated[list[str], Parameter(group=INPUT)] = field(default_factory=list)
    """NAME=1x3x224x224, for an input with free dimensions. Several for one name take turns."""
    dim: Annotated[list[str], Parameter(group=INPUT)] = field(default_factory=list)
    """NAME=4, for a free dimension such as batch."""
    input_data: Annotated[Path | None, Parameter(group=INPUT)] = None
    """An .npz file of real inputs, by name."""

    def options(self) -> dict[str, Any]:
        sizes = r"(.+)=([0-9]{1,18}(?:[xX,][0-9]{1,18})*)"
        shapes: dict[str, list[tuple[int, ...]]] = {}
        dims: dict[str, list[int]] = {}
        for item in self.shape:
            ((name, text),) = _pairs("--shape", [item], sizes, "input=1x3x224x224")
            shapes.setdefault(name, []).append(tuple(map(int, re.split("[xX,]", text))))
        for item in self.dim:
            ((name, size),) = _pairs("--dim", [item], r"(.+)=([0-9]{1,18})", "batch=4")
            dims.setdefault(name, []).append(int(size))
        return {**vars(self), "shape": shapes, "dim": dims}


@Parameter(name="*")
@dataclass(frozen=True)
class LoadFlags:
    concurrency: Annotated[list[int], Parameter(group=LOAD)] = field(default_factory=list)
    """Requests in flight, which share --threads. Gives throughput against latency."""
    rate: Annotated[float | None, Parameter(group=LOAD)] = None
    """Requests a second. Latency then counts from when each was due."""
    arrivals: Annotated[Literal["fixed", "poisson"] | None, Parameter(group=LOAD)] = None
    """How they are spaced. Default: fixed."""
    deadline: Annotated[float | None, Parameter(group=LOAD)] = None
    """The ms after which a request counts as missed. Default: the mean gap."""

    def options(self) -> dict[str, Any]:
        return dict(vars(self))


@Parameter(name="*")
@dataclass(frozen=True)
class ImageFlags:
    resize: Annotated[int | None, Parameter(group=IMAGES)] = None
    """The short side, before the centre is cut out."""
    crop: Annotated[int | None, Parameter(group=IMAGES)] = None
    """The side of what is cut out."""
    interpolation: Annotated[str | None, Parameter(group=IMAGES)] = None
    """nearest, bilinear, bicubic or lanczos."""
    mean: Annotated[list[float] | None, Parameter(group=IMAGES)] = None
    """One number or three, for pixels from 0 to 1."""
    std: Annotated[list[float] | None, Parameter(group=IMAGES)] = None
    """Likewise. For pixels from 0 to 255, give --mean 0 --std 0.00392157."""
    bgr: Annotated[bool, Parameter(group=IMAGES)] = False
    """Put blue first."""

    def options(self) -> dict[str, Any]:
        return dict(vars(self))


@Parameter(name="*")
@dataclass(frozen=True)
class RunFlags:
    run_dir: Annotated[Path | None, Parameter(group=RUN)] = None
    """Default: a new folder under inferdyno-runs/."""
    resume: Annotated[bool, Parameter(group=RUN)] = False
    """Finish the run in --run-dir, or the latest unfinished one."""
    time: Annotated[float | None, Parameter(group=RUN)] = None
    """A cap on measuring, in seconds. Default: stop when precise enough."""
    case_timeout: Annotated[float | None, Parameter(group=RUN)] = None
    """Seconds allowed for one load or one call. Default: 300."""
    tolerance: Annotated[float | None, Parameter(group=RUN)] = None
    """The relative output error allowed. Default: by precision."""
    seed: Annotated[int, Parameter(group=RUN)] = 0
    """For made-up inputs and the order of turns."""
    dry_run: Annotated[bool, Parameter(group=RUN)] = False
    """List the cases and estimate the time."""
    energy: Annotated[bool, Parameter(group=RUN)] = False
    """Also measure energy, where there is a sensor."""
    pin: Annotated[list[int], Parameter(group=RUN)] = field(default_factory=list)
    """Keep the engines on these CPUs."""
    tune_machine: Annotated[bool, Parameter(group=RUN)] = False
    """Fix the governor, turbo, SMT and GPU clocks for this run. Needs root."""
    shard: Annotated[str | None, Parameter(group=RUN)] = None
    """Measure one part of the models or shapes, as in 2/3."""

    def options(self) -> dict[str, Any]:
        parts = _pairs("--shard", [self.shard] if self.shard else [], r"(\d{1,6})/(\d{1,6})", "2/3")
        return {**vars(self), "shard": tuple(map(int, parts[0])) if parts else None}


def options_of(
    *groups: TargetFlags | WeightFlags | LoadFlags | ImageFlags | RunFlags | None,
) -> dict[str, Any]:
    """The keyword arguments for a command's function."""
    return {name: value for group in groups if group for name, value in group.options().items()}
