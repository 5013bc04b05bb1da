"""A child's processes on Windows, against a fake that ends them as late as Windows may."""

import os
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from support.mocks import is_alive, wait_until

from inferdyno.host import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The fake is made of signals")
_LATE_S = 0.3


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """A child whose Python is a launcher; its interpreter's id; and the scans of all processes."""
    launcher, told, roots, scans = tmp_path / "python", tmp_path / "pid", [], []
    launcher.write_text(f"#!/bin/sh\nsleep 60 &\necho $! >{told}.new; mv {told}.new {told}; wait\n")
    launcher.chmod(0o755)

    def query(_job, kind):
        if kind == "limits":
            return {"BasicLimitInformation": {"LimitFlags": 0}}
        return tuple(filter(is_alive, [*roots, int(told.read_text())]))

    def terminate(process):
        delay_s = 0 if process.pid in roots else _LATE_S
        threading.Timer(delay_s, lambda: is_alive(process.pid) and os.kill(process.pid, 9)).start()

    jobs = SimpleNamespace(
        CreateJobObject=lambda *_: "job",
        JobObjectExtendedLimitInformation="limits",
        JobObjectBasicProcessIdList="ids",
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE=0x2000,
        QueryInformationJobObject=query,
        SetInformationJobObject=lambda *_: None,
        AssignProcessToJobObject=lambda _, pid: roots.append(pid),
        TerminateJobObject=lambda *_: None,
    )
    fakes = {
        "win32job": jobs,
        "win32api": SimpleNamespace(OpenProcess=lambda _, __, pid: pid),
        "win32con": SimpleNamespace(PROCESS_SET_QUOTA=0x100, PROCESS_TERMINATE=1),
    }
    for name, fake in fakes.items():
        monkeypatch.setitem(sys.modules, name, fake)
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(psutil.Process, "kill", terminate)
    monkeypatch.setattr(psutil.Process, "wait", lambda p, timeout: wait(p, timeout))
    children = psutil.Process.children
    monkeypatch.setattr(
        psutil.Process, "children", lambda *a, **k: scans.append(1) or children(*a, **k)
    )

    def wait(process, timeout):  # An orphan here may stay a zombie, which Windows has none of.
        wait_until(lambda: not is_alive(process.pid), seconds=10)
        return 0

    with (
        (tmp_path / "log").open("wb") as log,
        processes.Child(str(launcher), "m", log=log) as child,
    ):
        wait_until(told.exists)
        scans.clear()
        yield child, int(told.read_text()), scans
    sys.modules.pop("inferdyno.host.windows_job")


def test_closing_waits_for_the_interpreter_beneath_the_launcher(launched):
    child, interpreter, _ = launched
    child.close()
    assert not is_alive(interpreter)


def test_a_turn_suspends_the_interpreter_without_scanning_every_process(launched):
    child, interpreter, scans = launched
    child.suspend()
    wait_until(lambda: psutil.Process(interpreter).status() == psutil.STATUS_STOPPED, seconds=10)
    child.resume()
    assert not scans
