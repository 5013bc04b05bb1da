"""How far each layer's own error moves the model's outputs.

Step k gives the source the target's tensors for the first k layers, and runs the rest. Step 0 is
the reference and the last is the target. Two neighbours differ only in who computed one layer, on
the same inputs, so their difference is that layer's own error as it reaches the outputs.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections import ChainMap, defaultdict
from time import monotonic
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from inferdyno.worker.tracing.matching import Match
from inferdyno.worker.tracing.network import Network, Sample
from inferdyno.worker.tracing.tensors import Tap, layouts, relative, squares

_SKETCH = 1 << 14


class Effect(NamedTuple):
    """One layer, or several that there was no time to tell apart. NaN or infinity gives None."""

    nodes: Sequence[int]
    layers: int
    error: float | None
    added: float | None


@functools.lru_cache(maxsize=16)
def _signs(size: int) -> Any:
    return np.random.default_rng(0).integers(2, size=size, dtype=np.int8) * 2 - 1


def _sketch(values: Any, right: Any) -> Any:
    """Their difference, folded with random signs, which keeps distances to within about 1%."""
    gap = np.where(np.isfinite(right), values.astype(np.float64) - right, 0).reshape(-1)
    if gap.size <= _SKETCH:
        return gap
    return np.pad(gap * _signs(gap.size), (0, -gap.size % _SKETCH)).reshape(-1, _SKETCH).sum(0)


def _gaps(before: Sequence[Any], after: Sequence[Any]) -> Any:
    """Each output's sum of squares: infinite where it stops being finite, and NaN from then on."""
    if not all(np.isfinite(each).all() for each in before):
        return np.full(len(before), np.nan)
    sums = np.array([np.square(b - a).sum() for a, b in zip(before, after)])
    return np.where(np.isfinite(sums), sums, np.inf)


def _worst(gaps: Any, wholes: Any) -> float:
    return float(np.sqrt(gaps / np.where(wholes > 0, wholes, 1)).max())


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Effects:
    """Pools samples. The first decides, within `budget_s`, which layers are told apart."""

    def __init__(self, network: Network, matches: Mapping[str, Match], budget_s: float) -> None:
        self._network, self._matches, self._budget_s = network, matches, budget_s
        place = network.maker.__getitem__
        self._layers = [
            list(some) for _, some in itertools.groupby(sorted(matches, key=place), place)
        ]
        self._spans: list[tuple[int, int]] = []
        self._errors: defaultdict[str, Any] = defaultdict(lambda: np.zeros(2))
        self._added: Any = 0
        self._total: Any = 0
        self._wholes: Any = 0
        self._fixed: Mapping[str, Any] = {}

    def add(self, sample: Sample, taps: Sequence[Tap]) -> bool:
        """Returns whether the outputs are finite, without which more samples add nothing."""
        network, found = self._network, self._found(sample, taps)
        for name, right in network.run(found, sample.known):
            if name in found:
                self._errors[name] += squares(found[name], right)

        @functools.lru_cache(maxsize=None)
        def step(count: int) -> list[Any]:
            given = {n: found[n] for layer in self._layers[:count] for n in layer if n in found}
            ends = network.values(sample.ends, {**sample.known, **given}) if count else sample.ends
            return [_sketch(ends[name], right) for name, right in sorted(sample.ends.items())]

        wholes = np.array([squares(right, right)[1] for _, right in sorted(sample.ends.items())])
        if not self._spans:
            self._fixed = dict.fromkeys(sample.known)
            self._spans = self._split(lambda a, b: _worst(_gaps(step(a), step(b)), wholes))
        self._added = self._added + np.array([_gaps(step(a), step(b)) for a, b in self._spans])
        self._total = self._total + _gaps(step(0), step(len(self._layers)))
        self._wholes = self._wholes + wholes
        return self.output_error() is not None

    def output_error(self) -> float | None:
        """Of the worst output."""
        return _finite(_worst(self._total, self._wholes))

    def effects(self) -> Iterator[Effect]:
        """In order, up to the first that gives NaN or infinity."""
        known = ChainMap(dict(self._matches), dict(self._fixed))
        for (first, end), gaps in zip(self._spans, self._added):
            tensors = [name for layer in self._layers[first:end] for name in layer]
            error = relative(*np.sum([self._errors[name] for name in self._layers[end - 1]], 0))
            added = _finite(_worst(gaps, self._wholes))
            yield Effect(self._network.working(tensors, known), end - first, _finite(error), added)
            if added is None:
                return

    def _found(self, sample: Sample, taps: Sequence[Tap]) -> dict[str, Any]:
        """The target's value for each matched tensor."""
        found = {}
        for name, (number, layout) in self._matches.items():
            if name in sample.kinds and number < len(taps):
                (shape, dtype), values = sample.kinds[name], taps[number].values
                if layout in layouts(values.shape, shape):
                    found[name] = layout.view(values, shape).astype(dtype, copy=False)
        return found

    def _split(self, moved: Callable[[int, int], float]) -> list[tuple[int, int]]:
        """Halves the span that moves the outputs most, so the worst layers come out first."""
        until = monotonic() + self._budget_s
        done: list[tuple[int, int]] = []
        waiting = [(0.0, 0, len(self._layers))]
        while waiting:
            _, first, end = heapq.heappop(waiting)
            # However late it is, the worst span is followed down to one layer.
            if end - first == 1 or (done and monotonic() > until):
                done.append((first, end))
                continue
            for half in ((first, (first + end) // 2), ((first + end) // 2, end)):
                size = moved(*half)
                heapq.heappush(waiting, (0.0 if math.isnan(size) else -size, *half))
        return sorted(done)
