"""The command line: parse, call, and turn what is raised into an exit status."""

from __future__ import annotations

import functools
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

from inferdyno import __version__
from inferdyno.cli import (
    conv,
    evaluating,
    fleet,
    machine,
    measuring,
    pipeline,
    profile,
    tune,
    upkeep,
)
from inferdyno.cli.output import say
from inferdyno.cli.spelling import respell
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import ExitStatus

_SIGPIPE_STATUS = 141


def _app() -> App:
    app = App(
        name="inferdyno",
        help="A benchmark for ML inference whose numbers can be trusted.",
        help_format="markdown",
        version=__version__,
        default_parameter=Parameter(negative=(), consume_multiple=1, show_default=False),
    )
    app.command(measuring.run, sort_key=0)
    app.command(measuring.compare, sort_key=1)
    app.command(measuring.ops, sort_key=2)
    for order, module in enumerate((tune, evaluating, pipeline, profile, conv, fleet), start=10):
        module.register(app, order)
    app.command(upkeep.report, sort_key=20)
    app.command(upkeep.doctor, sort_key=21)
    app.command(measuring.selftest, sort_key=22)
    machine.register(app, 32)

    @app.command(sort_key=40)
    def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
        """Print a script that completes commands and flags. Source it from your shell's profile."""
        sys.stdout.write(app.generate_completion(shell=shell))

    env = App(name="env", help="Isolated environments for engines and converters.", sort_key=30)
    env.command(upkeep.env_add, name="add")
    env.command(upkeep.env_list, name="list")
    env.command(upkeep.env_remove, name="remove")
    cache = App(name="cache", help="Disk use of converted models.", sort_key=31)
    cache.command(upkeep.cache_show, name="show")
    cache.command(upkeep.cache_clean, name="clean")
    app.command(env)
    app.command(cache)
    return app


def parse(arguments: Sequence[str]) -> Callable[[], int | None]:
    """The call that a command line stands for. Raises CycloptsError."""
    command, bound, _ = _app().parse_args(
        respell(arguments), print_error=False, exit_on_error=False
    )
    return functools.partial(command, *bound.args, **bound.kwargs)


def call(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return int(parse(arguments)() or 0)
    except CycloptsError as error:
        say(f"Error: {error} See --help.", "red")
    except UsageError as error:
        say(f"Error: {error}", "red")
    except KeyboardInterrupt:
        say("Interrupted.")
        return ExitStatus.INTERRUPTED
    return ExitStatus.BAD_INPUT


def main() -> None:
    """Run the process's own command line, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # A CI job is cancelled by SIGTERM, and should leave as much behind as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = call(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _SIGPIPE_STATUS
    sys.exit(status)
