"""`--on`, through the system's ssh and a real server on 127.0.0.1."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.mocks import codes, doubling_model, events, holding, mock_flags, start, wait_until
from support.model_files import save_onnx
from support.repositories import commit
from support.ssh import write_program

import inferdyno
from inferdyno.features.fleet import render_page as fleet_page
from inferdyno.host.boards import link
from inferdyno.host.boards.connection import Board, connect
from inferdyno.host.boards.health import board_name
from inferdyno.host.lock import holding_quietly, is_locked
from inferdyno.measuring.options import ignore_progress
from inferdyno.runner import cooling

pytestmark = pytest.mark.xdist_group("board")
PI = "ssh://pi"
BRIEF = {"on": PI, "time": 0.01, "warmup": 1}
HOSTILE = "-a b'\"$(touch pwned);`touch pwned`&\n模型"


def test_rows_and_provenance_are_the_boards_and_each_replicate_is_one_exchange(
    lab, run_mocks, monkeypatch, oldest_python
):
    write_program(lab.board_bin / "nvpmodel", "echo 'NV Power Mode: 15W'; echo 2")
    write_program(lab.board_bin / "vcgencmd", "echo throttled=0x50005")
    monkeypatch.setenv("INFERDYNO_SYSTEM", "laptop")
    monkeypatch.setenv("MOCK_VERSION", "the laptop's")
    asked, call = [], Board.call
    monkeypatch.setattr(Board, "call", lambda *a: asked.append(a[1].__name__) or call(*a))
    run = run_mocks(a={}, b={"ms": 2}, flags={"on": PI, "time": 0.01})
    a, b = run.results
    assert (a.latency_ms.typical, b.relative.ratio) == pytest.approx((1, 2))
    assert (a.system, a.engine_version, a.output_error) == (f"{os.uname().nodename} (pi)", "1.0", 0)
    assert (run.machine.board.address, run.machine.board.state.power_mode) == (PI, "15W")
    assert run.machine.python.startswith("3.8.") == bool(oldest_python)
    assert (a.board.throttling, a.board.power_mode) == (("low voltage",), "15W")
    assert "board-throttled" in codes(a) & codes(b)

    (timed,) = events(run.run_dir, "timed")
    assert all(times["slices"] and times["import_ns"] for times in timed["processes"])
    last = asked[asked.index("available_bytes") + 1 :]
    assert last[:4] == ["_await_load", "_await_load", "take_rounds", "read"]
    assert inferdyno.read_run(run.run_dir).results == run.results
    assert not list(lab.home.glob(".cache/inferdyno/board/sessions/*"))


def test_boards_of_one_host_name_are_two_machines_in_a_report(lab, run_mocks, monkeypatch):
    runs = [run_mocks(a={}, flags=BRIEF | {"on": on}) for on in (PI, "ssh://pi5")]
    machines = fleet_page.section(runs).blocks[1].columns[1]
    assert sorted(name.rpartition(" ")[2] for name in machines.texts) == ["(pi)", "(pi5)"]
    monkeypatch.setitem(lab.variables, "INFERDYNO_SYSTEM", "shelf")
    assert inferdyno.doctor(on=PI).machine.system == "shelf"


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("ssh://me@raspberrypi.local", "raspberrypi"),
        ("ssh://10.0.0.7", "raspberrypi (10.0.0.7)"),
        ("ssh://raspberrypi:2222", "raspberrypi (raspberrypi:2222)"),
    ],
)
def test_a_boards_name_has_its_address_where_that_says_more(address, name):
    assert board_name("raspberrypi", address) == name


def test_a_file_is_sent_once_whatever_its_name_and_names_stay_text(lab, model, mock_env):
    table = np.random.default_rng(0).random((8000, 64), np.float32)
    text = """g (float[1,64] x) => (float[1,64] y)
        { i = Constant<value_ints=[5]>() row = Gather(table, i) y = Add(x, row) }"""
    first, env = save_onnx(Path("first.onnx"), text, table=table), lab.home / HOSTILE
    env.symlink_to(mock_env)
    (lab.board_bin / "python3").unlink()
    write_program(lab.board_bin / "python3", "exit 1")  # Too old, so the other starts the agent.

    def bytes_for(path):
        before = lab.relay.bytes_sent
        (row,) = inferdyno.run(path, env=HOSTILE, engine="onnxruntime", **BRIEF).results
        assert (row.status, row.env) == ("ok", HOSTILE)
        return lab.relay.bytes_sent - before

    assert bytes_for(first) > table.nbytes
    assert bytes_for(Path(first).rename(f"{HOSTILE}.onnx").absolute()) < table.nbytes / 20
    assert not [*lab.folder.rglob("pwned"), *Path().glob("pwned")]


def test_a_crash_there_is_a_row_with_its_last_words_and_its_log(lab, run_mocks):
    run = run_mocks(a={"fault": "abort", "at_call": 1}, flags=BRIEF)
    assert run.results[0].reason.endswith("SIGABRT: fatal: the mock gave up")
    assert "the mock gave up" in Path(run.run_dir, "logs/case-0.log").read_text()


def held(lab):
    """Mocks with `fault=held` wait there in their second replicate."""
    return holding(lab.home / ".cache/inferdyno", "cut")


def is_held():
    return Path("cut/events.jsonl").exists() and events("cut", "timed")


@pytest.mark.route
@pytest.mark.parametrize("accident", ["cut", "pull_cable"])
def test_a_cut_connection_loses_nothing_leaves_nothing_and_resumes(
    lab, model, mock_env, cli, accident
):
    flags = mock_flags(mock_env, a={"fault": "held", "child": "daemon"}, b={"ms": 2})
    with ThreadPoolExecutor() as pool, held(lab):
        running = pool.submit(cli, "run", model, *flags, "--on", PI, "--run-dir", "cut")
        wait_until(lambda: running.done() or (is_held() and len(lab.processes()) >= 5))
        getattr(lab.relay, accident)()
        wait_until(lambda: not lab.processes(), seconds=30)
        lab.relay.cut()  # ssh would take longer to give up.
        status, _, said = running.result()
    assert (status, "Traceback" in said) == (2, False)
    assert f"The connection to {PI} was lost" in said
    assert "--resume --run-dir" in said
    kept = events("cut", "timed")
    assert (len(kept), events("cut", "failed")) == (1, [])

    run = inferdyno.run(resume=True, run_dir="cut")
    assert (run.finished, run.machine.board.address) == (True, PI)
    assert run.results[1].relative.ratio == pytest.approx(2)
    assert events("cut", "timed")[:1] == kept
    assert all(row.board for row in run.results)
    with pytest.raises(inferdyno.UsageError, match="same arguments"):
        inferdyno.run(resume=True, run_dir="cut", on="ssh://other")


@pytest.mark.route
def test_history_is_resumed_after_a_cut_as_its_message_says(lab, model, mock_env, cli, monkeypatch):
    monkeypatch.setattr("inferdyno.features.history.probes._PROCESSES", 3)
    commit({"m.onnx": Path(model).read_bytes()})
    commit({"notes": "The model is the same."})
    flags = mock_flags(mock_env, a={"fault": "held"})
    command = ("history", "m.onnx", "--git", "HEAD~1..HEAD", *flags, "--on", PI)
    with ThreadPoolExecutor() as pool, held(lab):
        running = pool.submit(cli, *command, "--run-dir", "cut")
        first = Path("cut/probes/001/events.jsonl")
        wait_until(lambda: running.done() or (first.exists() and '"timed"' in first.read_text()))
        lab.relay.cut()
        status, _, said = running.result()
    advice = said.partition("What was measured is kept: add ")[2].split()
    assert (status, advice) == (2, ["--resume", "--run-dir", str(Path("cut").absolute())])
    assert events("cut", "ranged")

    status, out, _ = cli(*command, *advice, "--json")
    document = json.loads(out)
    assert (status, document["machine"]["board"]["address"]) == (0, PI)
    assert [row["status"] for row in document["results"] if row["board"]] == ["ok", "ok"]


@pytest.mark.route
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_there_when_the_command_is_ended(lab, model, mock_env, ending):
    flags = mock_flags(mock_env, a={"fault": "held"}, b={})
    command = ("run", model, *flags, "--on", PI, "--run-dir", "cut")
    awake = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with held(lab), start(*command, process_group=0, preexec_fn=awake) as controller:
        wait_until(lambda: is_held() and len(lab.processes()) >= 5)
        (os.killpg if ending == signal.SIGINT else os.kill)(controller.pid, ending)
        said = controller.communicate()[1]
        wait_until(lambda: not lab.processes(), seconds=30)
    assert controller.returncode == (130 if ending == signal.SIGINT else -ending), said
    assert not events("cut", "failed")


@pytest.mark.route
def test_a_controller_that_holds_its_interpreter_is_not_taken_for_gone(lab):
    script = f"""
