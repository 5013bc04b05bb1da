"""Cache entries, eviction, and `inferdyno cache`."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferdyno.engines import cache as builds
from inferdyno.features.admin.api import cache_clean, cache_show
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.holds import holding
from inferdyno.spec.errors import UsageError


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path))
    return tmp_path


def fill(folder):
    (folder / "model").write_bytes(b"w" * 10_000)
    return {"made": True}


def aged(path, days):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"w" * 10_000)
    for file in (path, *path.rglob("*")):
        os.utime(file, (time.time() - days * 86400,) * 2)
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "model").unlink(),
        lambda entry: (entry / "model").write_bytes(b"x" * 10_000),
        lambda entry: (entry / "entry.json").write_text('{"format": 1, "dig'),
        lambda entry: (entry / "entry.json").write_text("[]"),
    ],
)
def test_a_damaged_entry_is_made_again(root, damage):
    entry = root / "converted" / "a"
    cache.ensure_entry(entry, fill)
    assert cache.ensure_entry(entry, pytest.fail) == {"made": True}
    damage(entry)
    assert cache.read_entry(entry) is None
    cache.ensure_entry(entry, fill)
    assert (entry / "model").read_bytes() == b"w" * 10_000


def test_an_interrupted_entry_leaves_nothing(root):
    def interrupted(folder):
        fill(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.ensure_entry(root / "converted" / "a", interrupted)
    assert cache_show().entries == 0


def test_an_entry_is_made_once_and_not_cleaned_while_it_is_made(root):
    started, finish, calls = threading.Event(), threading.Event(), []

    def slow(folder):
        calls.append(fill(folder))
        started.set()
        assert finish.wait(60)
        return {}

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(cache.ensure_entry, root / "converted" / "a", slow) for _ in range(3)]
        assert started.wait(60)
        removed = cache_clean()
        finish.set()
    assert [job.result() for job in jobs] == [{}] * 3
    assert (len(calls), removed.entries) == (1, 0)
    assert [entry.reason for entry in removed.left] == ["being made by another process"]


def test_eviction_takes_the_oldest_and_spares_what_is_in_use(root, monkeypatch):
    used_again = root / "converted" / "used-again"
    cache.ensure_entry(used_again, fill)
    cache.read_entry(aged(used_again, 50))
    this_run = aged(root / "converted" / "this-run", 40)
    oldest, old = aged(root / "engines" / "plan", 30), aged(root / "builtin" / "net.onnx", 20)
    today = aged(root / "exported" / "today", 0.5)
    with holding() as hold_only:
        hold_only([this_run])
        monkeypatch.setenv("INFERDYNO_CACHE_GB", "45e-6")
        cache.evict()
        assert (oldest.exists(), old.exists()) == (False, True)
        monkeypatch.setenv("INFERDYNO_CACHE_GB", "0")
        cache.evict()
    assert {item.path for item in cache.items()} == {used_again, this_run, today}


HOLDER = """
import pathlib, sys
from inferdyno.models.conversion.holds import holding
with holding() as hold_only:
    hold_only([pathlib.Path(sys.argv[1])])
    print(flush=True)
    sys.stdin.read()
"""


def test_an_entry_stays_until_the_last_process_that_holds_it_is_killed(root):
    file = aged(root / "hub" / "owner" / "repo" / "onnx" / "model.onnx", 0)
    aged(root / "hub" / "owner" / "other" / "model.onnx", 0)
    command = [sys.executable, "-c", HOLDER, file]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        assert all(process.stdout.readline() for process in (first, second))
        for process in (first, second):
            assert [entry.path for entry in cache_clean().left] == [str(file.parents[1])]
            process.kill()
            process.communicate()
    assert (cache_clean().entries, file.exists()) == (1, False)
    assert list((root / "locks" / "runs").iterdir()) == []


def test_a_run_holds_everything_until_it_knows_what_it_needs(root):
    aged(root / "datasets" / "images", 0)
    with holding() as hold_only:
        assert "preparing its models" in cache_clean().left[0].reason
        hold_only([])
        assert cache_clean().entries == 1


def test_a_run_holds_the_builds_that_its_workers_load(root):
    unused = aged(builds.entry(".plan", "unused"), 1)
    aged(builds.entry(".mlmodelc", "used") / "weights", 1)
    aged(builds.entry(".mlmodelc", "used"), 1)
    with holding() as hold_only:
        hold_only([])
        used = builds.entry(".mlmodelc", "used")
        cache_clean()
    assert (used.exists(), unused.exists()) == (True, False)
    assert cache_clean().entries == 1


def test_show_and_clean_touch_only_our_own_folders(root):
    aged(root / "hub" / "owner" / "repo" / "model.onnx", 0)
    aged(root / "engines" / "plan", 0)
    aged(root / "builtin" / "net.lock", 0)
    foreign = aged(root / "thesis" / "draft.tex", 99)
    (root / "converted").mkdir()
    (root / "converted" / "link").symlink_to(foreign.parent)
    shown = cache_show()
    assert (shown.entries, shown.limit_bytes) == (3, 10**10)
    assert {s.name: s.size_bytes for s in shown.sections}["hub"] == 10_000
    assert cache_clean() == shown
    assert cache_show().size_bytes == 0
    assert foreign.exists()


def test_the_command_line_shows_and_cleans(root, cli):
    entry = aged(root / "engines" / "plan", 0)
    status, out, _ = cli("cache", "show")
    assert (status, "engines 1 0.0 MB" in " ".join(out.split())) == (0, True)
    status, out, _ = cli("cache", "clean", "--json")
    assert (status, json.loads(out)["size_bytes"], entry.exists()) == (0, 10_000, False)


@pytest.mark.parametrize("limit", ["ten", "-1", "nan", "inf"])
def test_a_bad_limit_is_refused(monkeypatch, limit):
    monkeypatch.setenv("INFERDYNO_CACHE_GB", limit)
    with pytest.raises(UsageError, match="number of gigabytes"):
        cache_show()
