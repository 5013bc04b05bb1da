"""Convolution libraries: what a run records of them, and of a selector."""

from __future__ import annotations

import re
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, Mapping

from inferdyno.spec.profiles import KernelTime
from inferdyno.spec.target import Notice

SIZES = ("C", "HW", "K", "RS", "batch", "stride", "padding", "groups")
FEATURES = (*SIZES, "pixels", "depth", "macs")
"""What a tree may ask about. The last three are the sides and the work of the matrix product."""
OPERATOR = "conv2d"
_MOST_SIZE = 2**20
_NAME = re.compile("_".join([r"(\d{1,9})"] * 4) + "".join(rf"(?:_{c}(\d{{1,9}}))?" for c in "bspg"))
_CONFIG_KEYS = ("channels_in", "height", "channels_out", "kernel_size", *SIZES[4:])


@dataclass(frozen=True)
class ConvShape:
    """K square filters of side RS on C square planes of side HW. ValueError if they misfit."""

    C: int
    HW: int
    K: int
    RS: int
    batch: int = 1
    stride: int = 1
    padding: int = 0
    groups: int = 1

    def __post_init__(self) -> None:
        for name, size in vars(self).items():
            least = 0 if name == "padding" else 1
            if type(size) is not int or not least <= size <= _MOST_SIZE:
                raise ValueError(
                    f"{name} is {size!r}, and must be a whole number from {least} to {_MOST_SIZE}"
                )
        if self.HW + 2 * self.padding < self.RS:
            raise ValueError(f"RS {self.RS} is larger than HW {self.HW} with its padding")
        if self.C % self.groups or self.K % self.groups:
            raise ValueError(f"groups {self.groups} must divide C {self.C} and K {self.K}")

    @classmethod
    def of_name(cls, name: str) -> ConvShape | None:
        """The inverse of `name`; None for text of another form."""
        match = _NAME.fullmatch(name)
        return match and cls(**{key: int(n) for key, n in zip(SIZES, match.groups()) if n})

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> ConvShape:
        """From a result's `config`."""
        return cls(*(config.get(key, 1) for key in _CONFIG_KEYS))

    @property
    def config(self) -> dict[str, Any]:
        """In the operator sweep's words."""
        return {"name": OPERATOR, **dict(zip(_CONFIG_KEYS, astuple(self))), "width": self.HW}

    @property
    def name(self) -> str:
        """`C_HW_K_RS`, and then whatever is not the default, as in `_s2_p1`."""
        rest = zip("bspg", (self.batch, self.stride, self.padding, self.groups), (1, 1, 0, 1))
        unusual = "".join(f"_{letter}{size}" for letter, size, usual in rest if size != usual)
        return f"{self.C}_{self.HW}_{self.K}_{self.RS}{unusual}"

    @property
    def input(self) -> tuple[int, ...]:
        return (self.batch, self.C, self.HW, self.HW)

    @property
    def weight(self) -> tuple[int, ...]:
        return (self.K, self.C // self.groups, self.RS, self.RS)

    @property
    def output(self) -> tuple[int, ...]:
        side = (self.HW + 2 * self.padding - self.RS) // self.stride + 1
        return (self.batch, self.K, side, side)

    @property
    def features(self) -> tuple[int, ...]:
        """In the order of `FEATURES`."""
        return features_of(*vars(self).values())

    @property
    def flops(self) -> int:
        return 2 * self.features[-1]


def features_of(
    C: int, HW: int, K: int, RS: int, batch: int, stride: int, padding: int, groups: int
) -> tuple[int, ...]:
    """In the order of `FEATURES`. Exported selectors repeat this arithmetic."""
    side = (HW + 2 * padding - RS) // stride + 1
    pixels, depth = batch * side * side, C // groups * RS * RS
    return (C, HW, K, RS, batch, stride, padding, groups, pixels, depth, pixels * depth * K)


@dataclass(frozen=True)
class Counted:
    """A case ran alone under hardware counters. A later record of a case replaces an earlier."""

    case: int
    tool: str | None = None
    log: str | None = None
    """The tool's own output, relative to the run folder."""
    calls: int = 1
    kernels: tuple[KernelTime, ...] | None = None
    """With their counters as the tool names them; None until `log` has been read."""
    problem: str | None = None
    """Why some counters, or all, are missing."""


@dataclass(frozen=True)
class ImportedTimes:
    """Another tool's logs of one shape on one library."""

    shape: ConvShape
    library: str
    system: str
    iterations: int
    kernels: tuple[KernelTime, ...] = ()
    """Their times are over the whole log. Empty where there is no timing."""
    counted: tuple[KernelTime, ...] = ()
    problem: str | None = None
    """Why the timing log has no result."""
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Split:
    """A question in a tree. A branch is another question, or a library's name."""

    feature: str
    threshold: float
    le: Split | str
    gt: Split | str


@dataclass(frozen=True)
class Origin:
    """Where a selector's timings came from. None is what its source does not say."""

    system: str | None = None
    cpu: str | None = None
    accelerators: tuple[str, ...] = ()
    device: str | None = None
    threads: int | None = None
    tf32: bool = False
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Selector:
    """A tree that names a library for a shape."""

    name: str
    tree: Split | str
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest of each feature in training."""
    machine: Origin = Origin()


@dataclass(frozen=True)
class Score:
    """One way of choosing, over the same shapes. Labels alone give no times."""

    name: str
    total_ms: float | None
    over_best: float | None
    missed: float
    """The share of shapes on which its choice was not the fastest."""


@dataclass(frozen=True)
class SelectorFigures:
    """A selector's worth. Each `over_best` is a total time over the best possible total."""

    shapes: int
    held_out_over_best: float | None
    """Of what was saved: the tree's, or the best single library's if the tree is no better."""
    best_single_over_best: float | None
    best_single: str
    beats_best_single: bool
    best_ms: float | None
    trees: Score
    """Trees on shapes that they were not trained on, averaged over the repeats."""
    libraries: tuple[Score, ...]
    rivals: tuple[Score, ...]
    folds: int
    repeats: int
    selector: Selector


@dataclass(frozen=True)
class Trained:
    """A selector was trained."""

    figures: SelectorFigures
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Pick:
    """One selector's answer for one shape."""

    shape: ConvShape
    library: str
    selector: str
    layers: int = 1
    """How many of the model's layers have this shape."""
    outside: tuple[str, ...] = ()
    """The features that lie outside the range that the selector learned."""


@dataclass(frozen=True)
class Picks:
    """What `conv pick` returns."""

    picks: tuple[Pick, ...]
    warnings: tuple[Notice, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        return {"format": 1, **asdict(self)}


@dataclass(frozen=True)
class Timings:
    """What a selector learns from: for each shape, the cost of each library that ran it."""

    costs: dict[ConvShape, dict[str, float]]
    timed: bool = True
    """False for labels, where a shape has one library, the fastest, and its cost means nothing."""
    origin: Origin = Origin()
    notices: tuple[Notice, ...] = ()
