"""`--on`: connects to the board, and refuses whatever could not be true of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from inferdyno.host import environments
from inferdyno.host.boards.connection import Board, connect
from inferdyno.host.boards.health import describe_board
from inferdyno.host.cpus import allowed_cpus
from inferdyno.host.lock import holding_quietly, host_lock, is_locked
from inferdyno.host.provenance import describe_machine
from inferdyno.host.sites import current_site, measuring_at
from inferdyno.measuring.flags import spelled
from inferdyno.spec.boards import board_of
from inferdyno.spec.errors import UsageError
from inferdyno.spec.machine import Machine
from inferdyno.spec.plan import Plan, Progress
from inferdyno.spec.target import Environment

_INSTEAD = "Drop it, or install inferdyno on the board and run the command there."
_ONLY_HERE = {
    "energy": f"reads the sensors of this machine, not a board's. {_INSTEAD}",
    "tune_machine": f"changes the settings of this machine, not a board's. {_INSTEAD}",
    "endpoint": "is asked from this machine, wherever its server runs. Drop --on.",
}
OWN_CODE = (
    "A function imports its own packages and files, which --on cannot send to a board. Export it "
    "as a model, or install inferdyno on the board and run the command there."
)


@contextlib.contextmanager
def reaching(arguments: Mapping[str, Any], progress: Callable[[Progress], None]) -> Iterator[None]:
    """Makes the board that these arguments name the current site, unless it is so already."""
    if not arguments.get("on") or current_site().address:
        yield
        return
    for name in _ONLY_HERE.keys() & arguments.keys():
        raise UsageError(f"{spelled(name)} {_ONLY_HERE[name]}")
    with connect(arguments["on"], arguments.get("env", ()), progress) as board, measuring_at(board):
        if pin := arguments.get("pin"):
            allowed = board.call(allowed_cpus)
            for cpu in (cpu for cpu in pin if cpu not in allowed):
                usable = ", ".join(map(str, allowed))
                raise UsageError(f"--pin names CPU {cpu!r}, and {board.address} has only {usable}.")
        yield


def measured_machine() -> Machine:
    """The one that workers run on, as it is now."""
    site = current_site()
    return site.call(describe_board, site.address) if site.address else describe_machine()


def environment_named(name: str | None) -> Environment:
    """What a value of `--env` means for workers. None is the default. Raises UsageError."""
    if isinstance(site := current_site(), Board):
        return site.environment(name)
    return environments.own_environment() if name is None else environments.resolve(name)


def converting_environments(names: tuple[str, ...]) -> list[Environment]:
    """Those of `--env` that a model may be exported in, which a board's are not."""
    return [] if current_site().address else list(map(environments.resolve, names))


@contextlib.contextmanager
def site_lock(progress: Callable[[Progress], None]) -> Iterator[None]:
    """Blocks until no other run measures where the workers run. A board's run leaves ours free."""
    site = current_site()
    if site.address and site.call(is_locked):
        progress(Progress(f"Waiting for another run on {site.address} to end.", lasting=True))
    with site.hold(holding_quietly) if site.address else host_lock(progress):
        site.call(bool)  # A board takes the lock as it answers.
        yield


def check_plan(plan: Plan) -> None:
    """Raises UsageError if any of its figures would be this machine's, under a board's name."""
    if not (address := current_site().address):
        return
    if plan.method.energy:
        raise UsageError(f"Measuring energy {_ONLY_HERE['energy']}")
    for case in (case for case in plan.cases if case.role != "reference"):
        if plan.method.counters and case.target.device != "cpu":
            raise UsageError(f"--counters on a GPU runs a profiler on this machine. {_INSTEAD}")
        if not board_of(case.environment):
            raise UsageError(
                f"{case.target.engine} would run on this machine, not on {address}. Drop --on."
            )
