"""Recovers the cause of a failure that a library gives only in its log."""

import logging
from contextlib import contextmanager
from typing import Iterator


@contextmanager
def cause_from_log(logger: str) -> Iterator[None]:
    """If the block fails after `logger` has logged an exception, raise that exception instead."""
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
