"""The shapes that take turns, and the method that measures under load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from inferdyno.spec.errors import UsageError
from inferdyno.spec.load import Load

_PACED_REQUESTS = 200
"""A queue starts empty, and needs about this many to show its steady length."""

Sizes = tuple[dict[str, tuple[int, ...]], dict[str, int]]
"""One value of each `--shape` and each `--dim`."""


def sizes_in_turn(shapes: Mapping[str, Any], dims: Mapping[str, Any]) -> tuple[Sizes, ...]:
    """Names with several values advance together, and the rest stay as they are."""
    shape_lists = {
        name: [tuple(s) for s in value]
        if any(isinstance(s, Sequence) for s in value)
        else [tuple(value)]
        for name, value in shapes.items()
    }
    dim_lists = {name: list(v) if isinstance(v, Sequence) else [v] for name, v in dims.items()}
    counts = {len(values) for values in (*shape_lists.values(), *dim_lists.values())} - {1}
    if len(counts) > 1 or 0 in counts:
        raise UsageError("Give each --shape and --dim one value, or all the same number of them.")
    return tuple(
        (
            {name: values[turn % len(values)] for name, values in shape_lists.items()},
            {name: values[turn % len(values)] for name, values in dim_lists.items()},
        )
        for turn in range(max(counts, default=1))
    )


def load_method(load: Load) -> dict[str, Any]:
    """Long slices, since a queue or a set of streams needs time to fill."""
    shared = {"load": load, "rewarm_s": 0.03, "canary": False, "patience_s": 0.0, "turns_s": 60.0}
    if load.rate_hz is None:
        return {**shared, "slice_s": 0.2, "rounds": 3}
    return {**shared, "slice_s": min(max(_PACED_REQUESTS / load.rate_hz, 0.5), 3.0), "rounds": 1}
