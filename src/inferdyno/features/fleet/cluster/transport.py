"""All that touches Dask: a scheduler, a worker, and a client's requests, each with a deadline.

Requests go by `Client.run`, not as tasks. Dask merges equal tasks, runs a lost one again, and lets
one that is tied to a dead worker wait for ever.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import logging
import tempfile
import threading
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inferdyno.features.fleet.cluster import agent
from inferdyno.features.fleet.cluster.addresses import LOOPBACK, Endpoint, listening_at
from inferdyno.features.fleet.cluster.certificates import make_certificates
from inferdyno.host.extras import require
from inferdyno.spec.errors import UsageError

_SETTINGS = {
    # By default a worker wakes every 10 ms, on the cores that are being measured.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # The HTTP ports cannot be switched off. They are on loopback, and serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Until then, a machine that lost power could not join again under its name.
    "distributed.scheduler.worker-ttl": "60s",
    "distributed.comm.timeouts.connect": "5s",
}
_LOGGERS = ("distributed", "tornado")
_HTTP = f"{LOOPBACK}:0"
_CLOSE_S = 10.0
_WAKE_S = 0.5


class MachineError(Exception):
    """One machine cannot go on. The message is a sentence about it, without its name."""


class _Loop:
    """An event loop in a thread of its own, so that callers may block, and may have a loop."""

    def __init__(self) -> None:
        self._ready = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._ready.wait()

    def _run(self) -> None:
        async def idle() -> None:
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            self._ready.set()
            await self._stop.wait()

        asyncio.run(idle())

    def call(self, make: Callable[[], Awaitable[Any]], timeout_s: float | None) -> Any:
        """Await `make()` in the loop. Raises TimeoutError."""

        async def timed() -> Any:
            async with asyncio.timeout(timeout_s):
                return await make()

        future = asyncio.run_coroutine_threadsafe(timed(), self._loop)
        # Windows cannot interrupt a wait that has no deadline.
        while not concurrent.futures.wait([future], _WAKE_S).done:
            pass
        return future.result()

    def finish(self, make: Callable[[], Awaitable[Any]]) -> None:
        """Close something whose other end may be gone."""
        with contextlib.suppress(OSError):
            self.call(make, _CLOSE_S)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(_CLOSE_S)


@dataclass(frozen=True)
class _Session:
    """Dask, set up for measuring and silent. `stack` closes what is started in it."""

    distributed: Any
    loop: _Loop
    stack: contextlib.ExitStack

    def start(self, make: Callable[[], Any], timeout_s: float | None) -> Any:
        """A scheduler, a worker or a client. One that fails to start must be closed too."""

        async def started() -> Any:
            node = make()
            self.stack.callback(self.loop.finish, node.close)
            return await node

        return self.loop.call(started, timeout_s)


@contextlib.contextmanager
def _session() -> Iterator[_Session]:
    distributed = require("distributed", "fleet", "A fleet")
    with contextlib.ExitStack() as stack:
        stack.enter_context(require("dask", "fleet", "A fleet").config.set(_SETTINGS))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
        # Dask gives some of them a level of their own, which their parent's does not override.
        names = [name for name in logging.root.manager.loggerDict if name.startswith(_LOGGERS)]
        for logger in map(logging.getLogger, {*_LOGGERS, *names}):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        loop = stack.enter_context(contextlib.closing(_Loop()))
        yield _Session(distributed, loop, stack)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return getattr(error, "strerror", None) or str(error) or "no answer in time"


def _unreachable(scheduler: Endpoint, error: BaseException) -> UsageError:
    advice = (
        "that --tls holds this fleet's certificates, and that the clock is right"
        if scheduler.protocol == "tls"
        else "and add --tls FOLDER if it was started with that"
    )
    return UsageError(
        f"No fleet at {scheduler} accepted the connection ({_cause(error)}). "
        f"Check that `inferdyno fleet serve` runs there, {advice}."
    )


def _start_scheduler(session: _Session, at: Endpoint) -> tuple[Any, Endpoint]:
    def make() -> Any:
        return session.distributed.Scheduler(
            protocol=at.protocol,
            host=at.host,
            port=at.port,
            security=at.security,
            dashboard=False,
            dashboard_address=_HTTP,
        )

    try:
        scheduler = session.start(make, None)
    except (OSError, RuntimeError) as error:
        raise UsageError(
            f"Cannot listen at {at}: {_cause(error)}. Choose another --host or --port."
        ) from error
    return scheduler, replace(at, port=scheduler.port)


def _start_worker(
    session: _Session, scheduler: Endpoint, name: str, host: str, port: int, timeout_s: float
) -> Any:
    def make() -> Any:
        # No nanny: it would limit the threads of BLAS and OpenMP, and kill at a memory limit.
        return session.distributed.Worker(
            str(scheduler),
            name=name,
            host=host,
            port=port,
            security=scheduler.security,
            nthreads=1,
            memory_limit=0,
            dashboard=False,
            dashboard_address=_HTTP,
        )

    worker = session.start(make, timeout_s)
    session.stack.callback(session.loop.finish, lambda: agent.stop_jobs(worker))
    return worker


def serve(at: Endpoint, announce: Callable[[str], None]) -> None:
    """Run a scheduler until it is interrupted. `announce` is given its address."""
    with _session() as session:
        scheduler, bound = _start_scheduler(session, at)
        announce(str(bound))
        session.loop.call(scheduler.finished, None)


def join(
    scheduler: Endpoint,
    name: str,
    host: str | None,
    port: int,
    timeout_s: float,
    announce: Callable[[], None],
) -> None:
    """Run a worker until it is interrupted, or its scheduler goes."""
    with _session() as session:
        # A worker would try a scheduler that refuses it for ever, and say nothing.
        with contextlib.ExitStack() as briefly:
            link = _connect(replace(session, stack=briefly), scheduler, timeout_s)
            if name in (worker.name for worker in link.workers()):
                raise UsageError(
                    f"The fleet has a machine named {name}. Give this one another --name. "
                    "The name of a machine that was lost comes free within two minutes."
                )
        if host is None:
            host = session.distributed.utils.get_ip(scheduler.host.strip("[]"))
            host = f"[{host}]" if ":" in host else host
        try:
            worker = _start_worker(session, scheduler, name, host, port, timeout_s)
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"Cannot join from {host}: {_cause(error)}. Check --host and --port."
            ) from error
        announce()
        session.loop.call(worker.finished, None)


@dataclass(frozen=True)
class Contact:
    """A worker as its scheduler lists it. `name` is None unless someone chose one."""

    address: str
    host: str
    name: str | None


class Link:
    """A client's connection. Any thread may ask."""

    def __init__(self, session: _Session, client: Any, at: Endpoint, timeout_s: float) -> None:
        self._loop, self._client, self._at = session.loop, client, at
        self.address, self.timeout_s = str(at), timeout_s
        self.dask: str = session.distributed.__version__

    def workers(self) -> list[Contact]:
        """All that the scheduler knows of."""
        try:
            identity = self._loop.call(self._client.scheduler.identity, self.timeout_s)
        except OSError as error:
            raise _unreachable(self._at, error) from error
        found = []
        for address, worker in sorted(identity["workers"].items()):
            # Dask's own names are addresses, or numbers.
            chosen = isinstance(worker["name"], str) and "://" not in worker["name"]
            found.append(Contact(address, worker["host"], worker["name"] if chosen else None))
        return found

    def ask(
        self, worker: str, op: str, payload: bytes = b"", **fields: Any
    ) -> tuple[dict[str, Any], memoryview]:
        """Blocks for at most `timeout_s`. Raises MachineError, or ImportError with no inferdyno."""
        message = agent.encode({"op": op, **fields}, payload)
        try:
            answers = self._loop.call(
                lambda: self._client.run(agent.handle, message, workers=[worker]), self.timeout_s
            )
            answer, data = agent.decode(bytes(answers[worker]))
            error = answer.get("error")
        except TimeoutError:
            raise MachineError(f"It gave no answer in {self.timeout_s:g} s.") from None
        except ImportError:
            raise
        except OSError as cause:
            raise MachineError("The connection to it was lost.") from cause
        except Exception as cause:  # Whatever another machine raised.
            if "No module named 'inferdyno" in str(cause):  # Dask may keep only its text.
                raise ImportError(str(cause)) from cause
            raise MachineError(f"It failed with {cause!r}.") from cause
        if error is not None:
            raise MachineError(f"It could not do as asked: {error}.")
        return answer, data


def _connect(session: _Session, scheduler: Endpoint, timeout_s: float) -> Link:
    def make() -> Any:
        return session.distributed.Client(
            str(scheduler), security=scheduler.security, asynchronous=True, set_as_default=False
        )

    try:
        client = session.start(make, timeout_s)
    except (OSError, ImportError) as error:
        raise _unreachable(scheduler, error) from error
    return Link(session, client, scheduler, timeout_s)


@contextlib.contextmanager
def connect(scheduler: Endpoint, timeout_s: float) -> Iterator[Link]:
    """Raises UsageError if no scheduler there accepts us."""
    with _session() as session:
        yield _connect(session, scheduler, timeout_s)


@contextlib.contextmanager
def local_fleet(names: Sequence[str], timeout_s: float) -> Iterator[Link]:
    """A scheduler and workers in this process. TLS keeps the host's other users out of them."""
    with tempfile.TemporaryDirectory() as folder, _session() as session:
        make_certificates(Path(folder))
        at = listening_at(LOOPBACK, 0, Path(folder), "scheduler", "worker", "client")
        _, bound = _start_scheduler(session, at)
        for name in names:
            _start_worker(session, bound, name, LOOPBACK, 0, timeout_s)
        yield _connect(session, bound, timeout_s)
