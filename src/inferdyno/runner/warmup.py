"""Finds how many calls a case needs to reach its steady speed."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

from inferdyno.runner.crew import Turn
from inferdyno.spec.events import WarmUp, is_quiet

_BLOCKS = 30
_FLAT = 1.05
_STEADY = 1.10
_EXTENSIONS = 3


def _level(blocks: Sequence[Turn]) -> int:
    """The lower quartile: noise only ever adds time."""
    medians = sorted(block.median_ns for block in blocks)
    return medians[len(medians) // 4]


def _is_flat(blocks: Sequence[Turn]) -> bool:
    """Whether the last third is level with the third before it. Too few blocks show no trend."""
    third = len(blocks) // 3
    if third < 2:
        return True
    middle, last = _level(blocks[-2 * third : -third]), _level(blocks[-third:])
    return max(middle, last) <= _FLAT * min(middle, last)


def _calls_to_settle(blocks: Sequence[Turn], steady_ns: float) -> int:
    """Up to the first steady block. Later slow ones are noise, as are disturbed ones."""
    calls = 0
    for block in blocks:
        if block.median_ns <= _STEADY * steady_ns:
            break
        calls = block.start + block.calls
    return calls


def watch_warm_up(take_turn: Callable[[int, float], Turn], calls: int, seconds: float) -> WarmUp:
    """Run a case for `calls` calls or `seconds`, and longer while its speed is still changing.

    `take_turn(calls, budget_s)` times one block of calls.
    """
    blocks: list[Turn] = []
    quiet: list[Turn] = []
    made, spent_s = 0, 0.0
    for stretch in range(1, _EXTENSIONS + 1):
        while not blocks or (made < calls * stretch and spent_s < seconds * stretch):
            block = take_turn(max(1, calls // _BLOCKS), seconds / _BLOCKS)
            blocks.append(block)
            made += block.calls
            spent_s += block.calls * block.median_ns / 1e9
        quiet = [block for block in blocks if is_quiet(block.lost_share)]
        if _is_flat(quiet):
            break
    evidence = quiet or blocks
    steady_ns = statistics.median_low(b.median_ns for b in evidence[-max(1, len(evidence) // 3) :])
    return WarmUp(_calls_to_settle(quiet, steady_ns), steady_ns, _is_flat(quiet))
