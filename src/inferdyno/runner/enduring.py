"""Slices with no pause between them, in one call on the worker's site."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from inferdyno.host.workers import WorkerError
from inferdyno.runner.handles import WorkerHandle
from inferdyno.spec.messages import Endure, ReadResident, TimeSlice, Turn
from inferdyno.spec.plan import Failure


def endure(
    handle: WorkerHandle, request: Endure, seconds: float, most_mib: float
) -> tuple[list[tuple[float, Turn, float]], Failure | None]:
    """Each slice, between the seconds gone and the MiB held after it; and any failure.

    It ends early once the process holds more than `most_mib`.
    """
    slices: list[tuple[float, Turn, float]] = []
    started = time.monotonic()
    try:
        while not slices or (slices[-1][0] < seconds and not slices[-1][2] > most_mib):
            turn = handle.ask(request, stay_awake=True)
            mib = handle.ask(ReadResident(), stay_awake=True) or math.nan
            slices.append((time.monotonic() - started, turn, mib))
            if not isinstance(piece := request.slice, TimeSlice):
                request = Endure(replace(piece, first=piece.first + turn.calls))
    except WorkerError as error:
        return slices, error.failure
    return slices, None


def in_turn(handles: Sequence[WorkerHandle], request: Endure) -> list[Turn]:
    """One round. Raises WorkerError."""
    return [handle.ask(request) for handle in handles]
