"""Finds the source tensor that each of a target's tensors stands for.

Taps are taken in order. Each is compared with what the next source nodes make of the taps that were
matched before it, so an error that it only inherits is no obstacle. Names settle what values leave
open, and a match is withdrawn if a later layer turns out not to have read it.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections import ChainMap, deque
from time import monotonic
from typing import Any, Collection, Iterable, Mapping, NamedTuple, Sequence

import numpy as np

from inferdyno.spec.families import MOVEMENT, family
from inferdyno.worker.tracing.network import Network, Sample
from inferdyno.worker.tracing.tensors import Layout, Tap, layouts, relative, squares

_PRODUCT_STEPS = 10
_NEAR, _FURTHER, _FAR = 19, 39, 79
"""How far ahead a tap is looked for, in nodes, of which a product counts as `_PRODUCT_STEPS`."""
_DOUBTFUL, _CLOSE, _LOOSE = 0.03, 0.1, 0.35
"""Relative errors. Unrelated tensors are about 1 apart."""
_FEWEST_VALUES, _DIGEST = 8, 8192
_STRAYS, _GUESSING_S = 6, 15.0


class Match(NamedTuple):
    """Which tap holds a source tensor, and how."""

    tap: int
    layout: Layout


class _Fit(NamedTuple):
    """The best sorts first."""

    distance: float
    unnamed: bool
    place: int
    tensor: str
    layout: Layout
    expected: Any


@functools.lru_cache(maxsize=256)
def _picks(shape: tuple[int, ...]) -> Any:
    return np.unravel_index(
        np.random.default_rng(0).integers(math.prod(shape), size=_DIGEST), shape
    )


def _digest(values: Any) -> Any:
    """The same few places of every tensor of one shape."""
    return values[_picks(values.shape)] if values.size > _DIGEST else values.flatten()


def _distance(ours: Any, theirs: Any) -> float:
    """A tensor that overflows in places is known by its other values."""
    finite = np.isfinite(ours) & np.isfinite(theirs)
    gap, whole = squares(ours[finite], theirs[finite])
    return relative(gap, whole) if whole else math.inf


def match(
    network: Network, sample: Sample, taps: Sequence[Tap], outputs: Mapping[str, int]
) -> dict[str, Match]:
    """By source tensor. `outputs` gives the taps that are known to be the model's outputs."""
    matcher = _Matcher(network, sample, taps)
    for number in range(len(taps)):
        matcher.take(number)
    found = {**matcher.matches, **{name: Match(tap, Layout()) for name, tap in outputs.items()}}
    # Engines round before or after a reshape as they please, so that is the next layer's doing.
    for name in sorted(found.keys() - sample.ends.keys(), key=network.maker.__getitem__):
        nodes = network.working([name], ChainMap(found, sample.known))
        moves = all(family(network.nodes[number].op) in MOVEMENT for number in nodes)
        if moves and matcher.fits[name].distance <= _LOOSE:
            del found[name]
    return found


