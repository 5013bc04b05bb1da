"""Workers with cases loaded: fresh ones, or in a sweep one for each target."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from inferdyno.host.compute_mode import has_exclusive_gpu
from inferdyno.host.cpus import allowed_cpus, cpu_limits
from inferdyno.host.sites import HERE, current_site, site_of
from inferdyno.host.workers import Worker, WorkerError, start_worker
from inferdyno.runner.cooling import Cooling
from inferdyno.runner.handles import START_UP_S, WorkerHandle, stamp
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.spec.errors import UsageError
from inferdyno.spec.messages import EndFork, LoadCase, Prepare, Unload
from inferdyno.spec.plan import Progress
from inferdyno.spec.side_files import side_files
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

_MAX_SPARES = 8
_ON_NVIDIA = ("cuda", "tensorrt")

Stamps = Mapping[Path, tuple[int, ...] | None]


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
            stamps[index] = {file: stamp(file) for file in files}
    return stamps


class WorkerPool(contextlib.AbstractContextManager["WorkerPool"]):
    """Owns the workers. Use it as a context manager."""

    def __init__(self, writer: RunWriter, report: Callable[[Progress], None]) -> None:
        self._writer = writer
        self.site = site = current_site()
        self._plan = writer.journal.plan
        pin = self._plan.method.pin
        if lost := sorted(set(pin) - set(site.call(allowed_cpus))):
            raise UsageError(
                f"--pin names CPU {lost[0]}, which this process can no longer use. Name others; "
                "with --tune-machine, only the first CPU of each core stays online."
            )
        self._limits = {HERE: cpu_limits(), site: site.call(cpu_limits, pin)}
        self.speed_probe = site.keep(SpeedProbe, pin) if self._plan.method.canary else None
        self.cooling = Cooling(site, writer, report)
        cases = enumerate(self._plan.cases)
        on_card = {index for index, case in cases if case.target.device.startswith(_ON_NVIDIA)}
        exclusive = bool(on_card) and site.call(has_exclusive_gpu)
        self._exclusive = on_card if exclusive else set()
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
        limits = self._limits[site_of(case.environment)]
        return LoadCase(workload.kind, case.target, artifact, ports, files, limits, *sets)

    def can_share_device(self, cases: Sequence[int]) -> bool:
        """False if several of them need a GPU that takes one process at a time."""
        return len(self._exclusive.intersection(cases)) < 2

    def load(self, index: int, *, forked: bool = False) -> WorkerHandle:
        """Start loading a case, and return at once so that others can load beside it."""
        began_ns = site_of(self._plan.cases[index].environment).keep(time.perf_counter_ns)
        waiting = self._parents[self._parent_key(index)] if forked else self._spares[index]
        worker = waiting.pop() if waiting else self._idle.pop(self._key(index), None)
        worker = worker or self._start(index)
        timeout_s, files = self._plan.method.case_timeout_s, self._files.get(index, {})
        handle = WorkerHandle(index, worker, timeout_s, forked, files, began_ns)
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
        return self._plan.method.forks and alike and (sys.platform == "linux" or self.site != HERE)

    @contextlib.contextmanager
    def loading(self, index: int) -> Iterator[WorkerHandle]:
        """A `load` that is released on leaving, or dismissed if the block raises."""
        with contextlib.ExitStack() as stack:
            if site_of(self._plan.cases[index].environment) is self.site:
                stack.enter_context(self.cooling.around([index]))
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
        if self._exclusive.intersection(cases):  # Importing an engine may take the card.
            return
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
                worker.receive(START_UP_S)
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
        reusable = self._plan.method.shared_workers and handle.case not in self._exclusive
        if reusable and key not in self._idle:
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
        case, own_code = self._plan.cases[index], self._is_function(index)
        pin = self._plan.method.pin if site_of(case.environment) is self.site else ()
        keywords = {"threads": case.target.threads, "cpus": pin, "every_pool": own_code}
        self._workers.append(start_worker(case.environment, self._log(index), **keywords))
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
