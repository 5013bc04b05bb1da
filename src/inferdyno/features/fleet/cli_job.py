"""The program that a machine of the fleet starts for each job."""

import os
import signal
import sys
from collections.abc import Sequence

from inferdyno.features.fleet.job import carry_out
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import ExitStatus


def _call(words: Sequence[str]) -> int:
    from inferdyno.cli.main import call

    return call(words)


def main(arguments: Sequence[str]) -> None:
    """The job's name, then the environment variables that it must not pass on."""
    job, *unwanted = arguments
    for name in (*unwanted, "FORCE_COLOR"):
        os.environ.pop(name, None)
    os.environ["COLUMNS"] = "80"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(carry_out(job, _call))
    except UsageError as error:
        sys.stderr.write(f"Error: {error}\n")
        sys.exit(ExitStatus.BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)