import ctypes
from inferdyno.host.boards.connection import connect
with connect("{PI}", (), print) as board:
    ctypes.PyDLL(None).sleep(5)
    print(board.call(max, 1, 2))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"


@pytest.mark.route
def test_a_hot_board_gets_to_cool_and_one_that_cannot_is_not_waited_for_again(
    lab, run_mocks, monkeypatch
):
    monkeypatch.setattr(cooling, "_STEP_S", 0.001)
    monkeypatch.setattr(cooling, "_LEVEL_S", 0.0035)
    write_program(lab.board_bin / "vcgencmd", "echo throttled=0x80008")
    said = []
    run = run_mocks(a={}, flags={**BRIEF, "progress": said.append})
    assert [event["cooled_s"] > 0 for event in events(run.run_dir, "sensed")] == [
        True,
        False,
        False,
    ]
    assert [p.message for p in said if p.lasting][-1] == "Letting the board cool"
    assert run.results[0].board.throttling == ("heat",)


def test_runs_take_turns_on_the_board_and_leave_this_machine_free(lab):
    with connect(PI, (), ignore_progress) as one, connect(PI, (), ignore_progress) as other:
        with one.hold(holding_quietly):
            one.call(bool)
            assert (other.call(is_locked), is_locked()) == (True, False)
        one.call(bool)
        assert not other.call(is_locked)


