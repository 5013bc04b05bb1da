"""How hot a board ran while a case was on it, and whether it lowered its clocks."""

from __future__ import annotations

from dataclasses import replace

from inferdyno.spec.boards import ADVICE, BoardState, Sensed
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Result
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal


def with_board(row: Result, journal: Journal, case: int) -> Result:
    """Unchanged for a case that ran on no board."""
    stretches = [event for event in journal.events(Sensed) if case in event.cases]
    if not stretches:
        return row
    states = [state for event in stretches for state in (event.before, event.after)]
    hottest = max((s.temperature_c for s in states if s.temperature_c is not None), default=None)
    known = [state.throttling for state in states if state.throttling is not None]
    causes = tuple(sorted({cause for each in known for cause in each}))
    modes = ", ".join(dict.fromkeys(state.power_mode for state in states if state.power_mode))
    row = replace(row, board=BoardState(hottest, causes if known else None, modes or None))
    if not causes:
        return row
    message = f"The board lowered its clocks for {' and '.join(causes)} while this case ran."
    notice = Notice(
        Code.BOARD_THROTTLED, " ".join([message, *filter(None, map(ADVICE.get, causes))])
    )
    return replace(row, warnings=(*row.warnings, notice))
