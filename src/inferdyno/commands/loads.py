"""Checks the flags for load, and gives the method that measures under it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from inferdyno.spec.errors import UsageError
from inferdyno.spec.load import Load

ARRIVALS = ("fixed", "poisson")
MAX_CONCURRENCY = 256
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


def check_load(
    concurrency: Sequence[int],
    rate: float | None,
    arrivals: str | None,
    deadline: float | None,
    turns: int,
) -> None:
    """Raises UsageError."""
    for count in concurrency:
        if not isinstance(count, int) or not 1 <= count <= MAX_CONCURRENCY:
            raise UsageError(
                f"--concurrency is {count!r}. Give a whole number from 1 to {MAX_CONCURRENCY}."
            )
    if arrivals not in (None, *ARRIVALS):
        raise UsageError(f"--arrivals is {arrivals!r}. Choose from: {', '.join(ARRIVALS)}.")
    if (arrivals or deadline) and rate is None:
        raise UsageError("--arrivals and --deadline are for paced load. Add --rate.")
    if rate is not None and rate < 0.1:
        raise UsageError(f"--rate is {rate:g}, which would take too long. Give 0.1 or more.")
    if turns > 1 and (concurrency or rate):
        raise UsageError("Shapes take turns one call at a time. Drop --concurrency and --rate.")


def load_method(load: Load) -> dict[str, Any]:
    """Long slices, since a queue or a set of streams needs time to fill."""
    shared = {"load": load, "rewarm_s": 0.03, "canary": False, "patience_s": 0.0, "turns_s": 60.0}
    if load.rate_hz is None:
        return {**shared, "slice_s": 0.2, "rounds": 3}
    return {**shared, "slice_s": min(max(_PACED_REQUESTS / load.rate_hz, 0.5), 3.0), "rounds": 1}
