"""One measuring run at a time on a host."""

import os
import subprocess
import sys
import threading

import pytest

import inferdyno
from inferdyno.host.lock import host_lock, is_locked, lock_path

HOLDER = """
import sys
from inferdyno.host.lock import host_lock
with host_lock(print):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERDYNO_LOCK", str(tmp_path / "new" / "lock"))
    return lock_path()


@pytest.fixture
def holder():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes, text=True) as process:
        assert process.stdout.readline() == "held\n"
        yield process


def test_a_run_says_once_that_it_waits_and_a_killed_holder_frees_it(holder, run_mocks):
    waited = []

    def progress(step):
        if step.message.startswith("Waiting for another inferdyno"):
            waited.append(step)
            threading.Timer(0.3, holder.kill).start()
        else:
            assert holder.wait(0.1) != 0

    assert run_mocks(a={}, flags={"time": 0.01, "progress": progress}).exit_status == 0
    assert len(waited) == 1


def test_a_look_sees_a_run_and_not_another_look(holder, path):
    fcntl = pytest.importorskip("fcntl")
    assert is_locked()
    holder.communicate()
    with path.open() as other:
        fcntl.flock(other, fcntl.LOCK_SH)
        assert not is_locked()


def test_it_nests_in_one_thread_and_keeps_another_out():
    said, waiting = [], threading.Event()

    def other():
        with host_lock(lambda _: waiting.set()):
            said.append("other")

    thread = threading.Thread(target=other)
    with host_lock(said.append):
        with host_lock(said.append):
            thread.start()
        assert waiting.wait(30)
        thread.join(0.1)
        said.append("first")
    thread.join()
    assert said == ["first", "other"]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_any_user_can_take_it(path):
    umask = os.umask(0o077)
    try:
        with host_lock(print):
            assert path.stat().st_mode & 0o044 == 0o044
    finally:
        os.umask(umask)


def test_its_place_does_not_depend_on_the_user(monkeypatch):
    monkeypatch.delenv("INFERDYNO_LOCK")
    usual = lock_path()
    for name in ("HOME", "TMPDIR", "TEMP", "USER", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, "elsewhere")
    assert lock_path() == usual


def test_a_lock_that_cannot_be_made_names_the_fix(path):
    path.parent.touch()
    with pytest.raises(inferdyno.UsageError, match="Set INFERDYNO_LOCK"), host_lock(print):
        pass
