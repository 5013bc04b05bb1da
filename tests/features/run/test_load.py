"""Concurrent and paced load, and shapes in turn."""

import math
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from support.mocks import codes
from support.model_files import noise, save_onnx

import inferdyno
from inferdyno.analysis.evidence import Evidence, latencies, ratios
from inferdyno.engines.settings import as_loaded, threads_in_all
from inferdyno.spec.events import ProcessTimes, Slice, Timed
from inferdyno.spec.load import Served
from inferdyno.spec.target import Target
from inferdyno.worker import load
from inferdyno.worker.session import ModelScenario
from inferdyno.worker.timing import arrivals_ns, keep_busy, keep_pace

MS = 10**6


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    from inferdyno.measuring import options

    usual = options.load_method
    monkeypatch.setattr(options, "load_method", lambda load: {**usual(load), "slice_s": 0.1})


class Server:
    """Takes a known time on a clock of its own, and longer once it has been idle."""

    def __init__(self, service_ms, cold_ms=None):
        self.now = self.last = 0
        self.service_ms, self.cold_ms = service_ms, cold_ms

    def sleep(self, seconds):
        self.now += max(50_000, round(seconds * 1e9))

    def run(self, _):
        cold = self.cold_ms and self.now - self.last > 20 * MS
        self.now = self.last = self.now + (self.cold_ms if cold else self.service_ms) * MS

    def latencies_ms(self, rate_hz, poisson, seconds):
        due = arrivals_ns(rate_hz, poisson, seconds * 10**9, seed=1)
        return self.serve(due, rate_hz), len(due)

    def serve(self, due, rate_hz):
        servers = [(self.run, None)]
        latencies, _ = keep_pace(map, servers, due, rate_hz, lambda: self.now, self.sleep)
        return np.array(latencies) / MS


@pytest.mark.parametrize("busy", [0.3, 0.7])
def test_poisson_latency_is_that_of_queueing_theory(busy):
    latencies, _ = Server(10).latencies_ms(100 * busy, True, 600)
    assert latencies.mean() == pytest.approx(10 * (1 + busy / (2 * (1 - busy))), rel=0.06)


def test_pacing_shows_an_engine_that_is_slow_after_idling():
    slow, quick = (Server(2, cold_ms=8).latencies_ms(rate, False, 1)[0] for rate in (20, 200))
    assert (np.median(slow), np.median(quick)) == pytest.approx((8, 2), abs=0.1)


def test_an_overloaded_queue_is_cut_off_soon_after_its_last_arrival():
    server = Server(10)
    latencies, due = server.latencies_ms(1000, False, 2)
    assert len(latencies) < due / 5
    assert server.now < 2.6e9


def test_a_bunch_of_random_arrivals_is_served_whole_by_a_server_that_keeps_up():
    latencies = Server(500).serve([100 * MS, 150 * MS, 200 * MS], rate_hz=1)
    assert latencies == pytest.approx([500, 950, 1400], abs=1)


def test_an_unfair_queue_is_not_ranked_ahead_of_a_fair_one_that_serves_as_many():
    calls = {"unfair": [MS] * 99 + [301 * MS], "fair": [4 * MS] * 100}
    piece = Slice(0, 0, 100, 0, served=Served(1000, None))
    timed = Timed(
        0, True, 1, tuple(ProcessTimes(n, name, 0, (piece,)) for n, name in enumerate(calls))
    )
    cases = [SimpleNamespace(target=Target("a", concurrency=4))] * 2
    workload = SimpleNamespace(requests=None, generation=None)
    plan = SimpleNamespace(cases=cases, workload_of=lambda _: workload)
    plan.method = SimpleNamespace(trim=0, averages=False)
    journal = SimpleNamespace(timed=[[timed]], plan=plan, array=calls.get)
    replicates = Evidence(journal).replicates(0)
    assert ratios(replicates, 0, 1).logs == (0,)
    assert math.exp(*latencies(replicates, 0).logs) == pytest.approx(4)


@pytest.mark.parametrize(
    ("engine", "threads", "requests", "given", "in_all"),
    [
        ("onnxruntime", 16, 4, 13, 16),
        ("onnxruntime", 1, 2, 1, 2),
        ("openvino", 16, 4, 16, 16),
        ("litert", 16, 4, 4, 16),
    ],
)
def test_requests_share_the_threads_that_were_asked_for(engine, threads, requests, given, in_all):
    loaded = as_loaded(Target(engine, threads=threads, concurrency=requests))
    assert (loaded.threads, threads_in_all(loaded, given)) == (given, in_all)


