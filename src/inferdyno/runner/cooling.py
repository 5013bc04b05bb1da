"""Lets a hot board cool before each stretch of work, and records its state around that work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from inferdyno.host.boards.health import Sensors
from inferdyno.host.sites import Site
from inferdyno.spec.boards import HEAT, BoardState, Sensed
from inferdyno.spec.plan import Progress
from inferdyno.store.writer import RunWriter

HOT_C, COOL_C = 70.0, 65.0
"""A Raspberry Pi 4 or 5 lowers its clocks from 80 °C, so this leaves a replicate 10 °C."""
_STEP_S = 2.0
_LEVEL_S, _LEVEL_C = 30.0, 1.0
"""A board that loses less than this in that time is as cool as it gets."""
_MOST_S = 300.0


class Cooling:
    """Does nothing on this machine."""

    def __init__(self, site: Site, writer: RunWriter, report: Callable[[Progress], None]) -> None:
        self._site, self._writer, self._report = site, writer, report
        self._sensors = site.keep(Sensors) if site.address else None
        self._cool_c, self._told, self._inside = COOL_C, False, False
        self._heat_passes = True
        self.waited_s = 0.0

    def _read(self, after_s: float = 0, *, since_last: bool = False) -> BoardState:
        return self._site.call(Sensors.read, self._sensors, after_s, since_last)

    def _is_above(self, state: BoardState, limit_c: float) -> bool:
        throttled = self._heat_passes and HEAT in (state.throttling or ())
        return throttled or (state.temperature_c or 0) > limit_c

    def _cooled(self) -> tuple[BoardState, float]:
        """The board when work may start, and the seconds that it took to get so."""
        state, waited_s = self._read(), 0.0
        if not self._is_above(state, self._cool_c + HOT_C - COOL_C):
            return state, 0
        fell_at_s, fell_to_c = 0.0, state.temperature_c or 0
        while self._is_above(state, self._cool_c):
            now_c = state.temperature_c or 0
            if now_c <= fell_to_c - _LEVEL_C:
                fell_at_s, fell_to_c = waited_s, now_c
            if waited_s - fell_at_s >= _LEVEL_S or waited_s >= _MOST_S:
                self._cool_c = max(self._cool_c, now_c)
                self._heat_passes &= HEAT not in (state.throttling or ())
                break
            degrees = f" from {now_c:.0f} °C" if now_c else ""
            self._report(Progress(f"Letting the board cool{degrees}", lasting=not self._told))
            self._told = True
            state, waited_s = self._read(_STEP_S), waited_s + _STEP_S
        return state, waited_s

    @contextlib.contextmanager
    def around(self, cases: Sequence[int]) -> Iterator[None]:
        """Work on these cases. Of nested blocks, the outermost counts."""
        if self._sensors is None or self._inside:
            yield
            return
        before, waited_s = self._cooled()
        self.waited_s += waited_s
        self._inside = True
        try:
            yield
        finally:
            self._inside = False
        self._writer.append(Sensed(tuple(cases), before, self._read(since_last=True), waited_s))
