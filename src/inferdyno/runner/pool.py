"""Workers with cases loaded: fresh ones, or in a sweep one for each target."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from inferdyno.host.cpus import allowed_cpus, cpu_limits
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import (
    EndFork,
    LoadCase,
    Prepare,
    Reply,
    Request,
    TimeSlice,
    Turn,
    Unload,
)
from inferdyno.spec.side_files import side_files
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

_START_UP_S = 30.0
_MAX_SPARES = 8
_PATIENCE = 3


Stamps = Mapping[Path, tuple[int, ...] | None]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamp_files(journal: Journal) -> dict[int, Stamps]:
    """For each case that may yet run, the state of every file that loading it reads."""

    @functools.cache
    def parts(model: Path) -> list[Path]:
        with contextlib.suppress(OSError):
            return list(model.rglob("*")) if model.is_dir() else side_files(model)
        return []

    stamps: dict[int, Stamps] = {}
    for index, case in enumerate(journal.plan.cases):
        if case.artifact and index not in journal.failures:
            workload, model = journal.plan.workload_of(index), journal.path / case.artifact.path
            files = [model, *(journal.path / name for name in workload.input_files)]
            files += [journal.path / workload.requests.file] if workload.requests else []
            files += [] if workload.operator else parts(model)
            stamps[index] = {file: _stamp(file) for file in files}
    return stamps


class WorkerHandle:
    """One case in one worker. The worker is suspended whenever another may be measuring."""

    def __init__(
        self, case: int, worker: Worker, timeout_s: float, files: Stamps, forked: bool
    ) -> None:
        self.case = case
        self.worker = worker
        self.load_ns = 0
        self.forked = forked
        self._timeout_s = timeout_s
        self._files = files

    def _check_files(self) -> None:
        """An engine refuses a lost file as it does a bad model, and a failure is never retried."""
        for path, before in self._files.items():
            if (now := _stamp(path)) is None or now != before:
                raise UsageError(
                    f"{path} {'changed' if now else 'disappeared'} during the run. What was "
                    "measured is kept: add --resume, which restores any file of the cache."
                )

    def await_load(self) -> None:
        """Block until the case is loaded. Starting Python does not count against the case."""
        for _ in range(2 if self.forked else 1):
            self.worker.receive(max(self._timeout_s, _START_UP_S))
        try:
            self.load_ns = self.worker.receive(self._timeout_s)
        except WorkerError:
            self._check_files()
            raise
        self.worker.suspend()

    def ask(self, request: Request[Reply], *, stay_awake: bool = False, work_s: float = 0) -> Reply:
        """Wake the worker for one request. Raises WorkerError.

        The timeout is for one call, so it grows by what a request of many should take, `work_s`.
        """
        try:
            reply = self.worker.ask(request, self._timeout_s + _PATIENCE * work_s)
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


class WorkerPool(contextlib.AbstractContextManager["WorkerPool"]):
    """Owns the workers. Use it as a context manager."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._plan = writer.journal.plan
        pin = self._plan.method.pin
        if lost := sorted(set(pin) - set(allowed_cpus())):
            raise UsageError(
                f"--pin names CPU {lost[0]}, which this process can no longer use. Name others; "
                "with --tune-machine, only the first CPU of each core stays online."
            )
        self._limits = cpu_limits(pin)
        self.speed_probe = SpeedProbe(pin) if self._plan.method.canary else None
        self._files = _stamp_files(writer.journal)
        self._workers: list[Worker] = []
        self._idle: dict[str, Worker] = {}
        self._spares: defaultdict[int, list[Worker]] = defaultdict(list)
        self._parents: defaultdict[str, list[Worker]] = defaultdict(list)

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def load_request(self, index: int) -> LoadCase:
        """What a worker needs to load a case."""
        case, workload = self._plan.cases[index], self._plan.workload_of(index)
        assert case.artifact is not None
        artifact = replace(case.artifact, path=str(self._writer.path / case.artifact.path))
        files = [str(self._writer.path / name) for name in workload.input_files]
        ports = workload.source.inputs
        requests = workload.requests and replace(
            workload.requests, file=str(self._writer.path / workload.requests.file)
        )
        sets = (requests, workload.generation)
        return LoadCase(workload.kind, case.target, artifact, ports, files, self._limits, *sets)

    def load(self, index: int, *, forked: bool = False) -> WorkerHandle:
        """Start loading a case, and return at once so that others can load beside it."""
        waiting = self._parents[self._parent_key(index)] if forked else self._spares[index]
        worker = waiting.pop() if waiting else self._idle.pop(self._key(index), None)
        worker = worker or self._start(index)
        timeout_s = self._plan.method.case_timeout_s
        handle = WorkerHandle(index, worker, timeout_s, self._files.get(index, {}), forked)
        worker.resume()
        if forked:
            worker.fork(self._log(index))
        worker.send(Prepare(self._plan.adapter_of(index)))
        worker.send(self.load_request(index))
        return handle

    def can_fork(self, cases: Sequence[int]) -> bool:
        """Forks share some of their parent's luck, so any parent must suit any of the cases.

        They also share its hash seed, on which the speed of the user's own Python can turn.
        """
        if any(map(self._is_function, cases)):
            return False
        alike = len(cases) > 1 and len(set(map(self._parent_key, cases))) == 1
        return self._plan.method.forks and alike and sys.platform == "linux"

    @contextlib.contextmanager
    def loading(self, index: int) -> Iterator[WorkerHandle]:
        """A `load` that is released on leaving, or dismissed if the block raises."""
        handle = self.load(index)
        try:
            yield handle
        except BaseException:
            self.dismiss(handle)
            raise
        self.release(handle)

    def start_spares(self, cases: Sequence[int], wanted: int) -> None:
        """Start a fresh worker for each of these cases, unless they have `wanted` waiting already.

        It imports its engine and is suspended: work that can be done while nothing can be measured.
        """
        waiting = sum(map(len, self._spares.values()))
        if waiting + len(cases) > _MAX_SPARES or any(len(self._spares[i]) >= wanted for i in cases):
            return
        started = {}
        for index in cases:
            # A failure here will come again, and be recorded, when the case is loading.
            with contextlib.suppress(WorkerError):
                started[index] = self._start(index)
                started[index].send(Prepare(self._plan.adapter_of(index)))
        for index, worker in started.items():
            try:
                worker.receive(_START_UP_S)
            except WorkerError:
                self._end(worker)
            else:
                worker.suspend()
                self._spares[index].append(worker)

    def end_pass(self) -> None:
        """End the shared workers, so that the next replicate of every group has fresh ones."""
        while self._idle:
            self._end(self._idle.popitem()[1])

    def release(self, handle: WorkerHandle) -> None:
        """Finish with a case that ran well."""
        key = self._key(handle.case)
        if handle.forked:
            with contextlib.suppress(WorkerError):
                handle.ask(EndFork())
                self._parents[self._parent_key(handle.case)].append(handle.worker)
                return
        if self._plan.method.shared_workers and key not in self._idle:
            with contextlib.suppress(WorkerError):
                handle.ask(Unload())
                self._idle[key] = handle.worker
                return
        self.dismiss(handle)

    def dismiss(self, handle: WorkerHandle) -> None:
        """End a case's worker, whatever state it is in."""
        self._end(handle.worker)

    def _is_function(self, index: int) -> bool:
        return self._plan.workload_of(index).source.function is not None

    def _log(self, index: int) -> Path:
        return self._writer.logs / f"case-{index}.log"

    def _start(self, index: int) -> Worker:
        case, pin, log = self._plan.cases[index], self._plan.method.pin, self._log(index)
        threads, own_code = case.target.threads, self._is_function(index)
        self._workers.append(
            Worker(case.environment, log, threads=threads, cpus=pin, every_pool=own_code)
        )
        return self._workers[-1]

    def _end(self, worker: Worker) -> None:
        worker.close()
        self._workers.remove(worker)

    def _parent_key(self, index: int) -> str:
        case = self._plan.cases[index]
        return repr((case.environment, case.target.threads))

    def _key(self, index: int) -> str:
        case = self._plan.cases[index]
        return repr((case.environment, case.target, case.library))
