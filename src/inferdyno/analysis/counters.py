"""From a tool's readings for each kernel to one figure a counter, in nvprof's units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.spec.counters import TOTALS, Formula, formula
from inferdyno.spec.profiles import KernelTime


def _sum(kernel: KernelTime, names: Sequence[str]) -> float | None:
    values = [kernel.counters.get(name) for name in names]
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) if len(numbers) == len(values) else None


def _of_kernel(kernel: KernelTime, recipe: Formula | None) -> float | None:
    if recipe is None:
        return None
    above, below = _sum(kernel, recipe.above), _sum(kernel, recipe.below) if recipe.below else 1
    return recipe.scale * above / below if above is not None and below else None


def in_our_names(
    kernels: Sequence[KernelTime], tool: str, counters: Sequence[str]
) -> list[KernelTime]:
    """Each kernel with those of `counters` that its readings give, for one launch."""
    renamed = []
    for kernel in kernels:
        values = {name: _of_kernel(kernel, formula(tool, name)) for name in counters}
        renamed.append(replace(kernel, counters={k: v for k, v in values.items() if v is not None}))
    return renamed


def for_one_call(kernels: Sequence[KernelTime], counter: str, calls: int) -> float | None:
    """A count adds up. A ratio is weighted by the kernels' times, or failing that by launches."""
    having = [(k, value) for k in kernels if (value := _sum(k, [counter])) is not None]
    if not having:
        return None
    if counter in TOTALS:
        return sum(value * (kernel.count or 1) for kernel, value in having) / calls
    timed = any(kernel.ms for kernel, _ in having)
    weighted = [((k.ms or 0) if timed else (k.count or 1), value) for k, value in having]
    return sum(weight * value for weight, value in weighted) / sum(w for w, _ in weighted)
