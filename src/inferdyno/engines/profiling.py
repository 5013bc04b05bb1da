"""What the adapters' profilers share: their interface, and what they hand back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Iterable, Protocol, Sequence

from inferdyno.spec.codes import Code
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Notice

HOST_TIMES = Notice(
    Code.HOST_TIMES,
    "The engine times kernels on the host. On this device that may cover only their launch.",
)


@dataclass(frozen=True)
class Recording:
    """Every call that a profiler saw."""

    steps: Sequence[Step]
    """In execution order."""
    ns: Sequence[Sequence[float]]
    """For each call, the time of each step."""
    graph: tuple[str, bytes] | None = None
    """The engine's own file of the graph that it ran: a suffix, and the content."""
    estimated: bool = False
    """`ns` holds the engine's estimate of each step's share of a call."""
    notices: tuple[Notice, ...] = ()


class Profiler(Protocol):
    """A model with its inputs bound, under its engine's profiler."""

    def run(self, _: None) -> object:
        """One call, which the worker times."""

    def read(self) -> None:
        """Follows each call, untimed."""

    def finish(self) -> Recording:
        """Ends profiling."""


def shapes_text(tensors: Iterable[tuple[str, Iterable[object]]]) -> str | None:
    """Types and shapes, inputs first, as in `float32[1, 3], float32[1, 8]`."""
    return ", ".join(f"{kind}[{', '.join(map(str, dims))}]" for kind, dims in tensors) or None


def numbered(names: Iterable[str]) -> list[tuple[str, int]]:
    """Each name with the number of times that it came before, which tells repeats apart."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def by_occurrence(names: Sequence[str], call: Sequence[tuple[str, float]]) -> list[float]:
    """A call's times in the order of `names`, in which one name may stand for several steps."""
    times = dict(zip(numbered(name for name, _ in call), (ns for _, ns in call)))
    return [times.get(key, 0) for key in numbered(names)]
