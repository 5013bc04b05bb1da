"""A board that is reached over ssh: its address, its environments, and how hot it runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Environment

HEAT, LOW_VOLTAGE = "heat", "low voltage"
ADVICE = {HEAT: "Give it a heat sink or a fan.", LOW_VOLTAGE: "Give it a stronger power supply."}
# No part may start with a dash, or hold what a shell reads: ssh puts them in a ProxyCommand.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]{0,99})@)?"
    r"(?:(?P<name>\w[\w.-]{0,252})|\[(?P<numeric>[0-9A-Fa-f:.]{2,45}(?:%\w{1,15})?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII,
)


class Address(NamedTuple):
    """What is left out is up to the user's ssh configuration."""

    user: str | None
    host: str
    port: int | None


def read_address(text: str) -> Address:
    """Raises UsageError."""
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match["port"] or 1) < 2**16:
        raise UsageError(
            f"--on is {text[:80]!r}. Write it as ssh://HOST or ssh://USER@HOST:PORT, with only "
            "letters, digits, dots, dashes and underscores in the names."
        )
    port = int(match["port"]) if match["port"] else None
    return Address(match["user"], match["name"] or match["numeric"], port)


def board_environment(address: str, name: str, python: str) -> Environment:
    """Its Python is no path on this machine, so nothing here can be run in its place."""
    return Environment(name, f"{address.rstrip('/')}/{python}")


def board_of(environment: Environment) -> str | None:
    """The address of the board that it is on; None for this machine."""
    on_board = environment.python.startswith("ssh://")
    return "/".join(environment.python.split("/", 3)[:3]) if on_board else None


def python_there(environment: Environment) -> str:
    """As its board spells it."""
    return environment.python.split("/", 3)[3]


@dataclass(frozen=True)
class BoardState:
    """A board at one moment, or over a row's measuring. None means that the board does not say."""

    temperature_c: float | None = None
    """Of its hottest sensor. For a row, the highest that was read."""
    throttling: tuple[str, ...] | None = None
    """Why its clocks are lowered: `heat`, `low voltage`, both or neither."""
    power_mode: str | None = None
    """A Jetson's, as `nvpmodel` names it."""


@dataclass(frozen=True)
class BoardInfo:
    """What provenance adds for a board."""

    address: str
    model: str | None
    state: BoardState
    """When the run began."""

    @property
    def summary(self) -> str:
        """As in `ssh://pi, Raspberry Pi 5, 48 °C, not throttled`."""
        state, causes = self.state, self.state.throttling
        facts = (
            self.address,
            self.model,
            state.temperature_c is not None and f"{state.temperature_c:.0f} °C",
            f"throttled for {' and '.join(causes)}" if causes else causes == () and "not throttled",
            state.power_mode and f"power mode {state.power_mode}",
        )
        return ", ".join(fact for fact in facts if isinstance(fact, str))


@dataclass(frozen=True)
class Sensed:
    """The board around one stretch of work on these cases."""

    cases: tuple[int, ...]
    before: BoardState
    after: BoardState
    """Its `throttling` includes any that the board says came and went in between."""
    cooled_s: float = 0.0
    """The wait before it."""
