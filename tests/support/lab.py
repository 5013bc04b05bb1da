"""A real fleet on loopback: each process has a cache and a lock of its own, as a machine would."""

import contextlib
import os
import re
import subprocess
import sys
import time

import psutil


class Lab:
    """`fleet serve` and `fleet join`, under TLS."""

    def __init__(self, folder, tls):
        self.folder, self.tls, self.processes = folder, tls, {}

    def __enter__(self):
        self.start("scheduler", "-m", "inferdyno", "fleet", "serve", "--host", "127.0.0.1",
                   "--port", "0", "--tls", self.tls)  # fmt: skip
        try:
            self.address = self.await_line("scheduler", r"Serving at (\S+)")[1]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start(self, name, *arguments, **variables):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        own = {"INFERDYNO_CACHE": str(home / "cache"), "INFERDYNO_LOCK": str(home / "lock")}
        with (home / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env={**os.environ, **own, "DASK_TEMPORARY_DIRECTORY": str(home), **variables},
                cwd=home,
                stdout=log,
                stderr=log,
            )

    def await_line(self, name, pattern):
        def found():
            text = (self.folder / name / "log").read_text()
            assert self.processes[name].poll() is None, text
            return re.search(pattern + r"\n", text)

        return until(found)

    def join(self, *names, **variables):
        for name in names:
            self.start(name, "-m", "inferdyno", "fleet", "join", self.address, "--name", name,
                       "--host", "127.0.0.1", "--tls", self.tls, **variables)  # fmt: skip
        for name in names:
            self.await_line(name, f"Joined .* as {name}")

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def process(self, name):
        return psutil.Process(self.processes[name].pid)

    def job_events(self, name):
        """The events so far of the one job that a machine holds."""
        for path in (self.folder / name).glob("cache/fleet-jobs/*/run/events.jsonl"):
            with contextlib.suppress(OSError):
                return path.read_text()
        return ""

    def chunks(self, name):
        return sorted((self.folder / name).glob("cache/fleet/chunks/*"))


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
