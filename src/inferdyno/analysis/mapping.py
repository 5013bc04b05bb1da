"""Ties an engine's kernels to the source nodes that they compute. docs/profile.md has the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from inferdyno.analysis.mapping_order import consumers_of, seeds_by_order
from inferdyno.spec.families import ACTIVATION, MOVEMENT, PRODUCT, family
from inferdyno.spec.layers import SourceNode, Step


@dataclass(frozen=True)
class Ties:
    """For each step, its source nodes in order, and whether the engine added it."""

    nodes: Sequence[tuple[int, ...]]
    added: Sequence[bool]
    by_order: bool
    """The engine's names were of no use, so operators were matched by order, kind and size."""


def tie(steps: Sequence[Step], source: Sequence[SourceNode], *, names_kept: bool) -> Ties:
    """`names_kept` is false where a conversion may have given the source's names to other nodes."""
    wholes, producers = _wholes(steps), _producers(steps)
    seeds = _seeds_by_name(steps, source) if names_kept else [set() for _ in steps]
    deciding = [i for i, step in enumerate(steps) if family(step.kernel.op) == PRODUCT]
    deciding = deciding or [i for i, step in enumerate(steps) if not step.added]
    by_order = 2 * sum(bool(seeds[wholes[i]]) for i in deciding) < len(deciding)
    if by_order:
        leaders = [i for i, whole in enumerate(wholes) if i == whole and not steps[i].added]
        seeds = seeds_by_order(steps, source, producers, set(leaders))
    owners = _owners(steps, source, seeds, by_order)
    nodes: list[set[int]] = [set() for _ in steps]
    for node, some in owners.items():
        for index in some:
            nodes[index].add(node)
    nodes = [nodes[index] | nodes[whole] for index, whole in enumerate(wholes)]
    added = [
        step.added or (bool(owners) and not own and family(steps[whole].kernel.op) in MOVEMENT)
        for step, own, whole in zip(steps, nodes, wholes, strict=True)
    ]
    nodes = _with_pieces(nodes, producers, wholes)
    tied = [() if extra else tuple(sorted(own)) for own, extra in zip(nodes, added, strict=True)]
    return Ties(tied, added, by_order and bool(owners))


def _wholes(steps: Sequence[Step]) -> list[int]:
    """For each step, the main one of those that make up its operator: usually itself."""
    main: dict[tuple[str, ...], int] = {}

    def weight(index: int) -> tuple[bool, bool]:
        return family(steps[index].kernel.op) == PRODUCT, bool(steps[index].tensors)

    for index, step in enumerate(steps):
        main[step.writes] = max(main.get(step.writes, index), index, key=weight)
    return [main[step.writes] if step.writes else index for index, step in enumerate(steps)]


def _producers(steps: Sequence[Step]) -> list[list[int]]:
    writers: defaultdict[str, list[int]] = defaultdict(list)
    producers = []
    for index, step in enumerate(steps):
        producers.append([writer for name in step.reads for writer in writers[name]])
        for name in step.writes:
            writers[name].append(index)
    return producers


def _seeds_by_name(steps: Sequence[Step], source: Sequence[SourceNode]) -> list[set[int]]:
    nodes = {node.name: index for index, node in enumerate(source)}
    tensors = {name: index for index, node in enumerate(source) for name in node.tensors}

    def find(name: str) -> int | None:
        """Engines name a node's parts and its fusions by adding to its path."""
        while name and name not in nodes and name not in tensors:
            name = name.rpartition("/")[0]
        return nodes.get(name, tensors.get(name))

    seeds = []
    for step in steps:
        found = {*map(find, step.nodes), *map(tensors.get, step.tensors)}
        seeds.append(set() if step.added else {node for node in found if node is not None})
    return seeds


def _owners(
    steps: Sequence[Step], source: Sequence[SourceNode], seeds: Sequence[set[int]], by_order: bool
) -> dict[int, list[int]]:
    """The steps of each node: those seeded with it, or the one that it must be fused into."""
    owners: dict[int, list[int]] = {}
    for index, own in enumerate(seeds):
        for node in own:
            owners.setdefault(node, []).append(index)
    seeded, consumers = set(owners), consumers_of(source)
    for index, (step, own) in enumerate(zip(steps, seeds, strict=True)):
        last = max(own, default=None)
        for op in step.then if last is not None else ():
            following = (n for n in consumers[last or 0] if family(source[n].op) == family(op))
            if (node := next((n for n in following if n not in seeded), None)) is not None:
                # Of two steps that could have fused a sum, only the later has both its terms.
                owners[node], last = [index], node
    for number, each in enumerate(source):
        reads = [read for read in each.reads if source[read].varies]
        if number not in owners and len(reads) == 1 and reads[0] in owners:
            kind, is_bias = family(each.op), by_order and family(source[reads[0]].op) == PRODUCT
            if kind in (ACTIVATION, "batchnorm") or (is_bias and kind == "add"):
                owners[number] = owners[reads[0]]
    for number in reversed(range(len(source))):
        if source[number].varies and number not in owners:
            later = [min(owners[n]) for n in consumers[number] if n in owners]
            owners.update({number: [min(later)]} if later else {})
    return owners


def _with_pieces(
    nodes: Sequence[set[int]], producers: Sequence[Sequence[int]], wholes: Sequence[int]
) -> list[set[int]]:
    """A step with no node is a piece of one that the engine took apart, and that the next ends."""
    result, feeds = list(nodes), dict[int, set[int]]()
    for index in reversed(range(len(nodes))):
        result[index] = nodes[index] or feeds.get(index, set())
        feeds.update(dict.fromkeys(producers[index] if result[index] else (), result[index]))
    for index, whole in enumerate(wholes):
        result[index] = result[index] or result[whole] or _last(result[i] for i in producers[index])
    return result


def _last(sets: Iterable[set[int]]) -> set[int]:
    return max(filter(None, sets), key=max, default=set())
