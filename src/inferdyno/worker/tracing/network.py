"""The source model as a graph, any part of which can be run on given values."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Collection, Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from inferdyno.engines.taps import Operations
from inferdyno.spec.families import PRODUCT, family

_SHAPES = ("shape", "shapeof", "size", "symsize", "symnumel")
_SMALL = 1 << 16


def is_real(value: Any) -> bool:
    """Whether it is a tensor of floats."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0


class Network:
    """Nodes go by their numbers, and tensors by their names."""

    def __init__(self, operations: Operations) -> None:
        self.inputs, self.outputs, self.nodes = operations
        self.maker = {name: n for n, node in enumerate(self.nodes) for name in node.writes}
        self.varying = set(self.inputs)
        """The tensors that depend on the inputs' values."""
        self.readers: defaultdict[str, list[int]] = defaultdict(list)
        """The nodes that take a varying tensor's values."""
        for number, node in enumerate(self.nodes):
            if family(node.op) not in _SHAPES:
                for name in self.varying.intersection(node.reads):
                    self.readers[name].append(number)
                    self.varying.update(node.writes)
        self._named = {node.name: node.writes[0] for node in self.nodes if node.writes}
        self._named.update((name, name) for name in self.maker)

    def is_product(self, number: int) -> bool:
        return family(self.nodes[number].op) == PRODUCT

    def named(self, names: Iterable[str]) -> set[str]:
        """The tensors that these may stand for. Converters add endings to names."""
        found = set()
        for name in names:
            ends = [len(name), *(mark.start() for mark in re.finditer(r"[_/:.]", name))]
            stems = (name[:end] for end in sorted(ends, reverse=True))
            found.add(next((self._named[stem] for stem in stems if stem in self._named), ""))
        return found & self.varying

    def needed(self, wanted: Iterable[str], known: Container[str]) -> list[int]:
        """The nodes that make `wanted`, even if those are known, from what is known. In order."""
        found, waiting = set(), [self.maker[name] for name in wanted if name in self.maker]
        while waiting:
            if (number := waiting.pop()) not in found:
                found.add(number)
                reads = self.nodes[number].reads
                waiting += (self.maker[r] for r in reads if r not in known and r in self.maker)
        return sorted(found)

    def working(self, wanted: Iterable[str], known: Container[str]) -> list[int]:
        """Those of `needed` that work on the inputs' values."""
        numbers = self.needed(wanted, known)
        return [n for n in numbers if not self.varying.isdisjoint(self.nodes[n].writes)]

    def run(self, wanted: Iterable[str], known: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Every tensor that is made on the way. Each is held only until its last reader."""
        order = self.needed(wanted, known)
        last = {name: number for number in order for name in self.nodes[number].reads}
        held: dict[str, Any] = {}
        for number in order:
            node = self.nodes[number]
            results = node.run([known[r] if r in known else held[r] for r in node.reads])
            held.update((name, y) for name, y in zip(node.writes, results) if name in last)
            for name in node.reads:
                if last[name] == number:
                    held.pop(name, None)
            yield from zip(node.writes, results)

    def values(self, wanted: Collection[str], known: Mapping[str, Any]) -> dict[str, Any]:
        """`wanted`, of which only those that are not known are computed."""
        missing = {name for name in wanted if name not in known}
        made = {name: value for name, value in self.run(missing, known) if name in missing}
        return {name: made[name] if name in missing else known[name] for name in wanted}

    def before_selections(self, selecting: Container[int], reals: Container[str]) -> list[str]:
        """The outputs, but in place of a selection's, the last floats that it is made from.

        Near ties reorder a selection, so the least error could move it far, or change its shape.
        """
        inexact = {name for name in self.inputs if name in reals}
        selected: set[str] = set()
        ends = dict.fromkeys(end for name in self.outputs for end in self._last_reals(name, reals))
        for number in self.working(self.outputs, ()):
            node = self.nodes[number]
            chooses = number in selecting and not inexact.isdisjoint(node.reads)
            if chooses or not selected.isdisjoint(node.reads):
                selected.update(node.writes)
                for name in self.varying.intersection(node.reads) - selected:
                    ends.update(dict.fromkeys(self._last_reals(name, reals)))
            elif not inexact.isdisjoint(node.reads) or any(name in reals for name in node.writes):
                inexact.update(node.writes)
        return [n for n in ends if n not in selected and n in reals and n in self.maker]

    def _last_reals(self, name: str, reals: Container[str]) -> list[str]:
        if name in reals:
            return [name]
        reads = (read for n in self.working([name], reals) for read in self.nodes[n].reads)
        return [read for read in reads if read in reals]


class Sample:
    """One request, and what the unchanged source makes of it on the way to `ends`."""

    def __init__(self, network: Network, inputs: Sequence[Any], ends: Sequence[str]) -> None:
        self.known = dict(zip(network.inputs, inputs))
        """The inputs, and the small tensors that their values do not change, such as shapes."""
        self.kinds = {n: (x.shape, x.dtype) for n, x in self.known.items() if is_real(x)}
        """The shape and type of each varying tensor of floats."""
        self.ends: dict[str, Any] = {}
        for name, value in network.run(ends, dict(self.known)):
            if name in network.varying and is_real(value):
                self.kinds[name] = (value.shape, value.dtype)
            elif name not in network.varying and getattr(value, "size", 0) < _SMALL:
                self.known[name] = value
            if name in ends:
                self.ends[name] = value
