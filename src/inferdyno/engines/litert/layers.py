"""LiteRT under its profiler. XNNPACK names only a kernel's kind, so its order must place it."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping, Sequence

from inferdyno.engines.litert.native import Event, ProfiledModel
from inferdyno.engines.profiling import Recording, by_occurrence
from inferdyno.spec.families import ACTIVATION, PRODUCT, family
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

DELEGATE = "xnnpack"


class KernelProfiler:
    """`operators` are the file's, by their indices in it."""

    def __init__(self, model: ProfiledModel, operators: Mapping[int, Step]) -> None:
        self._model, self._operators = model, operators
        self._calls: list[list[Event]] = []

    def run(self, _: None) -> None:
        self._model.run()

    def read(self) -> None:
        self._calls.append(self._model.take_events())

    def finish(self) -> Recording:
        events = self._calls[-1]
        tags = [event.tag for event in events]
        steps = _steps(events, self._operators)
        rows = []
        for call in self._calls:
            times = iter(by_occurrence(tags, [(event.tag, event.ns) for event in call]))
            rows.append([next(times) if step.count else 0 for step in steps])
        return Recording(steps, rows)


def _steps(events: Sequence[Event], operators: Mapping[int, Step]) -> list[Step]:
    """One for each event, and one of count 0 for each operator that XNNPACK merged away."""
    builtin = {event.operator for event in events}
    waiting = {index: step for index, step in operators.items() if index not in builtin}
    makers = {name: index for index, step in operators.items() for name in step.writes}
    done: set[int] = set()
    steps: list[Step] = []

    def needs(index: int) -> list[int]:
        """The operators that have not run, and without which this one cannot."""
        found, pending = set(), [index]
        while pending:
            for name in operators[pending.pop()].reads:
                if name in makers and makers[name] not in done and makers[name] not in found:
                    found.add(makers[name])
                    pending.append(makers[name])
        return sorted(found)

    def is_due(index: int) -> bool:
        """Products and the interpreter's own operators never vanish."""
        return all(i in waiting and family(waiting[i].kernel.op) != PRODUCT for i in needs(index))

    def take(index: int) -> None:
        for merged in (*needs(index), index):
            done.add(merged)
            step = waiting.pop(merged, None)
            if step and merged != index:
                steps.append(replace(step, kernel=replace(step.kernel, device=DELEGATE), count=0))

    for event in events:
        if event.operator is not None:
            if event.operator in operators:
                take(event.operator)
            step = operators.get(event.operator, Step(Kernel(event.tag, event.tag, "cpu")))
            steps.append(replace(step, kernel=replace(step.kernel, name=event.tag)))
            continue
        kind = family(event.tag)
        alike = (index for index, step in waiting.items() if family(step.kernel.op) == kind)
        index = next(alike, None) if kind == PRODUCT else next(filter(is_due, alike), None)
        if index is not None:
            take(index)
            kernel = replace(operators[index].kernel, name=event.tag, device=DELEGATE)
            steps.append(replace(operators[index], kernel=kernel))
        else:
            steps.append(_extra(event.tag, steps, waiting))
    return steps


def _extra(tag: str, before: Sequence[Step], waiting: Mapping[int, Step]) -> Step:
    """A kernel with no operator of its own: an activation, a conversion, or part of the next."""
    kernel = Kernel(tag, tag.partition(" (")[0], DELEGATE)
    if family(tag) in ("convert", "copy"):
        return Step(kernel, added=True)
    finishes_last = before and (family(tag) == ACTIVATION or not waiting)
    whole = before[-1] if finishes_last else next(iter(waiting.values()), Step(kernel))
    return Step(
        replace(kernel, precision=whole.kernel.precision), reads=whole.reads, writes=whole.writes
    )
