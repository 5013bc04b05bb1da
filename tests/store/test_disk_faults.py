"""A full disk, a read-only folder and two runs at once lose nothing."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import profile_files
from support.mocks import events

import inferdyno
from inferdyno import UsageError
from inferdyno.__main__ import start
from inferdyno.store import writer

FULL = Path("/dev/full")
needs_a_full_device = pytest.mark.skipif(not FULL.exists(), reason="needs Linux's /dev/full")


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    monkeypatch.setattr("inferdyno.measuring.measure.write_page", lambda *_, **__: None)


@needs_a_full_device
def test_a_disk_that_fills_under_a_worker_fails_no_case_and_the_run_resumes(run_mocks):
    links = [Path("run/.scratch/room"), Path("run/arrays/case-0-group-0-process-1.npy")]

    def fill(step):
        if "process 2" in step.message and not links[1].is_symlink():
            for link in links:
                link.symlink_to(FULL)

    with pytest.raises(UsageError, match=r"disk is full.*--resume"):
        run_mocks(a={}, flags={"run_dir": "run", "progress": fill})
    kept = events("run", "timed")
    assert (len(kept), events("run", "failed")) == (1, [])
    for link in links:
        link.unlink(missing_ok=True)
    (row,) = inferdyno.run(run_dir="run", resume=True).results
    assert (row.status, row.processes, events("run", "timed")[:1]) == ("ok", 4, kept)


@needs_a_full_device
def test_a_disk_that_is_full_from_the_start_leaves_nothing_to_resume(tmp_path):
    (tmp_path / "table").write_text(profile_files.DRP_TABLE)
    (tmp_path / "run/.scratch").mkdir(parents=True)
    (tmp_path / "run/.scratch/manifest.json").symlink_to(FULL)
    with pytest.raises(UsageError, match=r"disk is full.*another --run-dir"):
        inferdyno.profile(tmp_path / "table", run_dir=tmp_path / "run")
    assert os.listdir(tmp_path / "run") == [".scratch"]


@needs_a_full_device
def test_a_short_write_is_blamed_on_the_disk_only_if_it_is_full(tmp_path):
    def short_write():
        with writer.claim(tmp_path, "run", resume=False):
            raise OSError("1000 requested and 480 written")

    with pytest.raises(OSError, match="480 written"):
        short_write()
    (tmp_path / ".scratch").mkdir()
    (tmp_path / ".scratch/room").symlink_to(FULL)
    with pytest.raises(UsageError, match="disk is full"):
        short_write()


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_a_read_only_folder_is_refused_before_any_measuring(run_mocks, monkeypatch, run_dir):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("os.mkdir", refuse)  # Permissions would not stop root.
    with pytest.raises(UsageError, match=r"Read-only file system.*--run-dir"):
        run_mocks(a={}, flags={"run_dir": run_dir, "progress": pytest.fail})


def test_two_runs_at_once_get_a_folder_each_and_both_finish(run_mocks):
    together = threading.Barrier(2)

    def run(_):
        together.wait(60)
        return run_mocks(a={}, flags={"time": 0.01})

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run, range(2)))
    assert runs[0].run_dir != runs[1].run_dir
    assert [inferdyno.read_run(run.run_dir).results[0].status for run in runs] == ["ok", "ok"]


def test_a_run_that_came_and_went_before_the_lock_is_not_overwritten(tmp_path, monkeypatch):
    take_lock = writer.filelock.FileLock

    def late(path):
        (tmp_path / "manifest.json").write_text("theirs")
        return take_lock(path)

    monkeypatch.setattr("filelock.FileLock", late)
    with (
        pytest.raises(UsageError, match="never overwritten"),
        writer.claim(tmp_path, "run", resume=False),
    ):
        pass
    assert (tmp_path / "manifest.json").read_text() == "theirs"


@needs_a_full_device
def test_output_that_cannot_be_written_is_one_message_and_no_verdict():
    with FULL.open("w") as full:
        command = [sys.executable, "-m", "inferdyno", "cache", "show", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (4, 1)
    assert "No space left on device" in done.stderr


def test_a_bug_of_ours_is_no_verdict(monkeypatch, capsys):
    monkeypatch.setattr("inferdyno.cli.main.main", lambda: 1 / 0)
    with pytest.raises(SystemExit, match="4"):
        start()
    assert "ZeroDivisionError" in capsys.readouterr().err
