"""What adapters hand over to find errors: a target's inner tensors, and a source node by node."""

from __future__ import annotations

from typing import Any, Callable, List, NamedTuple, Sequence

from inferdyno.engines.interface import Arrays

Keep = Callable[[Sequence[str], Any], None]
"""Takes a tensor's names, if it has any, and its real values as floats, in any order of axes."""
Tapper = Callable[[Arrays, Keep], List[Any]]
"""Runs once on the arrays of `put`, and returns what `get` would.

It gives `Keep` the tensors that its kernels write, in the order in which they are made.
"""


class Operation(NamedTuple):
    """One node of a source model, which holds its own weights."""

    name: str
    op: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    run: Callable[[Sequence[Any]], Sequence[Any]]
    """From values for `reads`, which it must not change, to those of `writes`."""


class Operations(NamedTuple):
    """A source model, with its inputs and outputs in the artifact's order."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[Operation]
    """In an order in which they can run."""
