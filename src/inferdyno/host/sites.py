"""Where a command's workers run: on this machine, or on a board that `--on` named.

Whatever must see the workers' machine, or must not wait for a network, is a function that is given
to a site. A board runs it on Python 3.8, with only the standard library and the modules that
`boards/link.py` sends. Its arguments are copied there, and it returns what `spec` can encode.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ContextManager, TypeVar

from inferdyno.spec.boards import board_of
from inferdyno.spec.target import Environment

Value = TypeVar("Value")
NOT_SENT = {"sent": False}
"""The metadata of a dataclass's field that a board gets only the default of."""


class Site:
    """This machine. `boards.connection.Board` does each of these on another."""

    address: str | None = None

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Its result. A board gives every sequence as a tuple."""
        return function(*arguments)

    def keep(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Its result, which is good only as an argument of later calls on this site."""
        return function(*arguments)

    def hold(
        self, function: Callable[..., ContextManager[Value]], *arguments: Any
    ) -> ContextManager[Value]:
        """Enters the context that it returns, whose value is kept as by `keep`."""
        return function(*arguments)

    def start(self, worker: Callable[..., Value], *arguments: Any, **keywords: Any) -> Value:
        """A `Worker`, whose methods may be called from here."""
        return worker(*arguments, **keywords)


HERE = Site()
_current: ContextVar[Site] = ContextVar("site", default=HERE)


def current_site() -> Site:
    """Where the command that is running measures."""
    return _current.get()


@contextlib.contextmanager
def measuring_at(site: Site) -> Iterator[None]:
    """Makes it the current site."""
    token = _current.set(site)
    try:
        yield
    finally:
        _current.reset(token)


def site_of(environment: Environment) -> Site:
    """Converters and references may have environments here while a board measures."""
    return current_site() if board_of(environment) else HERE
