"""To be written."""

import contextlib
from collections.abc import Callable, Iterator

from inferdyno.spec.plan import Progress


@contextlib.contextmanager
def host_lock(progress: Callable[[Progress], None]) -> Iterator[None]:
    yield
