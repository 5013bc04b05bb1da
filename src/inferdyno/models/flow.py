"""Follows the inputs' values through a graph of any format, to see what they decide."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from inferdyno.models.roles import role_of

Kind: TypeAlias = Literal[
    "shape",  # reads its input's shape, never its values
    "view",  # hands on its inputs' values, plus `amount`
    "lookup",  # its first input indexes a table of `amount` rows
    "divide",  # its first input is a divisor
    "equals",  # its first input is compared with `amount`
    "rank",  # top-k, arg-max
    "filter",  # a selection whose size, and so whose cost, depends on the values
    "control",  # its inputs choose a branch, end a loop or give a size
    "other",
]

_DIVISORS = range(1, 10)


@dataclass(frozen=True)
class Step:
    """One operator, with the names of its tensors."""

    op: str
    kind: Kind
    inputs: Sequence[str]
    outputs: Sequence[str]
    amount: int | None = None
    name: str = ""
    """Set on one step for each operator: what the file calls it."""
    tensor_names: Sequence[str] = ()
    """What the file calls the outputs, where `outputs` holds keys of the reader's own."""


@dataclass(frozen=True)
class Flow:
    """What the inputs' values decide."""

    valid: Mapping[str, range] = field(default_factory=dict)
    """The values that an integer input may take, where the graph limits them."""
    expected: Mapping[str, int] = field(default_factory=dict)
    """The first number that the graph compares an input with, as a sample rate with 16000."""
    selects: bool = False
    data_dependent: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The operators whose time depends on values, each with the inputs that reach it."""
    operators: Sequence[Step] = field(default=(), repr=False, compare=False)
    """The steps that have names."""
    varying: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The tensors that depend on the inputs' values."""


def follow(steps: Sequence[Step], inputs: Sequence[str], outputs: Iterable[str]) -> Flow:
    """`steps` must be in an order in which they can run."""
    reached = {name: frozenset([name]) for name in inputs if role_of(name) != "cache-flag"}
    selected: set[str] = set()
    dependent: dict[str, frozenset[str]] = {}
    for step in steps:
        sources = frozenset[str]().union(*(reached.get(name, ()) for name in step.inputs))
        if step.kind == "shape" or not sources:
            continue
        reached.update(dict.fromkeys(step.outputs, sources))
        if step.kind in ("rank", "filter") or not selected.isdisjoint(step.inputs):
            selected.update(step.outputs)
        if step.kind in ("filter", "control"):
            dependent[step.op] = dependent.get(step.op, frozenset()) | sources
    return Flow(
        *_values(steps, inputs),
        not selected.isdisjoint(outputs),
        dependent,
        [step for step in steps if step.name],
        frozenset(reached),
    )


def overlap(first: range, second: range) -> range:
    """The values in both, or `first` if there are none."""
    return range(max(first.start, second.start), min(first.stop, second.stop)) or first


def _values(
    steps: Iterable[Step], inputs: Sequence[str]
) -> tuple[dict[str, range], dict[str, int]]:
    """`Flow.valid` and `Flow.expected`."""
    # For each tensor: the inputs whose values it holds, and what has been added to them.
    copies = {name: {name: 0} for name in inputs}
    valid: dict[str, range] = {}
    expected: dict[str, int] = {}
    for step in steps:
        if step.kind == "view":
            held = {
                source: offset + (step.amount or 0)
                for name in step.inputs
                for source, offset in copies.get(name, {}).items()
            }
            copies.update(dict.fromkeys(step.outputs, held))
        elif step.kind == "divide" or (step.kind == "lookup" and step.amount):
            limit = range(step.amount) if step.amount else _DIVISORS
            for source, offset in copies.get(step.inputs[0], {}).items():
                if allowed := range(max(0, limit.start - offset), limit.stop - offset):
                    valid[source] = overlap(valid.get(source, allowed), allowed)
        elif step.kind == "equals" and step.amount is not None:
            for source, offset in copies.get(step.inputs[0], {}).items():
                expected.setdefault(source, step.amount - offset)
    return valid, expected
