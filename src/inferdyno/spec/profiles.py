"""Where the time goes, whether it was measured here or read from another tool's file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from inferdyno.spec.target import Notice


@dataclass(frozen=True)
class KernelTime:
    """One kernel, layer or subgraph. None is what its source does not say."""

    name: str
    op: str | None = None
    device: str | None = None
    ms: float | None = None
    """All its calls in one inference, or in the whole log where the profile is `per` that."""
    nodes: tuple[str, ...] = ()
    """The source model's nodes that it computes."""
    counters: dict[str, float | str] = field(default_factory=dict)
    share: float | None = None
    """Of the profile's `total_ms`."""
    count: int | None = None
    shapes: str | None = None
    precision: str | None = None
    flops: int | None = None
    gflops: float | None = None
    added: bool = False
    """A layout change or a copy that the engine added."""


@dataclass(frozen=True)
class DeviceTime:
    """One device's part of a profile."""

    ms: float | None
    subgraphs: int
    share: float | None = None


@dataclass(frozen=True)
class Subgraph:
    """A function of a partitioned graph."""

    name: str
    compiler: str | None
    """None for one that stays with the host's own compiler."""
    signature: str
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Profile:
    """One model on one target, or one file."""

    name: str
    source: str
    """An engine's name, or the kind of file."""
    status: Literal["ok", "failed", "unsupported"] = "ok"
    reason: str | None = None
    total_ms: float | None = None
    """The sum of the kernels."""
    per: Literal["inference", "log"] = "inference"
    devices: dict[str, DeviceTime] = field(default_factory=dict)
    kernels: tuple[KernelTime, ...] = ()
    """In execution order, where the source gives it."""
    split_by: tuple[str, ...] = ()
    """The operators that an accelerator or a delegate left to the host."""
    subgraphs: tuple[Subgraph, ...] = ()
    latency_ms: dict[str, float] = field(default_factory=dict)
    """Statistics of whole inferences, where a file gives them."""
    result: int | None = None
    """For a live profile, its index in the results."""
    overhead_ms: float | None = None
    """A call under the profiler, less an unprofiled one."""
    unaccounted_ms: float | None = None
    """The time of a profiled call that no kernel accounts for."""
    mapped_share: float | None = None
    """The share of kernel time that is tied to source nodes, or that the engine added."""
    estimated: bool = False
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class ProfileRead:
    """A profile came from another tool's file."""

    profile: Profile