def test_a_lone_request_runs_in_the_thread_that_loaded_the_model():
    local = threading.local()
    local.mode = "set on loading"
    session = Mock(target=Target("a"), loaded=Mock(run=lambda _: local.mode))
    session.scenario = ModelScenario(session)
    latencies, _ = keep_busy(*load._servers(session), 0, 0)
    assert len(latencies) == 1


def test_a_shape_is_charged_for_resizing_that_its_engine_does_when_given_inputs():
    loaded = Mock(put=lambda _: time.sleep(0.005))
    cycles, _ = load._rotate(Mock(loaded=loaded), [{}], 0, whole=False)
    assert min(cycles) >= 4 * MS


def test_the_memory_gate_counts_an_instance_for_each_request(run_mocks):
    flags = {"concurrency": 4, "max_memory": 200, "time": 0.01}
    held = {"ms": 2, "real": 1, "hold_mib": 60}
    run = run_mocks(command=inferdyno.compare, a=held, b=held, flags=flags)
    assert [(gate.name, gate.passed) for gate in run.gates] == [("max-memory", False)]


def test_a_mock_that_serves_four_calls_at_once_has_separate_figures(run_mocks):
    flags = {"concurrency": [1, 4], "threads": 1, "time": 0.01}
    run = run_mocks(a={"ms": 10, "real": 1}, flags=flags)
    one, four = run.results
    assert (one.concurrency, four.concurrency) == (1, 4)
    for row in run.results:  # Little's law, which holds however busy this machine is.
        assert row.throughput * row.latency_ms.mean / 1000 == pytest.approx(
            row.concurrency, rel=0.3
        )
    assert four.latency_ms.min >= 10
    assert (one.actual.threads, four.actual.threads) == (1, 4)
    assert ("threads-changed" in codes(four)) == (run.machine.logical_cpus > 1)


def test_overload_is_reported_and_fails_a_latency_gate(model, mock_env, cli):
    options = {"a": {"ms": 1, "real": 1}, "b": {"ms": 50, "real": 1}}
    flags = {"env": mock_env, "engine": ["a", "b"], "option": options, "time": 0.01}
    run = inferdyno.compare(model, rate=100, max_latency=1000, **flags)
    coping, drowning = run.results
    assert (coping.pacing.overloaded, drowning.pacing.overloaded) == (False, True)
    assert (drowning.latency_ms.typical, drowning.pacing.missed_share) == (None, 1)
    assert "overload" in codes(drowning)
    assert (coping.relative.verdict, drowning.relative) == ("fastest", None)
    service = drowning.pacing.utilisation / coping.pacing.utilisation
    assert run.comparisons[0].ratio == pytest.approx(service)
    assert (run.exit_status, "It is overloaded" in run.gates[0].message) == (1, True)


@pytest.fixture
def free_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[batch,256] x) => (float[batch,256] y) { y = MatMul(x, w) }"
    return save_onnx(tmp_path / "free.onnx", text, w=noise(256, 256))


def test_real_engines_serve_requests_together(free_model, cli):
    status, out, _ = cli("run", free_model, "--concurrency", 2, "--time", 0.01, "--run-dir", "r")
    rows = inferdyno.read_run("r").results
    assert [(row.status, row.throughput > 0) for row in rows] == [("ok", True)] * 2
    assert (status, "requests a second, at" in " ".join(out.split())) == (0, True)
    assert max(map(len, out.splitlines())) <= 80


def test_shapes_take_turns_in_one_loaded_model_with_figures_for_each(free_model):
    run = inferdyno.run(free_model, dim={"batch": [1, 512]}, threads=1, time=0.01)
    assert [(row.model, row.status) for row in run.results] == [
        (f"free {batch}x256", "ok") for batch in (1, 1, 512, 512)
    ]
    assert run.results[2].flops == 512 * run.results[0].flops
    assert {row.throughput for row in run.results} == {None}
    assert run.repeat[-5:-2] == ("--dim", "batch=1", "batch=512")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "--concurrency", 0), "from 1 to"),
        (("run", "--deadline", 5), "Add --rate"),
        (("run", "--rate", 5, "--dim", "batch=1", "batch=2"), "one call at a time"),
        (("run", "--dim", "batch=2", "batch=2"), "the same shapes"),
        (("profile", "--dim", "batch=1", "batch=2"), "several shapes"),
        (("tune", "--max-accuracy-drop", 1), "Add --data"),
        (("tune", "--data", "imagenetv2", "--dry-run"), "downloads nothing"),
    ],
)
def test_bad_flags_get_one_message(free_model, cli, arguments, message):
    status, _, err = cli(arguments[0], free_model, *arguments[1:])
    assert (status, message in err) == (2, True), err
