"""One case in one worker. A board has a copy of this for the turns that it takes by itself."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from inferdyno.host.sites import NOT_SENT
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import Reply, Request, TimeSlice, Turn

START_UP_S = 30.0
_PATIENCE = 3


def stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when a file does; None if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _await_load(worker: Worker, forked: bool, timeout_s: float, began_ns: int) -> tuple[int, int]:
    for _ in range(2 if forked else 1):
        worker.receive(max(timeout_s, START_UP_S))
    load_ns = worker.receive(timeout_s)
    worker.suspend()
    return load_ns, max(0, time.perf_counter_ns() - began_ns - load_ns)


@dataclass(eq=False)
class WorkerHandle:
    """The worker is suspended whenever another may be measuring."""

    case: int
    worker: Worker
    timeout_s: float
    forked: bool
    files: Mapping[Path, tuple[int, ...] | None] = field(default_factory=dict, metadata=NOT_SENT)
    """The stamps of those that loading it reads."""
    began_ns: int = 0
    """By its site's clock."""
    load_ns: int = 0
    import_ns: int = 0
    """From `began_ns` until it began to load, if it was awaited at once."""

    def _check_files(self) -> None:
        """An engine refuses a lost file as it does a bad model, and a failure is never retried."""
        for path, before in self.files.items():
            if (now := stamp(path)) is None or now != before:
                raise UsageError(
                    f"{path} {'changed' if now else 'disappeared'} during the run. What was "
                    "measured is kept: add --resume, which restores any file of the cache."
                )

    def await_load(self) -> None:
        """Block until the case is loaded. Starting Python does not count against the case."""
        try:
            self.load_ns, self.import_ns = self.worker.site.call(
                _await_load, self.worker, self.forked, self.timeout_s, self.began_ns
            )
        except WorkerError:
            self._check_files()
            raise

    def ask(self, request: Request[Reply], *, stay_awake: bool = False, work_s: float = 0) -> Reply:
        """Wake the worker for one request. Raises WorkerError.

        The timeout is for one call, so it grows by what a request of many should take, `work_s`.
        """
        try:
            reply = self.worker.ask(request, self.timeout_s + _PATIENCE * work_s)
        except WorkerError:
            self._check_files()
            raise
        if not stay_awake:
            self.worker.suspend()
        return reply

    def turn(self, rewarm_s: float, calls: int, budget_s: float, *, stay_awake: bool) -> Turn:
        """Re-warm, then time up to `calls` calls within `budget_s`, and at least one."""
        request = TimeSlice(int(rewarm_s * 1e9), calls, int(budget_s * 1e9))
        return self.ask(request, stay_awake=stay_awake)
