"""To be written."""

import contextlib
from collections.abc import Callable, Iterator

from inferdyno.spec.plan import Progress


@contextlib.contextmanager
def tuned_for_run(wanted: bool, progress: Callable[[Progress], None]) -> Iterator[None]:
    yield
