"""Matches kernels that have no useful names to source nodes, by walking both graphs together."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from inferdyno.spec.families import PRODUCT, family
from inferdyno.spec.layers import SourceNode, Step
from inferdyno.spec.target import Kernel

_LOOK_AHEAD = 3
"""How many products deep to look, past any that the engine fused into a kernel before."""


def consumers_of(source: Sequence[SourceNode]) -> list[list[int]]:
    """For each node, those that read its values."""
    consumers: list[list[int]] = [[] for _ in source]
    for index, node in enumerate(source):
        for read in node.reads if node.varies else ():
            consumers[read].append(index)
    return consumers


def seeds_by_order(
    steps: Sequence[Step],
    source: Sequence[SourceNode],
    producers: Sequence[Sequence[int]],
    wanted: Container[int],
) -> list[set[int]]:
    """For each wanted step, the first free node of its kind after those of its producers."""
    walk = _Walk(source)
    heights = _heights([step.kernel.op for step in steps], producers)
    # Where the engine fused products together, its heights say nothing of the source's.
    comparable = max(heights, default=0) == max(walk.heights, default=0)
    seeds: list[set[int]] = []
    reached: list[set[int]] = []
    for index, step in enumerate(steps):
        tips = set[int]().union(*(reached[producer] for producer in producers[index]))
        height = heights[index] if comparable else None
        node = walk.claim(step.kernel, tips, height) if index in wanted else None
        seeds.append(set() if node is None else {node})
        reached.append(seeds[-1] or tips)
    return seeds


def _heights(ops: Sequence[str], reads: Sequence[Sequence[int]]) -> list[int]:
    """The most products on any path from each to the end, which tells parallel branches apart."""
    heights = [0] * len(ops)
    for index in reversed(range(len(ops))):
        heights[index] += family(ops[index]) == PRODUCT
        for read in reads[index]:
            heights[read] = max(heights[read], heights[index])
    return heights


class _Walk:
    def __init__(self, source: Sequence[SourceNode]) -> None:
        self._source, self._consumers = source, consumers_of(source)
        self._kinds = [family(node.op) for node in source]
        self._free = {index for index, node in enumerate(source) if node.varies}
        self._firsts = [i for i in self._free if self._free.isdisjoint(source[i].reads)]
        reads = [node.reads if node.varies else () for node in source]
        self.heights = _heights([node.op for node in source], reads)

    def claim(self, kernel: Kernel, tips: set[int], height: int | None) -> int | None:
        kind = family(kernel.op)
        ahead = self._ahead(self._after(tips) if tips else self._firsts)
        if kind == PRODUCT:
            node = self._product(kernel.macs, ahead, height)
        else:
            alike = (n for n in ahead if self._kinds[n] == kind)
            node = next(
                (n for n in alike if not any(map(self._waits, self._source[n].reads))), None
            )
        if node is not None:
            self._free.remove(node)
        return node

    def _after(self, nodes: Iterable[int]) -> list[int]:
        return [consumer for node in nodes for consumer in self._consumers[node]]

    def _waits(self, node: int) -> bool:
        """Whether it is a product that no kernel has computed yet."""
        return node in self._free and self._kinds[node] == PRODUCT

    def _ahead(self, starts: Sequence[int]) -> list[int]:
        """The free nodes from these on, up to and including the next free products."""
        seen, pending = set(starts), list(starts)
        while pending:
            if not self._waits(node := pending.pop()):
                fresh = [each for each in self._consumers[node] if each not in seen]
                seen.update(fresh)
                pending += fresh
        return sorted(seen & self._free)

    def _product(self, macs: int, ahead: Sequence[int], height: int | None) -> int | None:
        """An engine may pad a product's channels, or fuse attention's two, but never does less."""

        def excess(node: int) -> float:
            return macs / self._source[node].macs if macs and self._source[node].macs else 1

        nearest = products = list(filter(self._waits, ahead))
        for _ in range(_LOOK_AHEAD):
            if fitting := [node for node in products if 1 <= excess(node) <= 2]:
                return min(fitting, key=lambda node: (excess(node), self.heights[node] != height))
            products = list(filter(self._waits, self._ahead(self._after(products))))
        return min((node for node in nearest if excess(node) > 1), key=excess, default=None)
