"""Child processes that run our modules in any Python. They and theirs end with the controller."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import psutil

from inferdyno.host.cpus import ROOT, control_groups, held_to, read_text
from inferdyno.host.folders import cache_folder
from inferdyno.process_tree import descendants
from inferdyno.spec.catalog import TELEMETRY_OFF

_BOOT = Path(__file__).resolve().parent.parent / "boot.py"
_START_S = 10.0
_OWN_GROUP: dict[str, Any] = {"process_group": None if sys.platform == "win32" else 0}
if sys.version_info < (3, 11):  # On a board.
    _OWN_GROUP = {"preexec_fn": os.setpgrp}
_open_children: ContextVar[set[Child]] = ContextVar("open_children")


@contextlib.contextmanager
def ending_children() -> Iterator[None]:
    """No child started in the block outlives it, even if Ctrl-C came before its owner had it.

    A command's exit would end it too, but a notebook's kernel lives on.
    """
    children: set[Child] = set()
    outer = _open_children.set(children)
    try:
        yield
    finally:
        _open_children.reset(outer)
        for child in list(children):
            child.close()


@contextlib.contextmanager
def _interrupts_delayed() -> Iterator[None]:
    """Python's handlers run after the block. A signal mask would not hold back other threads'."""
    with contextlib.ExitStack() as raised, contextlib.ExitStack() as restored:

        def delay(number: int, _frame: object) -> None:
            raised.callback(signal.raise_signal, number)

        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(signal.getsignal(number)):
                    restored.callback(signal.signal, number, signal.signal(number, delay))
        yield


class Child:
    """`module.main(arguments)` in a process group of its own. Use it as a context manager.

    Start it from a thread that outlives it: Linux ties the parent-death signal to that thread.
    A variable given as None is removed. With `cpus`, it runs on no others from its start.
    On Linux `process` is a keeper, which ends as the module's process did, after all below it.
    """

    def __init__(
        self,
        python: str,
        module: str,
        arguments: Sequence[str] = (),
        *,
        log: IO[bytes],
        piped: bool = False,
        variables: Mapping[str, str | None] | None = None,
        cpus: Sequence[int] = (),
    ) -> None:
        environment = {
            **os.environ,
            **TELEMETRY_OFF,
            "INFERDYNO_CACHE": str(cache_folder()),
            **(variables or {}),
        }
        boot = [str(_BOOT), str(os.getpid())]
        command = [python, "-I", "-X", "utf8", *boot, module, *arguments]
        if sys.platform == "linux":
            if shutil.which(python) is None:  # Only the keeper would find that out.
                code = errno.EACCES if os.path.exists(python) else errno.ENOENT
                raise OSError(code, os.strerror(code), python)
            command = [sys.executable, "-I", "-S", *boot, "--keep", *command]
        self._suspended: list[psutil.Process] = []
        self._closed = False
        self._oom_kills = oom_kills()
        self._among = _open_children.get(set())
        with _interrupts_delayed(), held_to(cpus):
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env={name: value for name, value in environment.items() if value is not None},
                **_OWN_GROUP,
            )
            if sys.platform == "win32":
                from inferdyno.host.windows_job import Job

                self._job = Job(self.process.pid)
            self._among.add(self)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The process that runs the module. Blocks while a keeper is still starting it."""
        root, deadline = self.process.pid, time.monotonic() + _START_S
        while sys.platform == "linux" and self.process.poll() is None:
            if below := descendants(root):
                return below[0]
            if time.monotonic() > deadline:
                break
            time.sleep(0.002)
        return root

    def suspend(self) -> None:
        """Stop it and its descendants, so that their spinning takes nothing from the next turn."""
        known = {process.pid for process in self._suspended}
        while awake := [pid for pid in self._members() if pid not in known]:
            known.update(awake)
            for pid in awake:
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    process.suspend()
                    self._suspended.append(process)
            if len(known) == 1:  # Others may have started more in the meantime.
                break
        self._signal_orphans("SIGSTOP")

    def resume(self) -> None:
        """Undo `suspend`. Descendants wake first, to be ready for the process that uses them."""
        suspended, self._suspended = self._suspended, []
        for process in reversed(suspended):
            with contextlib.suppress(psutil.Error):
                process.resume()
        self._signal_orphans("SIGCONT")

    def kill(self) -> None:
        """End the process and whatever it started. Safe from any thread, and to repeat."""
        if sys.platform == "win32":
            self._job.kill()
            return
        for pid in self._members():
            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).kill()
        if sys.platform == "linux":
            self._signal_group("SIGCONT")  # A stopped keeper would never end.
        self._signal_orphans("SIGKILL")

    def close(self) -> None:
        """Kill the process, wait for it, and close its pipes."""
        self.kill()
        self.process.wait()
        if sys.platform == "win32":
            self._job.wait()
        self._signal_group("SIGKILL")  # Someone may have killed the keeper.
        self._closed = True
        self._among.discard(self)
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe is not None:
                with contextlib.suppress(OSError):
                    pipe.close()

    def describe_exit(self) -> str:
        """How the process ended, which it must have, as the end of a sentence."""
        before, now = self._oom_kills, oom_kills()
        known = before is not None and now is not None
        return describe_exit(self.process.returncode, now != before if known else None)

    def _members(self) -> list[int]:
        """The module's process, then its descendants. A keeper is listed only while it is alone."""
        root = self.process.pid
        if self.process.returncode is not None:
            return []
        if sys.platform == "linux":
            return descendants(root) or [root]
        if sys.platform == "win32":
            return self._job.members()
        return [root, *descendants(root)]

    def _signal_orphans(self, name: str) -> None:
        """Only Linux keeps them in the tree. On macOS they can be found by their group."""
        if sys.platform != "linux":
            self._signal_group(name)

    def _signal_group(self, name: str) -> None:
        if sys.platform != "win32" and not self._closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, getattr(signal, name))


def oom_kills(root: Path = ROOT) -> int | None:
    """How many processes Linux has killed for lack of memory; None where it does not say.

    The count is that of our control group if there is one, so that strangers do not raise it.
    """
    names = ("memory.events", "memory.oom_control")
    files = [group / name for group in control_groups("memory", root) for name in names]
    for file in (*files, root / "proc/vmstat"):
        for row in (read_text(file) or "").splitlines():
            if row.startswith("oom_kill "):
                return int(row.split()[1])
    return None


def describe_exit(status: int, out_of_memory: bool | None = None) -> str:
    """How a process ended, as the end of a sentence. `out_of_memory` is None if nobody knows."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        return f"was ended by signal {-status}"
    if name != "SIGKILL":
        return f"was ended by {name}"
    if out_of_memory:
        return "ran out of memory, and the system killed it"
    # The runner takes the word "memory" in a reason for proof that cases did not fit together.
    doubt = ", by someone or for lack of RAM" if out_of_memory is None else ""
    return f"was killed from outside (SIGKILL){doubt}"


@contextlib.contextmanager
def noisy_neighbour(kind: str, seed: int) -> Iterator[None]:
    """Keep one core and the memory bus busy during the block: `bursty`, `constant` or `none`."""
    with contextlib.ExitStack() as stack:
        if kind != "none":
            log = stack.enter_context(open(os.devnull, "wb"))
            stack.enter_context(
                Child(sys.executable, "inferdyno.worker.neighbour", [kind, str(seed)], log=log)
            )
        yield
