"""Child processes that run our modules in any Python, and never outlive the controller."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from inferdyno.host.cpus import held_to
from inferdyno.host.folders import cache_folder
from inferdyno.spec.catalog import TELEMETRY_OFF

_BOOT = Path(__file__).resolve().parent.parent / "boot.py"

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    @functools.cache
    def _job() -> int:
        """Kills its members when this process ends, however it ends.

        https://learn.microsoft.com/windows/win32/procthread/job-objects
        """
        # The cache keeps the only handle open; Windows closes it when this process ends.
        job: int = win32job.CreateJobObject(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        return job

    def _end_with_this_process(pid: int) -> None:
        """Put a process, and the processes it goes on to start, in the job."""
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(_job(), win32api.OpenProcess(access, False, pid))


class Child(contextlib.AbstractContextManager["Child"]):
    """`module.main(arguments)` in a process group of its own. Use it as a context manager.

    Start it from a thread that outlives it: Linux ties the parent-death signal to that thread.
    A variable given as None is removed. With `cpus`, it runs on no others from its start.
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
        with held_to(cpus):
            self.process = subprocess.Popen(
                [python, "-I", "-X", "utf8", str(_BOOT), str(os.getpid()), module, *arguments],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env={name: value for name, value in environment.items() if value is not None},
                process_group=None if sys.platform == "win32" else 0,
            )
        if sys.platform == "win32":
            _end_with_this_process(self.process.pid)

    def __exit__(self, *_: object) -> None:
        self.close()

    def suspend(self) -> None:
        """Stop every thread, so that an engine's spinning takes nothing from the next in turn."""
        self._signal("SIGSTOP", "suspend")

    def resume(self) -> None:
        """Undo `suspend`."""
        self._signal("SIGCONT", "resume")

    def kill(self) -> None:
        """End the process and whatever it started. Safe from any thread, and to repeat."""
        self._signal("SIGKILL", "kill")

    def close(self) -> None:
        """Kill the process, wait for it, and close its pipes."""
        self.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe is not None:
                with contextlib.suppress(OSError):
                    pipe.close()

    def _signal(self, posix_signal: str, windows_method: str) -> None:
        if self.process.returncode is not None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError, psutil.NoSuchProcess):
            if sys.platform == "win32":
                # A virtual environment's python.exe is a launcher; the interpreter is its child.
                launcher = psutil.Process(self.process.pid)
                for member in (*launcher.children(recursive=True), launcher):
                    getattr(member, windows_method)()
            else:
                os.killpg(self.process.pid, getattr(signal, posix_signal))


def describe_exit(status: int) -> str:
    """How a process ended, as the end of a sentence."""
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        name = signal.Signals(-status).name
        hint = ", most often for lack of memory" if name == "SIGKILL" else ""
        return f"was ended by {name}{hint}"
    return f"was ended by signal {-status}"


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
