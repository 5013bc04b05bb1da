"""The command line: parse, call, and turn what is raised into an exit status."""

from __future__ import annotations

import functools
import io
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Literal

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError, UnusedCliTokensError

from inferdyno import __version__
from inferdyno.cli.output import say
from inferdyno.cli.spelling import respell
from inferdyno.measuring.registry import commands
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import ExitStatus

_SIGPIPE_STATUS = 141
_MODEL_COMMANDS = ("run", "compare", "tune", "profile")
_OTHER_TOOLS_FLAGS = {
    **dict.fromkeys(("--model", "-m"), "Name the model with no flag before it."),
    **dict.fromkeys(("--batch", "--batch-size", "-b"), "Set a free batch as in --dim batch=4."),
}
"""What to write instead. The nearest flag in spelling means something else."""


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and flags, for your shell to source."""
    sys.stdout.write(make_app().generate_completion(shell=shell))


def make_app() -> App:
    """The parser, with every feature's commands."""
    app = App(
        name="inferdyno",
        help="A benchmark and profiler for ML inference whose numbers can be trusted.\n\n"
        "Start with `inferdyno run`. `inferdyno COMMAND --help` lists a command's flags.",
        help_format="markdown",
        version=__version__,
        default_parameter=Parameter(negative=(), consume_multiple=1, show_default=False),
    )
    for order, (words, command) in enumerate({**commands(), "completion": completion}.items()):
        group, _, name = words.rpartition(" ")
        if isinstance(command, str):
            app.command(App(name=name, help=command, sort_key=order))
        else:
            (app[group] if group else app).command(command, name=name, sort_key=order)
    return app


def parse(arguments: Sequence[str]) -> functools.partial[int | None]:
    """The call that a command line stands for. Raises CycloptsError."""
    command, bound, _ = make_app().parse_args(
        respell(arguments), print_error=False, exit_on_error=False
    )
    return functools.partial(command, *bound.args, **bound.kwargs)


def misuse(error: CycloptsError) -> str:
    """What the parser found, and the help that lists what it takes."""
    command = " ".join(error.command_chain or ())
    cause = str(error)
    if isinstance(error, UnusedCliTokensError):
        cause = f"There is no place for {shlex.join(error.unused_tokens or ())}. Is a flag missing?"
    elif isinstance(error, UnknownOptionError) and command in _MODEL_COMMANDS:
        flag = (error.token.keyword or error.token.value).partition("=")[0]
        if flag in _OTHER_TOOLS_FLAGS:
            cause = f"Unknown option: {flag}. {_OTHER_TOOLS_FLAGS[flag]}"
    return f"{cause} See `{shlex.join(['inferdyno', *command.split(), '--help'])}`."


def _machine_fault(error: OSError) -> str:
    cause = f"{error.strerror or error}: {error.filename}" if error.filename else error.strerror
    return f"{cause or error}. Check the free space and the permissions, then try again."


def call(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        status = int(parse(arguments)() or 0)
        sys.stdout.flush()
        return status
    except CycloptsError as error:
        say(f"Error: {misuse(error)}", "red")
    except UsageError as error:
        say(f"Error: {error}", "red")
    except BrokenPipeError:
        raise
    except OSError as error:
        say(f"Error: {_machine_fault(error)}", "red")
        return ExitStatus.NO_RESULT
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
    except BrokenPipeError:
        status = _SIGPIPE_STATUS
    # All output has been flushed, or has failed. Python's last flush must not change the status.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
