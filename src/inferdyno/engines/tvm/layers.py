"""TVM's fused functions, timed from its virtual machine's hook: the wheel has no profiler."""

from __future__ import annotations

import re
from dataclasses import replace
from time import perf_counter_ns
from typing import Any, Callable, Sequence

from inferdyno.engines.profiling import Recording, by_occurrence, numbered
from inferdyno.spec.layers import Step


class HookProfiler:
    """`steps` are the calls in the main function, and `listing` is its text."""

    def __init__(
        self, machine: Any, call: Callable[[], object], steps: Sequence[Step], listing: str
    ) -> None:
        self._call, self._steps, self._listing = call, steps, listing
        self._calls: list[list[tuple[str, float]]] = [[]]
        self._started = 0
        machine.set_instrument(self._hook)

    def _hook(self, _function: Any, name: str, before: bool, *_: Any) -> int:
        if before:
            self._started = perf_counter_ns()
        else:
            self._calls[-1].append((name, perf_counter_ns() - self._started))
        return 0  # VMInstrumentReturnKind.NO_OP

    def run(self, _: None) -> object:
        return self._call()

    def read(self) -> None:
        self._calls.append([])

    def finish(self) -> Recording:
        calls = [[(str(name), ns) for name, ns in call] for call in self._calls[:-1]]
        names = [step.kernel.name for step in self._steps]
        # A reshape becomes a view, and calls no function.
        ran = set(numbered(name for name, _ in calls[-1]))
        steps = [replace(s, count=int(key in ran)) for s, key in zip(self._steps, numbered(names))]
        rows = [by_occurrence(names, call) for call in calls]
        return Recording(steps, rows, (".py", self._listing.encode()))


def fused_operators(function: str) -> list[str]:
    """Such as conv2d, add and relu for `fused_conv2d1_add1_relu1`."""
    name = function[len("fused_") :] if function.startswith("fused_") else function
    name = re.sub(r"(?<=[a-z])\d+(?=_|$)|\btir_|(?<=_)tir_", "", name)
    # The underscores inside an operator's own name do not part two operators.
    inside = r"(max|avg|adaptive|strided|layer|batch|expand|permute|broadcast|split|leaky)_"
    return re.sub(inside, r"\1", name).split("_")
