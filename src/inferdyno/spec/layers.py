"""Live profiles: what a run records, and the differences derived from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from inferdyno.spec.target import Kernel, Notice

NODES_FILE = "nodes-{workload}.json"
"""In the scratch folder: a workload's source nodes, from planning until the profiled pass."""


@dataclass(frozen=True)
class SourceNode:
    """One operator of the user's model. They are listed in an order in which they can run."""

    name: str
    op: str
    reads: tuple[int, ...] = ()
    """The nodes whose results it takes."""
    tensors: tuple[str, ...] = ()
    """The names of its results."""
    varies: bool = True
    """False for work on weights and shapes alone, which most engines do once."""
    macs: int = 0
    selects: bool = False
    """It ranks or filters values, as top-k and NMS do."""


@dataclass(frozen=True)
class Step:
    """A kernel under the profiler, with all that its engine says of where it came from."""

    kernel: Kernel
    shapes: str | None = None
    count: int = 1
    """Its runs in one call. Zero for a step that the engine lists and has optimised away,
    or that is in a branch that was not taken."""
    nodes: tuple[str, ...] = ()
    """Names that may be those of source nodes that it computes. They need not be complete."""
    tensors: tuple[str, ...] = ()
    """Likewise for source tensors."""
    then: tuple[str, ...] = ()
    """Operators fused in after those, in order."""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    """In any names that tie steps together. Steps with the same `writes` are parts of one."""
    added: bool = False
    opaque: bool = False
    """A branch or a loop whose own layers are not among the steps."""


@dataclass(frozen=True)
class Burst:
    """One turn under the profiler. Its calls are rows `start` to `start + calls`."""

    start: int
    calls: int
    lost_share: float | None


@dataclass(frozen=True)
class Profiled:
    """A case ran under its engine's profiler, or could not."""

    case: int
    status: Literal["ok", "failed", "unsupported"] = "ok"
    reason: str | None = None
    steps: tuple[Step, ...] = ()
    source: tuple[SourceNode, ...] = ()
    array: str | None = None
    """Nanoseconds, with a row for every call: the whole call, and then each step."""
    bursts: tuple[Burst, ...] = ()
    """Calls outside them are warm-ups."""
    together: tuple[int, ...] = ()
    """The cases that took turns with it, and itself. Their nth bursts make up the nth round."""
    estimated: bool = False
    """The steps' columns hold the engine's estimate of their shares, and no times."""
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class LayerGap:
    """The kernels that cover the same source nodes on both sides. A side with none took 0 ms."""

    name: str
    kind: Literal["layer", "added", "unmapped"]
    """`added` is all that the engines added; `unmapped` is one operator's kernels with no nodes."""
    nodes: tuple[str, ...]
    base_ms: float
    candidate_ms: float
    gap_ms: float
    base_kernels: tuple[int, ...]
    candidate_kernels: tuple[int, ...]
    """Indices into each profile's kernels."""


@dataclass(frozen=True)
class Difference:
    """Two profiles, layer by layer. `base` and `candidate` are indices into the profiles."""

    base: int
    candidate: int
    gap_ms: float
    """The candidate's kernel time, less the base's."""
    layers: tuple[LayerGap, ...]
    """The largest gap first, whichever its sign."""
    matched_by: Literal["name", "order"] = "name"
    """Two versions of a model whose nodes were renamed are lined up by operator and size."""
