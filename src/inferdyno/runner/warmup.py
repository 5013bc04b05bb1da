"""Finds how many calls a case needs to reach its steady speed."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

from inferdyno.runner.handles import WorkerHandle
from inferdyno.spec.events import WarmUp, is_quiet
from inferdyno.spec.messages import ReadResident, Turn

_BLOCKS = 30
_FLAT = 1.05
_STEADY = 1.10
_EXTENSIONS = 3
_SPIKY = 1.08


def _level(blocks: Sequence[Turn]) -> int:
    """The lower quartile: noise only ever adds time."""
    medians = sorted(block.median_ns for block in blocks)
    return medians[len(medians) // 4]


def _trend(blocks: Sequence[Turn]) -> float:
    """The last third over the third before it. Too few blocks show no trend."""
    third = len(blocks) // 3
    return _level(blocks[-third:]) / _level(blocks[-2 * third : -third]) if third >= 2 else 1


def _is_speeding_up(blocks: Sequence[Turn]) -> bool:
    """Below all that came before: a mere return to an earlier speed is noise passing."""
    third = len(blocks) // 3
    earlier = min(block.median_ns for block in blocks[:-third]) if third >= 2 else 0
    return _trend(blocks) < 1 / _FLAT and _level(blocks[-third:]) * _FLAT < earlier


def is_steady(block: Turn, steady_ns: float) -> bool:
    """Whether these calls ran at the speed that the case settles to."""
    return block.median_ns <= _STEADY * steady_ns


def _calls_to_settle(blocks: Sequence[Turn], steady_ns: float) -> int:
    """Up to the first steady block. Later slow ones are noise, as are disturbed ones."""
    calls = 0
    for block in blocks:
        if is_steady(block, steady_ns):
            break
        calls = block.start + block.calls
    return calls


def watch_warm_up(take_turn: Callable[[int, float], Turn], calls: int, seconds: float) -> WarmUp:
    """Run a case for `calls` calls or `seconds`, and longer while it is still speeding up.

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
        if not _is_speeding_up(quiet):
            break
    evidence = quiet or blocks
    steady_ns = statistics.median_low(b.median_ns for b in evidence[-max(1, len(evidence) // 3) :])
    settled = 1 / _FLAT <= _trend(quiet) <= _FLAT
    spiky = sum(b.total_ns for b in quiet) > _SPIKY * sum(b.median_ns * b.calls for b in quiet)
    return WarmUp(_calls_to_settle(quiet, steady_ns), steady_ns, settled, spiky)


def watch_case(
    handle: WorkerHandle, calls: int, seconds: float, with_memory: bool
) -> tuple[WarmUp, tuple[tuple[int, float], ...]]:
    """Its warm-up; and after each block, the calls made so far and the MiB that it held."""
    resident = []

    def take_turn(calls: int, budget_s: float) -> Turn:
        turn = handle.turn(0, calls, budget_s, stay_awake=True)
        if with_memory and (mib := handle.ask(ReadResident(), stay_awake=True)):
            resident.append((turn.start + turn.calls, mib))
        return turn

    return watch_warm_up(take_turn, calls, seconds), tuple(resident)
