"""Engines that start processes of their own, and workers that are killed."""

import contextlib
import itertools
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support.mocks import (
    children_started,
    codes,
    is_alive,
    mock_flags,
    start,
    wait_until,
)

from inferdyno import process_tree
from inferdyno.host import processes
from inferdyno.host.environments import python_of
from inferdyno.host.sensors.memory import memory_trace
from inferdyno.runner.pool import WorkerHandle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and leaves process groups")

BRIEF = {"time": 0.01, "warmup": 1}
KINDS = ["plain", "fork", "daemon"]


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("kind", KINDS)
def test_a_childs_memory_counts_and_shared_pages_count_once(run_mocks, monkeypatch, kind):
    traced, await_load = {}, WorkerHandle.await_load

    def traced_load(handle):
        pid = handle.worker.pid
        with memory_trace(pid, on_device=False, loading=lambda: not handle.load_ns) as trace:
            await_load(handle)
            two_samples_on = len(trace) + 6
            wait_until(lambda: len(trace) >= two_samples_on)
        assert pid == handle.worker.pid
        traced[handle.case] = trace[-2]

    monkeypatch.setattr(WorkerHandle, "await_load", traced_load)
    parent = {"hold_mib": 60, "child": kind, "child_mib": 100}
    run = run_mocks(a={"hold_mib": 60}, b=parent, flags=BRIEF)
    alone, both = (row.memory_mib for row in run.results)
    assert both.idle == pytest.approx(alone.idle, abs=5)
    assert both.loaded - alone.loaded == pytest.approx(100, abs=12)
    assert both.peak - alone.peak == pytest.approx(100, abs=12)
    assert max(traced.values()) == pytest.approx(both.loaded, abs=5)
    assert not any(map(is_alive, children_started()))


@pytest.mark.parametrize("kind", ["spike", "brief"])
def test_memory_that_a_child_has_given_back_counts_in_the_peak(run_mocks, kind):
    (row,) = run_mocks(a={"child": kind, "child_mib": 150}, flags=BRIEF).results
    assert row.memory_mib.loaded < 100
    assert row.memory_mib.peak > 150


def test_children_count_in_whether_cases_fit_together(run_mocks, monkeypatch):
    little = psutil.virtual_memory()._replace(available=250 << 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: little)
    parent = {"child": "plain", "child_mib": 100}
    assert "not-interleaved" not in codes(run_mocks(a={}, b={}, flags=BRIEF).results[0])
    assert "not-interleaved" in codes(run_mocks(a=parent, b=parent, flags=BRIEF).results[0])


def test_children_end_with_a_worker_that_crashes_or_hangs(run_mocks):
    crashes = {
        name: {"child": kind, "fault": "abort", "at_call": 1}
        for name, kind in zip("abc", KINDS, strict=True)
    }
    hangs = {"child": "daemon", "fault": "hang", "at_call": 1}
    rows = run_mocks(**crashes, d=hangs, flags={"case_timeout": 4, **BRIEF}).results
    assert [row.status for row in rows] == ["failed", "failed", "failed", "timeout"]
    assert all("SIGABRT" in row.reason for row in rows[:3])
    assert [is_alive(pid) for pid in children_started()] == [False] * 4


def test_only_the_children_of_the_case_whose_turn_it_is_are_awake(run_mocks, monkeypatch):
    seen, turn = [], WorkerHandle.turn

    def watched_turn(handle, *arguments, stay_awake):
        reply = turn(handle, *arguments, stay_awake=True)
        living = list(filter(is_alive, children_started()))
        wait_until(lambda: sum(not is_stopped(pid) for pid in living) == 1, seconds=10)
        seen.append(len(living))
        handle.worker.suspend()
        return reply

    monkeypatch.setattr(WorkerHandle, "turn", watched_turn)
    run_mocks(a={"child": "plain"}, b={"child": "daemon"}, flags=BRIEF)
    assert max(seen) == 2


