"""Concurrent and paced load, and shapes in turn."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.mocks import codes
from support.model_files import noise, save_onnx

import inferdyno
from inferdyno.worker.queueing import arrivals_ns, keep_pace

MS = 10**6


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    from inferdyno.commands import options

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
        with ThreadPoolExecutor(1) as pool:
            latencies, _ = keep_pace(pool, [(self.run, None)], due, lambda: self.now, self.sleep)
        return np.array(latencies) / MS, len(due)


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


def test_a_mock_that_serves_four_calls_at_once_has_separate_figures(run_mocks):
    run = run_mocks(a={"ms": 10, "real": 1}, flags={"concurrency": [1, 4], "time": 0.01})
    one, four = run.results
    assert (one.concurrency, four.concurrency) == (1, 4)
    for row in run.results:  # Little's law, which holds however busy this machine is.
        assert row.throughput * row.latency_ms.mean / 1000 == pytest.approx(
            row.concurrency, rel=0.3
        )
    assert four.latency_ms.min >= 10


def test_overload_is_reported_and_fails_a_latency_gate(model, mock_env, cli):
    options = {"a": {"ms": 1, "real": 1}, "b": {"ms": 50, "real": 1}}
    flags = {"env": mock_env, "engine": ["a", "b"], "option": options, "time": 0.01}
    run = inferdyno.compare(model, rate=100, max_latency=1000, **flags)
    coping, drowning = run.results
    assert (coping.pacing.overloaded, drowning.pacing.overloaded) == (False, True)
    assert (drowning.latency_ms.typical, drowning.pacing.missed_share) == (None, 1)
    assert "overload" in codes(drowning)
    assert run.exit_status == 1


@pytest.fixture
def free_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[batch,256] x) => (float[batch,256] y) { y = MatMul(x, w) }"
    return save_onnx(tmp_path / "free.onnx", text, w=noise(256, 256))


def test_real_engines_serve_requests_together(free_model, cli):
    status, out, _ = cli("run", free_model, "--concurrency", 2, "--time", 0.01, "--run-dir", "r")
    rows = inferdyno.read_run("r").results
    assert [(row.status, row.throughput > 0) for row in rows] == [("ok", True)] * 2
    assert (status, "serves most on" in out) == (0, True)
    assert max(map(len, out.splitlines())) <= 80


def test_shapes_take_turns_in_one_loaded_model_with_figures_for_each(free_model):
    run = inferdyno.run(free_model, dim={"batch": [1, 512]}, threads=1, time=0.01)
    assert [(row.model, row.status) for row in run.results] == [
        (f"free {batch}x256", "ok") for batch in (1, 1, 512, 512)
    ]
    assert run.results[2].flops == 512 * run.results[0].flops
    assert run.repeat[-5:-2] == ("--dim", "batch=1", "batch=512")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "--concurrency", 0), "from 1 to"),
        (("run", "--deadline", 5), "Add --rate"),
        (("run", "--rate", 5, "--dim", "batch=1", "batch=2"), "one call at a time"),
        (("profile", "--dim", "batch=1", "batch=2"), "several shapes"),
        (("tune", "--max-accuracy-drop", 1), "Add --data"),
        (("tune", "--data", "imagenetv2", "--dry-run"), "downloads nothing"),
    ],
)
def test_bad_flags_get_one_message(free_model, cli, arguments, message):
    status, _, err = cli(arguments[0], free_model, *arguments[1:])
    assert (status, message in err) == (2, True), err
