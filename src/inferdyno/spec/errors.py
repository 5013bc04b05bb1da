"""The expected ways to end early. Any other exception in the controller is our own bug."""

import logging
from contextlib import contextmanager
from typing import Iterator


class UsageError(Exception):
    """The user's mistake. The message names the cause and the fix, and needs no traceback."""


class UnsupportedError(Exception):
    """An engine or a conversion route cannot do what one case needs. The run goes on."""


class UnavailableError(Exception):
    """An engine, device or converter that one case needs is absent here. The run goes on."""


@contextmanager
def cause_from_log(logger: str) -> Iterator[None]:
    """For a library that logs an exception, and then raises another that only points to the log."""
    logged = []

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            logged.append(record.exc_info[1])
        return True

    logging.getLogger(logger).addFilter(note)
    try:
        yield
    except RuntimeError:
        if logged:
            raise logged[-1] from None
        raise
    finally:
        logging.getLogger(logger).removeFilter(note)