class _Matcher:
    def __init__(self, network: Network, sample: Sample, taps: Sequence[Tap]) -> None:
        self.matches: dict[str, Match] = {}
        self.fits: dict[str, _Fit] = {}
        self._network, self._kinds, self._taps = network, sample.kinds, taps
        self._known = dict(sample.known)
        self._to_come = set(network.working(sample.ends, ()))
        self._live = set(network.inputs)
        """The tensors that have been passed, and that a node to come will read."""
        self._doubts: dict[str, set[str]] = {}
        """For a match that may be false: those that would go with it."""
        self._strays: deque[int] = deque(maxlen=_STRAYS)
        self._guessing_s = 0.0

    def take(self, number: int) -> None:
        """Match one more tap, if it stands for any tensor."""
        tap = self._taps[number]
        named = self._network.named(tap.names) & self._kinds.keys()
        if not tap.values.size or (tap.values.size < _FEWEST_VALUES and not named):
            return
        for reach in (_NEAR, _FAR):
            pool = [*self._live, *self._ahead(reach)]
            fits = self._fits(tap, {*pool, *named}, self._known, named)
            if fits and fits[0].distance <= _CLOSE:
                break
        best = fits[0] if fits else None
        best = self._without_doubts(tap, best, named) or best
        claimed = self._claimed(tap, fits, named.intersection(pool) - self._known.keys())
        if best and best.distance <= _LOOSE:
            # A tap that only repeats a tensor, under another's name, shows a layer doing nothing.
            self._accept(number, claimed if claimed and best.tensor in self._known else best)
        elif fit := self._after_a_stray(tap, named) or claimed:
            self._accept(number, fit)
        elif fits:
            self._strays.append(number)

    def _claimed(self, tap: Tap, fits: Sequence[_Fit], named: Collection[str]) -> _Fit | None:
        """The fit that its name alone asks for. Values that are far off cannot choose a layout."""
        for fit in (fit for fit in fits if fit.tensor in named):
            shape = self._kinds[fit.tensor][0]
            ways = layouts(tap.values.shape, shape)
            if fit.layout == (ways[1] if ways[1:] and tap.values.shape != shape else ways[0]):
                return fit
        return None

    def _ahead(self, reach: int) -> list[str]:
        """The tensors of the nodes to come that lie within reach, in order."""
        network, steps, found = self._network, dict.fromkeys(self._live, 0), []
        waiting = sorted({n for name in steps for n in network.readers[name]})
        seen = set(waiting)
        while waiting:
            number = heapq.heappop(waiting)
            node = network.nodes[number]
            before = max(steps.get(r, reach) for r in node.reads if r in network.varying)
            own = before + (_PRODUCT_STEPS if network.is_product(number) else 1)
            for name in node.writes if number in self._to_come and own <= reach else ():
                steps[name] = own
                found.append(name)
                for reader in set(network.readers[name]) - seen:
                    seen.add(reader)
                    heapq.heappush(waiting, reader)
        return found

    def _fits(
        self, tap: Tap, tensors: Iterable[str], known: Mapping[str, Any], named: Collection[str]
    ) -> list[_Fit]:
        """The best first. A tensor that has its match is tried both as expected and as found."""
        shapes = {name: self._kinds[name][0] for name in tensors if name in self._kinds}
        shapes = {name: shape for name, shape in shapes.items() if layouts(tap.values.shape, shape)}
        missing = shapes.keys() - known.keys()
        digests = [(n, _digest(x)) for n, x in self._network.run(missing, known) if n in missing]
        for name in shapes.keys() - missing:
            digests += [(name, self.fits[name].expected)] if name in self.fits else []
            digests.append((name, _digest(known[name])))
        ours = functools.lru_cache(None)(lambda way, shape: _digest(way.view(tap.values, shape)))
        fits = [
            _Fit(
                _distance(ours(layout, shapes[name]), expected),
                name not in named,
                self._network.maker.get(name, -1),
                name,
                layout,
                expected,
            )
            for name, expected in digests
            for layout in layouts(tap.values.shape, shapes[name])
        ]
        return sorted(fits, key=lambda fit: fit[:3])

    def _accept(self, number: int, fit: _Fit) -> None:
        network, name = self._network, fit.tensor
        if name in self._known:
            earlier = self.fits.get(name)
            if not (earlier and fit.expected is earlier.expected):
                return
            if fit.distance >= earlier.distance / 2:
                return
        nodes = network.working([name], self._known)
        reads = {read for each in nodes for read in network.nodes[each].reads}
        # Only a product that reads a tensor shows that its values mean what the source's do.
        confirms = any(map(network.is_product, nodes))
        doubts = {each for read in reads if not confirms for each in self._doubts.get(read, ())}
        self._doubts[name] = doubts | {name} if doubts or fit.distance > _DOUBTFUL else set()
        self.matches[name], self.fits[name] = Match(number, fit.layout), fit
        self._known[name] = self._as(number, name, fit.layout)
        self._to_come.difference_update(nodes)
        passed = self._live.union(*(network.nodes[each].writes for each in nodes))
        self._live = {n for n in passed if not self._to_come.isdisjoint(network.readers[n])}

    def _as(self, number: int, name: str, layout: Layout) -> Any:
        shape, dtype = self._kinds[name]
        return layout.view(self._taps[number].values, shape).astype(dtype, copy=False)

    def _without_doubts(self, tap: Tap, best: _Fit | None, named: Collection[str]) -> _Fit | None:
        """A much better fit that withdraws doubtful matches, as where a quantizer moved scales."""
        doubts = {each for name in self._live for each in self._doubts.get(name, ())}
        doubts &= self.matches.keys()
        if best is None or not doubts or best.distance < _DOUBTFUL:
            return None
        known = {name: value for name, value in self._known.items() if name not in doubts}
        pool = self._ahead(_NEAR if best.distance <= _CLOSE else _FAR)
        fits = self._fits(tap, pool, known, named)
        if not fits or fits[0].distance > min(best.distance / 2, _LOOSE):
            return None
        for number in self._network.needed([fits[0].tensor], known):
            for name in doubts.intersection(self._network.nodes[number].writes):
                del self.matches[name], self.fits[name], self._known[name], self._doubts[name]
        return fits[0]

    def _after_a_stray(self, tap: Tap, named: Collection[str]) -> _Fit | None:
        """A broken layer's tensor is like none of the source's, but a later product has read it."""
        started, trials = monotonic(), []
        near, further = self._ahead(_NEAR), self._ahead(_FURTHER)
        for stray in self._strays:
            for name in (name for name in near if name in self._kinds):
                if self._guessing_s + monotonic() - started > _GUESSING_S:
                    break
                for layout in layouts(self._taps[stray].values.shape, self._kinds[name][0]):
                    known = ChainMap({name: self._as(stray, name, layout)}, self._known)
                    fits = self._fits(tap, self._past_a_product(name, further), known, named)
                    trials += [(fit, stray, name, layout) for fit in fits[:1]]
        self._guessing_s += monotonic() - started
        least = min((fit.distance for fit, *_ in trials), default=math.inf)
        if least > _CLOSE:
            return None
        # Of the strays that lead here, the earliest is the first that went wrong.
        fit, stray, name, layout = next(t for t in trials if t[0].distance <= 1.5 * least + 1e-5)
        own = self._fits(self._taps[stray], [name], self._known, ())
        self._accept(stray, next(each for each in own if each.layout == layout))
        self._strays.clear()
        return fit

    def _past_a_product(self, start: str, tensors: Sequence[str]) -> list[str]:
        """Those of `tensors` to which a path leads from `start` through a product."""
        through = {start: False}
        for name in tensors:
            number = self._network.maker[name]
            if paths := [through[r] for r in self._network.nodes[number].reads if r in through]:
                through[name] = any(paths) or self._network.is_product(number)
        return [name for name, past in through.items() if past]