def test_children_awake_or_suspended_end_when_the_controller_is_killed(model, mock_env):
    hangs = {"child": "daemon", "fault": "hang", "at_call": 30}
    flags = mock_flags(mock_env, a=hangs, b={"child": "daemon"})
    with start("run", model, *flags, "--warmup", 1) as controller:
        try:
            wait_until(lambda: Path("children").exists() and len(children_started()) == 4)
            wait_until(lambda: sum(map(is_stopped, children_started()[2:])) == 1, seconds=20)
        finally:
            controller.kill()
    wait_until(lambda: not any(map(is_alive, children_started())), seconds=10)


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (0, "was killed from outside (SIGKILL)"),
        (None, "was killed from outside (SIGKILL), by someone or for lack of RAM"),
    ],
)
def test_a_killed_worker_is_not_said_to_have_lacked_memory(run_mocks, monkeypatch, step, ending):
    monkeypatch.setattr(processes, "oom_kills", lambda: step)
    killed, other = run_mocks(
        a={"fault": "killed", "at_call": 30}, b={}, flags={"warmup": 1}
    ).results
    assert (killed.status, killed.reason) == ("failed", f"The engine's process {ending}")
    assert "not-interleaved" not in codes(other)


def test_a_worker_ran_out_of_memory_if_the_count_of_such_kills_rose(run_mocks, monkeypatch):
    monkeypatch.setattr(processes, "oom_kills", itertools.count().__next__)
    killed, crashed = run_mocks(
        a={"fault": "killed", "at_call": 1}, b={"fault": "abort", "at_call": 1}, flags=BRIEF
    ).results
    assert killed.reason == "The engine's process ran out of memory, and the system killed it"
    assert "memory" not in crashed.reason


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/a/b", {"sys/fs/cgroup/a/b/memory.events": "oom 9\noom_kill 2\noom_group_kill 7"}, 2),
        ("0::/host/box", {"sys/fs/cgroup/memory.events": "oom_kill 3"}, 3),
        (
            "4:memory:/a\n0::/",
            {"sys/fs/cgroup/memory/a/memory.oom_control": "oom_kill_disable 1\noom_kill 0"},
            0,
        ),
        ("0::/", {}, 5),
        ("0::/", {"proc/vmstat": "pgfault 8"}, None),
    ],
)
def test_kills_are_counted_in_the_nearest_place_that_counts_them(tmp_path, groups, files, count):
    for name, text in {"proc/self/cgroup": groups, "proc/vmstat": "oom_kill 5", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processes.oom_kills(tmp_path) == count


@pytest.fixture
def parent(mock_env, tmp_path):
    """Starts any module's process, as a converter's is. Gives it, and the id of its own child."""
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(tmp_path / "log", "wb"))

        def begin(kind):
            python = str(python_of(Path(mock_env)))
            child = processes.Child(python, "mock_engines", [kind], log=log, piped=True)
            stack.enter_context(child)
            return child, int(next(line for line in child.process.stdout if line[:1].isdigit()))

        yield begin


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (lambda child: child.process.stdin.close(), 7),
        (lambda child: child.process.terminate(), -15),
        (lambda child: os.kill(child.pid, signal.SIGKILL), -9),
        (lambda child: (child.suspend(), child.kill()), -9),
    ],
    ids=["exits", "terminated", "killed", "suspended"],
)
def test_a_daemon_is_gone_before_its_parents_status_is_known(parent, end, status):
    child, daemon = parent("daemon")
    end(child)
    assert child.process.wait(30) == status
    assert not is_alive(daemon)


def test_closing_ends_the_children_of_a_keeper_that_was_killed(parent):
    child, plain = parent("plain")
    child.process.kill()
    child.process.wait()
    child.close()
    wait_until(lambda: not is_alive(plain), seconds=10)


def test_descendants_are_found_on_a_kernel_that_does_not_list_them(parent, monkeypatch, tmp_path):
    child, daemon = parent("daemon")
    monkeypatch.setattr(process_tree, "_LIST_OF_CHILDREN", str(tmp_path / "absent"))
    assert process_tree.descendants(child.process.pid) == [child.pid, daemon]