def test_doctor_says_what_the_board_has_and_lacks(lab, cli):
    write_program(lab.board_bin / "vcgencmd", "echo throttled=0x1")
    subprocess.run([lab.board_bin / "python3", "-m", "venv", "--without-pip", lab.home / "bare"])
    status, out, _ = cli("doctor", "--on", PI, "--env", "~/bare")
    out = " ".join(out.split())
    assert status == 0
    assert f"Board: {PI}" in out
    assert "bare/bin/python lacks numpy, which every command needs." in out
    assert "Give it a stronger power supply." in out
    assert "RAPL" not in out


@pytest.mark.parametrize("command", ["run", "compare", "tune", "ops"])
def test_a_board_without_numpy_is_told_so(lab, cli, model, command):
    subprocess.run([lab.board_bin / "python3", "-m", "venv", "--without-pip", lab.home / "bare"])
    models = [model] * {"compare": 2, "ops": 0}.get(command, 1)
    status, out, said = cli(command, *models, "--on", PI, "--env", "bare")
    assert (status, out) == (2, "")
    assert f"in 'bare' on {PI}. No module named 'numpy'. Install NumPy" in said
    assert not Path("inferdyno-runs").exists()


def test_an_engine_that_is_only_here_is_unavailable_there(lab, model, mock_env):
    hook = next(Path(mock_env).rglob("site-packages")) / "without.pth"
    hook.write_text("import sys; sys.modules['onnxruntime'] = None\n")
    try:
        (row,) = inferdyno.run(model, env=mock_env, engine="onnxruntime", **BRIEF).results
    finally:
        hook.unlink()
    assert (row.status, row.latency_ms.typical) == ("unavailable", None)
    assert row.reason.startswith(f"onnxruntime is not on {PI}.")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--on", "ssh://stranger"], "Host key verification failed. Check that `ssh stranger`"),
        (["--on", PI, "--env", "nowhere"], "'nowhere' is no Python or virtual environment on"),
        (["--on", PI, "--pin", "4000"], "--pin names CPU 4000, and ssh://pi has only"),
    ],
)
def test_what_cannot_be_reached_gets_one_message_and_leaves_no_folder(
    lab, cli, model, words, message
):
    status, _, said = cli("run", model, *words)
    assert (status, len(said.splitlines())) == (2, 1)
    assert message in said
    assert not Path("inferdyno-runs").exists()


def test_a_board_with_no_python_is_told_so(lab):
    (lab.board_bin / "python3").unlink()
    write_program(lab.board_bin / "python3", "exit 1")
    with pytest.raises(
        inferdyno.UsageError, match=r"has no Python 3\.8 or newer as python3 or old"
    ):
        inferdyno.doctor(on=PI, env="old")


def test_a_function_is_refused(lab, model):
    Path("bench.py").write_text("def setup():\n    return lambda: 1\n")
    with pytest.raises(inferdyno.UsageError, match="which --on cannot send"):
        inferdyno.run("bench.py:setup", on=PI)


@pytest.mark.parametrize(
    "words",
    [
        ["run", "m.onnx", "--energy"],
        ["ops", "--tune-machine"],
        ["generate", "--endpoint", "http://127.0.0.1:9/v1"],
    ],
)
def test_what_is_true_only_here_is_refused_before_connecting(cli, model, monkeypatch, words):
    monkeypatch.setattr(link, "_spawn", lambda *_, **__: pytest.fail("ssh was started"))
    doubling_model(Path("m.onnx"))
    status, _, said = cli(*words, "--on", PI)
    assert (status, "this machine" in said) == (2, True)
