"""One slice of a case's long use."""

from __future__ import annotations

import gc

from inferdyno.spec.messages import Endure, ServeSlice, Turn
from inferdyno.worker.load import serve_slice
from inferdyno.worker.session import Session


def endure(session: Session, request: Endure) -> Turn:
    gc.enable()  # Garbage that an application would collect is no leak.
    one = request.slice
    turn = serve_slice(session, one) if isinstance(one, ServeSlice) else session.time_slice(one)
    del session.durations[turn.start :]
    return turn
