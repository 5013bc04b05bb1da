"""Asks environments which engines they have, and engines what they can do."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from inferdyno.host.workers import Worker, WorkerError
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import Listing
from inferdyno.spec.plan import Failure
from inferdyno.spec.target import EngineInfo, Environment

_IMPORT_S = 120.0
_Question = tuple[Environment, str | None]
"""An environment and an engine to describe, or None to list its engines."""


class Catalog:
    """Remembers its answers. Each comes from a process of its own, so a crash costs only that."""

    def __init__(self) -> None:
        self._answers: dict[_Question, Any] = {}

    def listings(self, environment: Environment) -> dict[str, Listing]:
        """Every engine that an environment knows of, installed or not, by name."""
        self.ask([(environment, None)])
        answer = self._answers[environment, None]
        if isinstance(answer, Failure):
            raise UsageError(
                f"{environment.python} cannot run a worker. {answer.reason.rstrip('.')}. "
                "An environment needs Python 3.8 or newer, NumPy and an engine."
            )
        return {item.traits.name: item for item in msgspec.convert(answer, list[Listing])}

    def describe(self, environment: Environment, engine: str) -> EngineInfo | Failure:
        """An engine's version and devices, or why it cannot be used."""
        self.ask([(environment, engine)])
        answer = self._answers[environment, engine]
        return answer if isinstance(answer, Failure) else msgspec.convert(answer, EngineInfo)

    def ask(self, questions: Iterable[_Question]) -> None:
        """Ask several questions at once, for the other methods to answer from."""
        pending = [item for item in dict.fromkeys(questions) if item not in self._answers]
        if not pending:
            return
        with tempfile.TemporaryDirectory() as logs, contextlib.ExitStack() as stack:
            workers = {}
            for number, (environment, engine) in enumerate(pending):
                try:
                    worker = stack.enter_context(Worker(environment, Path(logs, str(number))))
                except WorkerError as error:
                    self._answers[environment, engine] = error.failure
                    continue
                workers[environment, engine] = worker
                if engine is None:
                    worker.send("engines")
                else:
                    worker.send("describe", engine=engine)
            for question, worker in workers.items():
                try:
                    self._answers[question] = worker.receive(_IMPORT_S)
                except WorkerError as error:
                    self._answers[question] = error.failure
