"""The controller's end of a worker: requests with deadlines, and failures as data."""

from __future__ import annotations

import contextlib
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inferdyno.host.processes import Child, ending_children
from inferdyno.host.sites import HERE, Site, site_of
from inferdyno.spec.messages import GREETING, Fault, Fork, Reply, Request, decode, encode
from inferdyno.spec.plan import Failure
from inferdyno.spec.target import Environment

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_OTHER_POOLS = (
    "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS",
)  # fmt: skip
_THREAD_CAPS = ("OMP_THREAD_LIMIT", "OMP_DYNAMIC", "MKL_DOMAIN_NUM_THREADS")
_THREAD_PLACES = ("OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_SIGKILL = 9
_WATCH_S = 0.5
_IMPORT_S = 120.0
_LOG_TAIL_BYTES = 8192
_PIPE_BYTES = 4096
"""The least that a pipe holds, on Windows. A longer write waits for the reader."""


def _variables(threads: int | None, pinned: bool, every_pool: bool) -> dict[str, str | None]:
    """So that --threads and --pin decide, and not whatever the user's shell has set."""
    # NumPy's BLAS would otherwise start a thread for each core, and spin beside the engine's own.
    variables: dict[str, str | None] = {"OPENBLAS_NUM_THREADS": "1"}
    if threads is not None:
        variables.update(dict.fromkeys(_THREAD_COUNTS, str(threads)), **dict.fromkeys(_THREAD_CAPS))
    if every_pool:
        variables.update(dict.fromkeys(_OTHER_POOLS, str(threads)))
    if pinned:  # These pools would choose their own CPUs, whatever mask they inherit.
        variables.update(dict.fromkeys(_THREAD_PLACES), TVM_BIND_THREADS="0")
    return variables


class WorkerError(Exception):
    """A request failed. The worker is then of no further use."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class Worker:
    """A fresh process in an engine's environment. Whatever it prints is appended to `log`."""

    site: Site = HERE

    def __init__(
        self,
        environment: Environment,
        log: Path,
        *,
        threads: int | None = None,
        cpus: Sequence[int] = (),
        every_pool: bool = False,
    ) -> None:
        """`every_pool` gives `threads` also to those that a user's own code may start."""
        self._log = log
        try:
            with log.open("ab") as stream:
                self._log_start = stream.tell()
                self._child = Child(
                    environment.python,
                    "inferdyno.worker.main",
                    log=stream,
                    piped=True,
                    variables=_variables(threads, bool(cpus), every_pool),
                    cpus=cpus,
                )
        except OSError as error:
            reason = f"Could not start {environment.python}: {error.strerror}."
            raise WorkerError(Failure("unavailable", reason)) from error
        self._greeted = self._timed_out = False
        self._deadline = math.inf
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The engine's process."""
        return self._child.pid

    def suspend(self) -> None:
        """Stop it and its descendants."""
        self._child.suspend()

    def resume(self) -> None:
        """Undo `suspend`."""
        self._child.resume()

    def close(self) -> None:
        """End the process. Safe to repeat."""
        self._closed.set()
        self._child.close()

    def send(self, request: Request[Any]) -> None:
        """Start a request. If the worker is gone, `receive` says so."""
        pipe = self._child.process.stdin
        assert pipe is not None
        line = encode(request).encode() + b"\n"
        if len(line) >= _PIPE_BYTES:
            self.resume()
        with contextlib.suppress(OSError):
            pipe.write(line)
            pipe.flush()

    def receive(self, timeout_s: float) -> Any:
        """Block until the oldest open request is answered, or raise WorkerError."""
        pipe = self._child.process.stdout
        assert pipe is not None
        self._deadline = time.monotonic() + timeout_s
        while not self._greeted:
            self._greeted = pipe.readline() in (GREETING, b"")
        line = pipe.readline()
        self._deadline = math.inf
        if not line.endswith(b"\n"):
            raise WorkerError(self._cause_of_death(timeout_s))
        if isinstance(reply := decode(line), Fault):
            raise WorkerError(Failure(*reply))
        return reply

    def ask(self, request: Request[Reply], timeout_s: float) -> Reply:
        """Wake the worker, and block until it has answered. Raises WorkerError."""
        self.send(request)
        self.resume()
        reply: Reply = self.receive(timeout_s)
        return reply

    def fork(self, log: Path) -> None:
        """Send `Fork`. Whatever it prints from then on is appended to this log."""
        with log.open("ab") as stream:
            self._log, self._log_start = log, stream.tell()
        self.send(Fork(str(log)))

    def _watch(self) -> None:
        # Windows cannot wait on a pipe with a deadline, so a late worker is killed to end the read.
        while not self._closed.wait(_WATCH_S):
            if time.monotonic() > self._deadline:
                self._timed_out = True
                self._child.kill()
            elif sys.platform == "darwin" and self._child.process.poll() is not None:
                self._child.kill()  # A child that it forked would hold the pipe open.
                return

    def _cause_of_death(self, timeout_s: float) -> Failure:
        # Its pipe closes before it has ended, and our own kill would hide the real status.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.process.wait(_WATCH_S)
        self.close()
        if self._timed_out:
            return Failure(
                "timeout",
                f"The engine gave no answer in {timeout_s:.0f} s. "
                "If it needs longer, raise --case-timeout.",
            )
        ending = self._child.describe_exit()
        # SIGKILL gives no time for last words, so whatever came last is about something else.
        last_words = "" if self._child.process.returncode == -_SIGKILL else self._last_words()
        return Failure("failed", f"The engine's process {ending}{last_words and ': '}{last_words}")

    def _last_words(self) -> str:
        with self._log.open("rb") as stream:
            stream.seek(max(self._log_start, self._log.stat().st_size - _LOG_TAIL_BYTES))
            text = stream.read().decode(errors="replace")
        # What follows this marker is only the Python stack at the time of a native crash.
        lines = text.split("Fatal Python error")[0].strip().splitlines()
        return "".join(filter(str.isprintable, lines[-1]))[:200] if lines else ""


def start_worker(environment: Environment, log: Path, **keywords: Any) -> Worker:
    """On the machine that the environment is on."""
    return site_of(environment).start(Worker, environment, log, **keywords)


def conformed(value: object, kind: type[Reply]) -> Reply:
    """What an adapter returned, as our own type. Raises WorkerError if it cannot be that."""
    import msgspec  # A board lacks it, and never asks.

    try:
        return msgspec.convert(msgspec.to_builtins(value), kind, strict=False)
    except msgspec.ValidationError as error:
        reason = f"The engine's adapter returned a wrong type: {error}."
        raise WorkerError(Failure("failed", reason)) from error


def ask_each(
    questions: Sequence[tuple[Environment, Request[Reply]]], kind: type[Reply]
) -> list[Reply | Failure]:
    """Ask side by side, each in a process of its own, so that a crash costs only one answer."""
    if not questions:
        return []
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with folder as logs, ending_children(), contextlib.ExitStack() as stack:
        workers: list[Worker | Failure] = []
        for number, (environment, request) in enumerate(questions):
            try:
                worker = stack.enter_context(start_worker(environment, Path(logs, str(number))))
                worker.send(request)
                workers.append(worker)
            except WorkerError as error:
                workers.append(error.failure)
        answers: list[Reply | Failure] = []
        for each in workers:
            try:
                answers.append(
                    each if isinstance(each, Failure) else conformed(each.receive(_IMPORT_S), kind)
                )
            except WorkerError as error:
                answers.append(error.failure)
        return answers
