"""A real scheduler and real worker processes, all on 127.0.0.1."""

import csv
import json
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest
from support.lab import Lab, until
from support.mocks import doubling_model, events, holding, mock_flags, start

import inferdyno
from inferdyno.host.folders import cache_folder
from inferdyno.host.lock import host_lock
from inferdyno.render.vega_script import vega_script

pytestmark = pytest.mark.xdist_group("fleet")
NAMES = ["one", "three", "two"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    inferdyno.fleet_init(folder / "tls")
    with Lab(folder, folder / "tls") as lab:
        lab.join("one", "two")
        lab.join("three", MOCK_VERSION="2.0")
        yield lab


@pytest.fixture
def fleet(lab):
    def run(*command, **options):
        return inferdyno.fleet_run(command, address=lab.address, tls=lab.tls, **options)

    return run


def test_three_machines_give_one_document_and_one_report(lab, cli, model, mock_env):
    status, out, err = cli(
        "fleet", "run", lab.address, "--tls", lab.tls, "--json", "--run-dir", "lab", "--",
        "run", model, *mock_flags(mock_env, a={"ms": 2}), "--time", 0.01,
    )  # fmt: skip
    assert status == 0, err
    document = json.loads(out)
    rows = document["results"]
    assert [(row["system"], row["group"]) for row in rows] == [(n, i) for i, n in enumerate(NAMES)]
    assert [row["latency_ms"]["typical"] for row in rows] == pytest.approx([2, 2, 2])
    assert document["finished"]
    assert err.index("is 1.0 on one, two, but 2.0 on three") < err.index("Running on 3 machines")
    assert all(f"{name}: Finished." in err for name in NAMES)
    assert "double on 3 machines" in Path("lab/report.html").read_text()
    assert json.loads(json.dumps(inferdyno.read_run("lab").to_dict())) == document
    assert not list(lab.folder.glob("*/cache/fleet-jobs/*"))


def has_ended(process):
    return _ignoring_exits(process.status) in (None, psutil.STATUS_ZOMBIE)


def test_a_killed_worker_is_named_and_resumed_with_nothing_lost_or_doubled(
    lab, fleet, model, mock_env
):
    flags, cache = mock_flags(mock_env, a={"fault": "held"}), lab.folder / "two/cache"
    with ThreadPoolExecutor() as pool, holding(cache, cache):
        running = pool.submit(fleet, "run", model, *flags, on=["one", "two"])
        until(lambda: '"timed"' in lab.job_events("two") or running.done())
        job = lab.process("two").children()
        lab.kill("two")
        first = running.result()
        until(lambda: all(map(has_ended, job)))
    lab.join("two")
    before = lab.job_events("two").rpartition("\n")[0]
    kept = Path(first.run_dir, "machines/one/events.jsonl")
    stamp = kept.stat().st_mtime_ns
    lost = [w.message for w in first.warnings if w.code == "machine-unfinished"]
    assert lost == ["two did not finish. The connection to it was lost."]
    assert (first.exit_status, first.finished) == (4, False)
    assert [(row.system, row.status) for row in first.results] == [("one", "ok")]
    assert '"timed"' in before
    assert '"finished"' not in before

    second = inferdyno.fleet_run(resume=True)
    resumed = Path(second.run_dir, "machines/two")
    assert (second.exit_status, second.finished, second.run_dir) == (0, True, first.run_dir)
    assert [(row.system, row.status) for row in second.results] == [("one", "ok"), ("two", "ok")]
    assert (second.results[0], kept.stat().st_mtime_ns) == (first.results[0], stamp)
    assert (resumed / "events.jsonl").read_text().startswith(before)
    arrays = [p["array"] for timed in events(resumed, "timed") for p in timed["processes"]]
    assert arrays == [f"case-0-group-0-process-{number}.npy" for number in range(len(arrays))]
    assert len(arrays) > before.count('"timed"')
    assert [event["case"] for event in events(resumed, "inspected")].count(0) == 1

    doubling_model(model, factor=3)
    with pytest.raises(inferdyno.UsageError, match="files have changed"):
        inferdyno.fleet_run(resume=True, run_dir=first.run_dir)


@pytest.mark.skipif(os.name == "nt", reason="uses SIGSTOP")
def test_status_shows_engines_and_names_a_machine_that_hangs(lab, cli, mock_env):
    # With no connection to it yet, the scheduler would give up on making one before the timeout.
    inferdyno.fleet_status(lab.address, tls=lab.tls, on="two", env=mock_env, engine="a")
    lab.process("two").suspend()
    try:
        status, out, _ = cli(
            "fleet", "status", lab.address, "--tls", lab.tls, "--on", "one", "two", "--timeout", 8,
            "--env", mock_env, "--engine", "a", "--json",
        )  # fmt: skip
    finally:
        lab.process("two").resume()
    one, two = json.loads(out)["machines"]
    assert (two["name"], two["problem"]) == ("two", "It gave no answer in 8 s.")
    (engine,) = one["engines"]
    assert (engine["version"], [d["name"] for d in engine["devices"]]) == ("1.0", ["cpu", "npu"])
    assert (status, one["machine"]["system"], one["busy"]) == (0, "one", False)


def test_a_machine_that_is_measuring_is_left_alone_and_a_job_says_that_it_waits(
    lab, fleet, model, mock_env, monkeypatch
):
    monkeypatch.setenv("INFERDYNO_LOCK", str(lab.folder / "one/lock"))
    waited = threading.Event()

    def note(progress):
        if progress.lasting and progress.message.startswith("Waiting for another"):
            waited.set()

    with ThreadPoolExecutor() as pool, host_lock(print):
        (one,) = inferdyno.fleet_status(lab.address, tls=lab.tls, on="one").machines
        assert (one.busy, one.engines, one.machine.system) == (True, (), "one")
        command = ("run", model, *mock_flags(mock_env, a={}), "--dry-run")
        running = pool.submit(fleet, *command, on="one", having="npu", progress=note)
        until(lambda: waited.is_set() or running.done())
        assert not running.done()
    assert [row.system for row in running.result().results] == ["one"]


def test_a_client_without_this_fleets_certificate_is_refused(lab, tmp_path):
    inferdyno.fleet_init(tmp_path / "other")
    shutil.copy(lab.tls / "ca.pem", tmp_path / "other")  # So that only the scheduler can object.
    plain = lab.address.replace("tls://", "tcp://")
    for address, tls in ((plain, None), (lab.address, tmp_path / "other")):
        with pytest.raises(inferdyno.UsageError, match=r"No fleet at .* accepted the connection"):
            inferdyno.fleet_status(address, tls=tls, timeout=2)
    with pytest.raises(inferdyno.UsageError, match="needs a certificate"):
        inferdyno.fleet_status(lab.address)
    assert inferdyno.fleet_status(lab.address, tls=lab.tls, on="nobody").machines == ()


def test_every_port_is_on_loopback(lab):
    for name in ("scheduler", "one"):
        listening = [c.laddr.ip for c in lab.process(name).net_connections() if not c.raddr]
        assert listening == ["127.0.0.1"] * 2


def test_a_name_that_is_taken_or_that_nobody_has_is_refused(lab, fleet, model):
    with pytest.raises(inferdyno.UsageError, match="has a machine named one"):
        inferdyno.fleet_join(lab.address, name="one", host="127.0.0.1", tls=lab.tls)
    with pytest.raises(inferdyno.UsageError, match=r"No machine .* matches pi-\*"):
        fleet("run", model, on="pi-*")
    with pytest.raises(inferdyno.UsageError, match=r"No machine .* matches tow\."):
        fleet("run", model, on="one,tow")
    assert not Path("inferdyno-runs").exists()


def test_another_version_is_named_before_anything_is_sent(lab, fleet, model, monkeypatch):
    monkeypatch.setattr("inferdyno.features.fleet.cluster.roster.__version__", "9.9")
    before = lab.chunks("one")
    with pytest.raises(inferdyno.UsageError, match=r"one: It has inferdyno .*, and this is 9\.9"):
        fleet("run", doubling_model(model, factor=7))
    assert lab.chunks("one") == before


def test_local_needs_no_set_up_and_merges_comparisons(cli, model, mock_env):
    status, out, err = cli(
        "fleet", "run", "--local", 2, "--run-dir", "here", "--", "compare", model.name,
        *mock_flags(mock_env, a={"ms": 1}, b={"ms": 2}), "--max-latency", 5, "--time", 0.01,
        "--junit", "out/j.xml", f"--markdown={Path('m.md').absolute()}",
    )  # fmt: skip
    assert status == 3, err
    run = inferdyno.read_run("here")
    assert [(c.base, c.candidate) for c in run.comparisons] == [(0, 1), (2, 3)]
    assert [run.results[gate.result].system for gate in run.gates] == ["local-1", "local-2"]
    assert [c.ratio for c in run.comparisons] == pytest.approx([2, 2])
    assert "== local-2 ==" in out
    assert "## local-2" in Path("m.md").read_text()
    assert len(ElementTree.parse("out/j.xml").findall("testsuite")) == 2
    assert Path("here/machines/local-1/files/j.xml").is_file()


@pytest.mark.large
def test_shards_cover_a_sweep_once_and_move_from_a_machine_that_is_gone(
    lab, fleet, model, mock_env
):
    Path("grid.toml").write_text(
        'format = 1\n[[shapes]]\noperator = "relu"\neach = [{ size = [64, 128, 256, 512, 1024] }]\n'
    )
    with pytest.raises(inferdyno.UsageError, match=r"identical.* 2\.0 on three"):
        fleet("ops", *mock_flags(mock_env, a={}), shard=True)

    def lose_two(progress):
        if progress.message.startswith("Running on"):
            lab.kill("two")

    sweep = ("ops", "--grid", "grid.toml", "--engine", "onnxruntime", "--threads", 1, 2)
    try:
        first = fleet(*sweep, "--time", 0.1, shard=True, on=["one", "two"], progress=lose_two)
        second = inferdyno.fleet_run(resume=True, on="one")
    finally:
        lab.join("two")
    assert (first.exit_status, len(first.results), second.exit_status) == (4, 6, 0)
    groups = {}
    for row in second.results:
        groups.setdefault(row.group, []).append((row.config["size"], row.requested.threads))
    assert sorted(groups.values()) == [[(s, 1), (s, 2)] for s in (64, 128, 256, 512, 1024)]
    with open("profiling_results.csv") as file:
        assert len(list(csv.DictReader(file))) == 10


@pytest.mark.large
@pytest.mark.skipif(os.name == "nt", reason="uses signals")
def test_a_job_that_hangs_is_stopped_and_ctrl_c_stops_the_rest(lab, fleet, model, mock_env):
    command = ("run", model, *mock_flags(mock_env, a={"fault": "held"}))
    cache = lab.folder / "one/cache"
    with ThreadPoolExecutor() as pool, holding(cache, cache):
        running = pool.submit(fleet, *command, on="one", timeout=3)
        until(lambda: lab.job_events("one") or running.done())
        below = lab.process("one").children(recursive=True)
        next(process for process in below if "--keep" not in process.cmdline()).suspend()
        run = running.result()
    assert any("one did not finish. Its job gave no sign of life for 3 s" in w.message
               for w in run.warnings)  # fmt: skip
    assert not lab.process("one").children()

    with holding(cache, cache), start("fleet", "run", "--resume") as client:
        assert any("Running on" in line for line in client.stderr)
        until(lambda: len(lab.process("one").children(recursive=True)) > 2)
        until(lambda: '"timed"' in lab.job_events("one"))
        client.send_signal(signal.SIGINT)
        assert "To finish: inferdyno fleet run --resume" in client.communicate()[1]
    assert (client.returncode, lab.process("one").children()) == (130, [])
    assert inferdyno.fleet_run(resume=True).exit_status == 0


@pytest.mark.large
def test_bad_input_on_every_machine_is_one_error_and_a_dry_run_leaves_nothing(
    fleet, model, mock_env
):
    flags = mock_flags(mock_env, a={})
    planned = fleet("run", model, *flags, "--dry-run", on=["one", "two"], having="npu")
    assert [row.system for row in planned.results] == ["one", "two"]
    assert planned.estimate_s > 0
    with pytest.raises(inferdyno.UsageError, match="None has cuda"):
        fleet("run", model, *flags, on="one", having="cuda")
    model.write_bytes(b"not a model")
    with pytest.raises(inferdyno.UsageError, match=f"^{model} is not a whole ONNX model"):
        fleet("run", model, *flags, on="one")
    assert not Path("inferdyno-runs").exists()


@pytest.mark.large
def test_an_ordinary_dask_worker_works_and_its_nannys_settings_stay_out(
    lab, fleet, model, mock_env
):
    files = [f"--tls-{flag}={lab.tls / name}" for flag, name in
             (("ca-file", "ca.pem"), ("cert", "worker.pem"), ("key", "worker.key"))]  # fmt: skip
    lab.start("dask", "-m", "distributed.cli.dask_worker", lab.address, "--name", "dask", *files,
              "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0",
              "--no-dashboard")  # fmt: skip
    lab.await_line("dask", "Registered to.*")

    def engines():
        found = lab.process("dask").children(recursive=True)
        return [p.environ() for p in found if "inferdyno.worker.main" in p.cmdline()]

    try:
        with ThreadPoolExecutor() as pool:
            command = ("run", model, *mock_flags(mock_env, a={"real": 1}), "--time", 1)
            running = pool.submit(fleet, *command, on="dask")
            until(lambda: lab.job_events("dask") or running.done())
            variables = until(lambda: _ignoring_exits(engines))[0]
            assert running.result().results[0].status == "ok"
        nannied = [p.environ() for p in lab.process("dask").children()]
    finally:
        lab.processes["dask"].terminate()
        lab.processes.pop("dask").wait()
    assert any("MALLOC_TRIM_THRESHOLD_" in found for found in nannied)
    assert not {"MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"} & set(variables)


def _ignoring_exits(look):
    try:
        return look()
    except psutil.Error:
        return None


def heavy_model(path, megabytes):
    table = np.random.default_rng(megabytes).random((megabytes * 10**6 // 256, 64), np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[1,64] x) => (float[1,64] y) '
        "{ i = Constant<value_ints=[5]>() row = Gather(table, i) y = Add(x, row) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, path)
    return path


def run_watching_memory(lab, model, *flags):
    """What the client said, and the most memory that it, the scheduler and the worker held."""
    peaks, ended = {}, threading.Event()
    command = ("run", model, "--engine", "onnxruntime", "--time", 0.01, *flags)
    with start("fleet", "run", lab.address, "--tls", lab.tls, "--on", "one", "--", *command) as run:
        watched = {
            "client": psutil.Process(run.pid),
            **{n: lab.process(n) for n in ("scheduler", "one")},
        }

        def watch():
            while not ended.wait(0.01):
                for name, process in watched.items():
                    rss = _ignoring_exits(lambda process=process: process.memory_info().rss) or 0
                    peaks[name] = max(peaks.get(name, 0), rss >> 20)

        threading.Thread(target=watch).start()
        said = run.communicate()[1]
        ended.set()
    assert run.returncode == 0, said
    return said, peaks


@pytest.mark.large
def test_a_500_mb_model_is_sent_once_in_memory_that_does_not_grow(lab, model):
    vega_script(cache_folder())  # Or the first client alone would hold its bundler in memory.
    _, small = run_watching_memory(lab, heavy_model(Path("small.onnx"), 50))
    said, large = run_watching_memory(lab, heavy_model(Path("large.onnx"), 500))
    print(f"Peak MiB with 50 MB: {small}; with 500 MB: {large}", file=sys.stderr)
    assert "one: Sent 476.8 MiB." in said
    assert all(large[name] < small[name] + 40 for name in small), (small, large)
    stored = [(path, path.stat().st_ino) for path in lab.chunks("one")]
    said, _ = run_watching_memory(lab, Path("large.onnx").rename("renamed.onnx"), "--dry-run")
    assert "Sent" not in said
    assert [(path, path.stat().st_ino) for path in lab.chunks("one")] == stored


@pytest.mark.route
def test_a_lost_scheduler_gets_one_line_and_no_traceback(lab, model, mock_env, tmp_path):
    command = ("run", model, *mock_flags(mock_env, a={"fault": "held"}))
    with Lab(tmp_path, lab.tls) as own, holding(tmp_path / "one/cache", tmp_path / "one"):
        own.join("one")
        with start("fleet", "run", own.address, "--tls", lab.tls, "--", *command) as run:
            until(lambda: '"timed"' in own.job_events("one"))
            own.processes["scheduler"].terminate()
            out, err = run.communicate()
    assert run.returncode == 4
    assert out == "warning: one did not finish. The connection to it was lost.\n"
    assert "Traceback" not in err
