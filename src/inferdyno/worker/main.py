"""The request loop: one JSON line in, one JSON line out, until the pipe closes."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import traceback
from typing import IO, Any

from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.messages import GREETING
from inferdyno.worker import discovery

_REASON_LENGTH = 400


def _take_private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the pipes for ourselves: whatever a native library prints then goes to the log."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _failure(error: Exception) -> dict[str, str]:
    text = " ".join(str(error).split())[:_REASON_LENGTH]
    if isinstance(error, UnsupportedError):
        return {"status": "unsupported", "reason": text}
    if isinstance(error, UnavailableError):
        return {"status": "unavailable", "reason": text}
    return {"status": "failed", "reason": f"{type(error).__name__}: {text}"}


class _Requests:
    """Routes a request. NumPy is imported at the first load, so that listing engines is quick."""

    def __init__(self) -> None:
        self._session: Any = None

    def answer(self, op: str, **arguments: Any) -> Any:
        if op == "engines":
            return discovery.list_engines()
        if op == "describe":
            return discovery.describe(**arguments)
        if op == "prepare":
            return discovery.prepare(**arguments)
        if op == "load":
            from inferdyno.worker.session import Session

            self._session = Session(**arguments)
            return self._session.load_ns
        if "." in op:  # A pass with a module of its own, whose function is handed the session.
            module, _, function = op.partition(".")
            handle = getattr(importlib.import_module(f"inferdyno.worker.{module}"), function)
            return handle(self._session, **arguments)
        reply = getattr(self._session, op)(**arguments)
        if op == "close":
            self._session = None
        return reply


def main(_arguments: list[str]) -> None:
    """Serve the controller."""
    faulthandler.enable()
    requests, replies = _take_private_pipes()
    replies.write(b"\n" + GREETING)
    replies.flush()
    handler = _Requests()
    for line in requests:
        try:
            reply = json.dumps({"value": handler.answer(**json.loads(line))})
        except Exception as error:  # The process boundary: the cause goes to the log and the row.
            traceback.print_exc()
            reply = json.dumps({"failure": _failure(error)})
        replies.write(reply.encode() + b"\n")
        replies.flush()
    # An engine's threads or exit handlers may never return.
    os._exit(0)
