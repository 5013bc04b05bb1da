"""The `fleet` commands."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console, Group
from rich.live import Live

import inferdyno
from inferdyno.cli.flags import Json
from inferdyno.cli.main import make_app
from inferdyno.cli.output import near, say, show, show_json
from inferdyno.render.terminal import plain
from inferdyno.spec.errors import UsageError
from inferdyno.spec.fleet import DEFAULT_PORT, DEFAULT_TIMEOUT_S
from inferdyno.spec.plan import Progress
from inferdyno.spec.results import PAGE, ExitStatus, Interrupted, Run
from inferdyno.spec.words import rough_time

Tls = Annotated[Path | None, Parameter(help="The folder of certificates from `fleet init`.")]
Timeout = Annotated[
    float, Parameter(help="Seconds of silence after which the other end is lost. Default: 30.")
]
On = Annotated[
    list[str] | None, Parameter(help="Only machines with these names, or patterns such as 'pi-*'.")
]


_PLAIN_INTERVAL_S = 30.0


def _announce(progress: Progress) -> None:
    say(progress.message)


@contextlib.contextmanager
def machines_display() -> Iterator[Callable[[Progress], None]]:
    """Redrawn on a terminal. A log gets a line from each machine now and then."""
    console, started = Console(stderr=True), time.monotonic()
    lines: dict[str, str] = {}
    shown_at: dict[str, float] = {}
    live = Live(console=console, auto_refresh=False, transient=True)

    def update(progress: Progress) -> None:
        machine, now = getattr(progress, "machine", ""), time.monotonic()
        text = f"{machine}: {progress.message}" if machine else progress.message
        if progress.remaining_s is not None and not progress.lasting:
            text += f"; about {rough_time(progress.remaining_s)} left"
        due = not console.is_terminal and now - shown_at.get(machine, started) > _PLAIN_INTERVAL_S
        if progress.lasting or due:
            console.print(plain(text), soft_wrap=True)
            shown_at[machine] = now
        lines[machine] = "" if progress.lasting else text
        if console.is_terminal:
            live.update(Group(*map(plain, filter(None, lines.values()))), refresh=True)

    with live if console.is_terminal else contextlib.nullcontext():
        yield update


def init(folder: Path = Path("inferdyno-tls"), /) -> None:
    """Make the certificates that any address but loopback needs.

    Parameters
    ----------
    folder
        Default: inferdyno-tls.
    """
    inferdyno.fleet_init(folder)
    say(f"Wrote {folder}. Whoever has one of its keys can run code on the fleet. Copy:")
    say("  ca.pem, scheduler.pem and scheduler.key to where `fleet serve` runs,")
    say("  ca.pem, worker.pem and worker.key to each machine that joins,")
    say("  ca.pem, client.pem and client.key to where `fleet run` runs,")
    say("and give each command its folder with --tls.")


def serve(*, host: str = "127.0.0.1", port: int = DEFAULT_PORT, tls: Tls = None) -> None:
    """Run the scheduler, until Ctrl-C.

    Parameters
    ----------
    host
        This machine's address. Default: 127.0.0.1. Any other needs --tls.
    port
        Default: 8786.
    """
    inferdyno.fleet_serve(host=host, port=port, tls=tls, progress=_announce)


def join(
    address: str,
    /,
    *,
    name: str | None = None,
    tls: Tls = None,
    host: str | None = None,
    port: int = 0,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
) -> None:
    """Add this machine to a fleet, until Ctrl-C.

    Parameters
    ----------
    address
        The scheduler's, as `fleet serve` prints it.
    name
        What results call this machine. Default: its host name.
    host
        Where the scheduler reaches this machine. Default: the address that leads to it.
    port
        Default: any free one.
    """
    inferdyno.fleet_join(
        address, name=name, tls=tls, host=host, port=port, timeout=timeout, progress=_announce
    )
    say("The scheduler has ended, or has dropped this machine.")


def status(
    address: str = "127.0.0.1",
    /,
    *,
    on: On = None,
    engine: list[str] | None = None,
    env: list[str] | None = None,
    tls: Tls = None,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    json: Json = False,
) -> None:
    """Show each machine's engines and devices.

    Parameters
    ----------
    address
        The scheduler's. Default: 127.0.0.1:8786.
    engine
        Only these engines.
    env
        Look in these environments of the machines.
    """
    from inferdyno.features.fleet.render_terminal import show_status

    with machines_display() as progress:
        found = inferdyno.fleet_status(
            address, on=on or (), engine=engine or (), env=env or (), tls=tls, timeout=timeout,
            progress=progress,
        )  # fmt: skip
    if json:
        show_json(found.to_dict())
    else:
        show(show_status(found))


def _show(result: Run, as_json: bool) -> None:
    from inferdyno.features.fleet.render_terminal import show_fleet_run
    from inferdyno.measuring.stored import other_files, printed_by_machines, read_fleet
    from inferdyno.store.fleet import read_record

    folder = Path(near(result.run_dir)) if result.run_dir else None
    if as_json:
        show_json(result.to_dict())
    else:
        searches = read_fleet(folder) if folder and result.command == "tune" else []
        sharded = any(job.shard for job in read_record(folder).jobs) if folder else False
        printed = printed_by_machines(folder) if folder else {}
        show(show_fleet_run(result, printed, searches, sharded))
    if folder and result.exit_status != ExitStatus.INTERRUPTED:
        say(f"Report: {folder / PAGE}")
    if folder and (files := other_files(folder)):
        say(f"Each machine's own output files: {files}")
    if folder and not result.finished:
        say(f"To finish: inferdyno fleet run --resume --run-dir {shlex.quote(str(folder))}")


def _split(words: Sequence[str], local: bool) -> tuple[str | None, list[str]]:
    """The address, if there is one, and the command. The parser has dropped the -- between them."""
    from inferdyno.features.fleet.arguments import command_of

    starts = (index for index in range(len(words)) if command_of(words[index:]))
    start = next(starts, 0 if local else 1)
    before = [word for word in words[:start] if word != "inferdyno"]
    if odd := [word for word in before if word.startswith("-")] or before[1:]:
        raise UsageError(
            f"`fleet run` cannot take '{odd[0]}'. Give the address, then its own flags (see "
            "--help), then -- and the command with the command's flags."
        )
    return next(iter(before), None), [word for word in words[start:] if word != "--json"]


def run(
    *words: Annotated[str, Parameter(name="[ADDRESS] -- COMMAND", allow_leading_hyphen=True)],
    local: int | None = None,
    on: On = None,
    having: list[str] | None = None,
    shard: bool = False,
    send: list[str] | None = None,
    tls: Tls = None,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    run_dir: Path | None = None,
    resume: bool = False,
    json: Json = False,
) -> int:
    """Run a measuring command on every machine: fleet run ADDRESS -- run model.onnx

    Parameters
    ----------
    words
        The scheduler's address, then --, then run, compare, tune, ops, eval, pipeline, profile
        or conv sweep with its arguments. The files that it names are sent.
    local
        In place of an address: this many stand-ins on this machine, which take turns.
    having
        Only machines with these devices, such as cuda or npu, or parts of their names.
    shard
        Divide the work among identical machines, rather than run all of it on each.
    send
        More files or folders that the command needs.
    run_dir
        Default: a new folder under inferdyno-runs/.
    resume
        Finish the run in --run-dir, or the latest unfinished one.
    """

    address, command = _split(words, local is not None)
    if (about := [word for word in command if word not in ("--help", "-h")]) != command:
        make_app().help_print(about)
        return ExitStatus.FINE
    try:
        with machines_display() as progress:
            result = inferdyno.fleet_run(
                command, address=address, local=local, on=on or (), having=having or (),
                shard=shard, send=send or (), tls=tls, timeout=timeout, run_dir=run_dir,
                resume=resume, progress=progress,
            )  # fmt: skip
    except Interrupted as interrupted:
        result = interrupted.run
    _show(result, json or "--json" in words)
    return result.exit_status


COMMANDS = {
    "fleet": "Run a measuring command on many machines.",
    **{f"fleet {command.__name__}": command for command in (init, serve, join, status, run)},
}
