"""Multiply-accumulates of the products that several formats share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from inferdyno.models.graph import Shape


def attention_macs(query: Shape, keys: int, output: Shape) -> int:
    """Both products of scaled dot-product attention over `keys` positions, with no masking."""
    return (math.prod(query) + math.prod(output)) * keys


def einsum_macs(equation: str, shapes: Sequence[Shape]) -> int | None:
    """None for three operands or more, whose cost depends on the order that an engine picks."""
    if len(shapes) != 2:
        return 0 if len(shapes) < 2 else None
    sizes: dict[str | int, int] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, shape in zip(terms, shapes, strict=False):
        before, _, after = term.partition("...")
        labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = max(sizes.get(label, 0), size)
    return math.prod(sizes.values())


def total_macs(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if any count is missing: a partial total would pass for a true one."""
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
