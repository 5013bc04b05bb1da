"""A board as a site: each call is made by the agent there, on copies of its arguments."""

from __future__ import annotations

import contextlib
import itertools
import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, cast

from inferdyno.host.boards.files import PATHS, Files
from inferdyno.host.boards.health import find_python
from inferdyno.host.boards.link import ConnectionLostError, Link, open_link
from inferdyno.host.environments import OWN_NAME
from inferdyno.host.sites import Site, Value
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.spec.boards import board_environment, python_there
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import Request, decode
from inferdyno.spec.plan import Progress
from inferdyno.spec.target import Environment


@dataclass(frozen=True)
class _Kept:
    """Stands for a value that the agent has. Number 0 is its `Shelf`."""

    number: int


class _BoardWorker:
    """A `Worker` there. What needs no answer is held back, to go with the next thing that does.

    So a cold start's steps follow one another on the board as they do here.
    """

    def __init__(self, site: Board, kept: _Kept) -> None:
        self.site, self.kept, self._closed = site, kept, False

    def __enter__(self) -> _BoardWorker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, request: Request[Any]) -> None:
        self.site.later(Worker.send, self, request)

    def resume(self) -> None:
        self.site.later(Worker.resume, self)

    def fork(self, log: Path) -> None:
        self.site.later(Worker.fork, self, log)

    def receive(self, timeout_s: float) -> Any:
        return self.site.call(Worker.receive, self, timeout_s)

    def ask(self, request: Request[Any], timeout_s: float) -> Any:
        return self.site.call(Worker.ask, self, request, timeout_s)

    def suspend(self) -> None:
        if not self._closed:
            self.site.later(Worker.suspend, self)
            self.site.flush()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.site.drop(self.kept)


class Board(Site):
    """Use it from one thread."""

    address: str

    def __init__(self, address: str, link: Link, progress: Callable[[Progress], None]) -> None:
        self.address, self._link = address, link
        self._numbers = itertools.count(1)
        self._steps: list[list[Any]] = []
        self._body = b""
        self._awaited = 0
        self._environments: dict[str | None, Environment] = {}
        self._files = Files(self, _Kept(0), self._reply(), progress)

    def _packed(self, value: Any) -> Any:
        """As JSON, in which each list starts with its kind."""
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, _Kept | _BoardWorker):
            return ["kept", (value if isinstance(value, _Kept) else value.kept).number]
        if isinstance(value, Path):
            return ["path", self._files.appended(value)]
        if isinstance(value, bytes):
            self._body = value
            return ["body"]
        if isinstance(value, random.Random):
            return ["random", value.getrandbits(64)]
        if isinstance(value, Mapping):
            return ["dict", *map(self._packed, value.items())]
        if is_dataclass(value) or hasattr(value, "_fields"):
            kind = type(value)
            return ["record", kind.__module__, kind.__qualname__, self._packed(self._fields(value))]
        return ["list" if isinstance(value, list) else "tuple", *map(self._packed, value)]

    def _fields(self, record: Any) -> dict[str, Any]:
        """With the board's paths for ours."""
        if isinstance(record, Environment):
            return {"name": record.name, "python": python_there(record)}
        names = getattr(record, "_fields", None) or [
            field.name for field in fields(record) if field.metadata.get("sent", True)
        ]
        values = {name: getattr(record, name) for name in names}
        for name, role in PATHS.get(type(record).__name__, {}).items():
            there, here = getattr(self._files, role), values[name]
            if isinstance(here, str):
                values[name] = there(Path(here))
            elif here:
                values[name] = [there(Path(path)) for path in here]
        return values

    def _step(self, verb: str, function: Any, arguments: Any, keywords: Any = None) -> list[Any]:
        packed = self._packed(arguments), self._packed(keywords or {})
        return [verb, next(self._numbers), function.__module__, function.__qualname__, *packed]

    def _send(self, steps: Sequence[Any], awaited: int = 0) -> None:
        body, self._body = self._body, b""
        self._link.send(json.dumps([awaited, steps]), body)

    def _reply(self) -> Any:
        """The awaited one. Earlier ones may still come, after Ctrl-C."""
        while True:
            head, body = self._link.receive()
            kind, number, value = decode(head)
            if kind in ("wb", "ab"):
                self._files.take(kind, number, value, body)
            elif number == self._awaited:
                break
        self._awaited = 0
        if kind == "failed":
            raise WorkerError(value)
        if kind == "refused":
            raise UsageError(value)
        if kind == "full":
            raise UsageError(
                f"The disk of {self.address} is full. What was measured is kept: free some space "
                "there, then add --resume."
            )
        if kind == "bug":
            raise RuntimeError(f"On {self.address}:\n{value}")
        return value

    def _exchange(self, steps: Sequence[Any]) -> Any:
        self._awaited = next(self._numbers)
        self._send(steps, self._awaited)
        return self._reply()

    def ask_now(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As `call`, ahead of the steps that are held back."""
        return self._exchange([self._step("call", function, arguments)])

    def tell_now(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Likewise, with no answer. The next answer raises what it raised."""
        self._send([self._step("call", function, arguments)])

    def later(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Hold a call back until the next is made."""
        self._steps.append(self._step("call", function, arguments))

    def flush(self) -> None:
        """Send those held back."""
        steps, self._steps = self._steps, []
        self._send(steps)

    def drop(self, kept: _Kept) -> None:
        """Leave a context that the agent entered, and forget its value."""
        self._steps.append(["drop", kept.number])
        self.flush()

    def _kept(self, verb: str, function: Any, arguments: Any, keywords: Any = None) -> _Kept:
        self._steps.append(step := self._step(verb, function, arguments, keywords))
        return _Kept(step[1])

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        self.later(function, *arguments)
        steps, self._steps = self._steps, []
        return cast(Value, self._exchange(steps))

    def keep(self, function: Callable[..., Value], *arguments: Any) -> Value:
        return cast(Value, self._kept("keep", function, arguments))

    @contextlib.contextmanager
    def hold(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        kept = self._kept("hold", function, arguments)
        try:
            yield kept
        finally:
            self._steps.append(["leave", kept.number])
            self.flush()

    def start(self, worker: Callable[..., Value], *arguments: Any, **keywords: Any) -> Value:
        return cast(Value, _BoardWorker(self, self._kept("hold", worker, arguments, keywords)))

    def environment(self, name: str | None) -> Environment:
        """What `--env` means here. None is its `python3`. Raises UsageError."""
        name = None if name == OWN_NAME else name
        if name not in self._environments:
            if (python := self.call(find_python, name)) is None:
                raise UsageError(
                    f"'{name}' is no Python or virtual environment on {self.address}. With --on, "
                    "--env is a path there, from the home folder."
                )
            self._environments[name] = board_environment(self.address, name or OWN_NAME, python)
        return self._environments[name]

    def finish(self) -> None:
        """Get the ends of the logs, unless the agent is busy with a call that was given up."""
        if not self._awaited:
            with contextlib.suppress(ConnectionLostError):
                self.call(bool)


@contextlib.contextmanager
def connect(
    address: str, envs: Sequence[str], progress: Callable[[Progress], None]
) -> Iterator[Board]:
    """Nothing of ours runs there once this is left. Raises UsageError."""
    with open_link(address, envs) as link:
        board = Board(address, link, progress)
        yield board
        board.finish()
