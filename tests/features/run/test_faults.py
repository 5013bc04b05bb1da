"""Engines that crash, hang, lie or print, and controllers that are stopped."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from support.mocks import (
    codes,
    doubling_model,
    events,
    holding,
    mock_flags,
    start,
    wait_until,
    workers_of,
)

import inferdyno

BRIEF = {"time": 0.5}


def test_a_crash_a_hang_and_junk_cost_only_their_own_rows(model, mock_env):
    mocks = {"a": {"fault": "abort"}, "b": {"fault": "hang"}, "c": {"fault": "junk"}, "d": {}}
    flags = mock_flags(mock_env, **mocks, broken={})
    process = start("run", model, *flags, "--case-timeout", 6, "--time", 1, "--json")
    output, messages = process.communicate()
    rows = json.loads(output)["results"]
    assert [row["status"] for row in rows] == ["failed", "timeout", "ok", "ok", "failed"]
    assert "SIGABRT: fatal: the mock gave up" in rows[0]["reason"]
    assert rows[0]["latency_ms"]["typical"] is None
    assert "Traceback" not in messages
    assert process.returncode == 4
    assert not workers_of(process.pid)


def test_a_case_that_fails_while_taking_turns_leaves_the_others_measured(run_mocks):
    late = {"fault": "raise", "at_call": 30}
    bad, good = run_mocks(a=late, b={}, flags={"warmup": 1}).results
    assert (bad.status, bad.reason) == ("failed", "ValueError: no such kernel")
    assert (good.status, good.processes) == ("ok", 4)


@pytest.mark.parametrize("fault", ["zeros", "nan", "shuffle", "stale"])
def test_a_faster_engine_with_wrong_outputs_cannot_win(run_mocks, fault):
    run = run_mocks(a={"ms": 0.5, "fault": fault}, b={}, flags=BRIEF)
    wrong, right = run.results
    assert (wrong.status, wrong.relative) == ("mismatch", None)
    assert right.relative.verdict == "fastest"
    assert run.exit_status == 4


def test_another_device_than_the_one_asked_for_gets_no_time(run_mocks):
    (row,) = run_mocks(a={"device": "cpu"}, flags={"device": "npu"}).results
    assert (row.status, row.latency_ms.typical) == ("unavailable", None)


def test_a_substitute_is_not_ranked_under_the_precision_asked_for(run_mocks):
    (named,) = run_mocks(a={"precision": "bf16"}, flags={"precision": "fp32"}).results
    assert (named.status, named.latency_ms.typical) == ("unsupported", None)
    (own,) = run_mocks(a={"precision": "bf16", "threads": 77}, flags=BRIEF).results
    assert (own.status, own.actual.precision, own.actual.threads) == ("ok", "bf16", 77)
    assert {"precision-changed", "threads-changed"} <= codes(own)


def test_a_split_graph_gives_nodes_pieces_time_and_the_operators_that_split_it(run_mocks):
    (row,) = run_mocks(a={"fault": "split"}, flags={"device": "npu", **BRIEF}).results
    (message,) = (warning.message for warning in row.warnings if warning.code == "split-graph")
    assert "npu has 3 nodes in 2 pieces, 3 ms" in message
    assert message.endswith("Not on npu: Pad.")


def stopped_run(model, mock_env, stop):
    flags = mock_flags(mock_env, a={"fault": "held", "ms": 20}, b={"ms": 20})
    flags += ["--warmup", 1, "--run-dir", "cut", "--json"]
    # A shell starts its background jobs, perhaps these tests, with SIGINT ignored.
    process = start(
        "run", model, *flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )

    def some_worker_is_suspended():
        try:
            return any(w.status() == psutil.STATUS_STOPPED for w in workers_of(process.pid))
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: os.path.exists("cut/manifest.json") and events("cut", "timed"))
    wait_until(some_worker_is_suspended)
    process.send_signal(stop)
    return process, *process.communicate()


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_leaves_no_worker_can_be_read_and_resumes(model, mock_env, cli, stop):
    with holding(os.environ["INFERDYNO_CACHE"], "cut"):
        process, output, messages = stopped_run(model, mock_env, getattr(signal, stop))
        wait_until(lambda: not workers_of(process.pid), seconds=20)
    if stop == "SIGINT":
        assert process.returncode == 130
        assert json.loads(output)["finished"] is False
        assert "inferdyno run --resume --run-dir cut" in messages
    before = events("cut", "timed")
    with open("cut/events.jsonl", "a") as stream:
        stream.write('{"event": "timed", "gro')
    typical = [row.latency_ms.typical for row in inferdyno.read_run("cut").results]
    assert typical == pytest.approx([20, 20])

    status, output, _ = cli("run", "--resume", "--run-dir", "cut", "--json")
    assert (status, json.loads(output)["finished"]) == (0, True)
    assert events("cut", "timed")[: len(before)] == before
    assert len(events("cut", "inspected")) == 3


@pytest.mark.parametrize("start", [1, 2, 3])
def test_ctrl_c_as_a_process_starts_leaves_none_in_a_caller_that_lives_on(
    run_mocks, monkeypatch, request, start
):
    started, handler = [], signal.default_int_handler
    before = signal.signal(signal.SIGINT, handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    class Interrupted(subprocess.Popen):
        def __init__(self, command, **keywords):
            super().__init__(command, **keywords)
            if "inferdyno.worker.main" in command:
                started.append(self)
                if len(started) == start:
                    signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_mocks(a={})
    assert [process.poll() is None for process in started] == [False] * start
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.fixture
def unfinished(run_mocks):
    def interrupt(progress):
        if "process 2" in progress.message:
            raise KeyboardInterrupt

    with pytest.raises(inferdyno.Interrupted) as caught:
        run_mocks(a={}, flags={"progress": interrupt})
    assert caught.value.run.results[0].processes == 1
    return caught.value.run.run_dir


def test_resume_refuses_whatever_would_mix_unlike_measurements(unfinished, model, monkeypatch):
    def refusal(*models, **options):
        with pytest.raises(inferdyno.UsageError) as caught:
            inferdyno.run(*models, resume=True, **options)
        return str(caught.value)

    assert "same arguments" in refusal(model, threads=7)
    with monkeypatch.context() as patch:
        patch.setenv("MOCK_VERSION", "2.0")
        assert "was 1.0" in refusal()
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "elsewhere")
        assert "another machine" in refusal()
    doubling_model(model, factor=3)
    assert "has changed" in refusal()
    doubling_model(model)
    run = inferdyno.run(resume=True)
    assert (run.run_dir, run.results[0].processes) == (unfinished, 4)
