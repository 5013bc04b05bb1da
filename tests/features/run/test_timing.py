"""The whole of `run`, on mock engines whose timings are known exactly."""

import os
import sys

import numpy as np
import pytest
from support.mocks import codes, events, workers_of

import inferdyno


def test_ranks_by_ratio_and_reports_ties_as_ties(run_mocks):
    run = run_mocks(a={"ms": 2}, b={"ms": 3}, c={"ms": 2.004})
    a, b, c = run.results
    assert [row.relative.verdict for row in run.results] == ["fastest", "slower", "tied"]
    assert [row.latency_ms.typical for row in run.results] == pytest.approx([2, 3, 2.004])
    assert b.relative.ratio == pytest.approx(1.5)
    assert a.processes == b.processes == c.processes == 4
    assert run.exit_status == 0


def test_the_interval_comes_from_processes_not_calls(run_mocks, monkeypatch):
    monkeypatch.setattr("inferdyno.analysis.verdicts.RANKING_LOOKS", (4,))
    (row,) = run_mocks(a={"luck": 0.2}).results
    assert row.calls > 100
    assert row.latency_ms.high / row.latency_ms.low > 1.01


def test_cases_take_turns_in_random_order_and_every_call_is_kept(run_mocks):
    run = run_mocks(a={}, b={})
    replicates = events(run.run_dir, "timed")
    assert len(replicates) == run.results[0].processes > 1
    for timed in replicates:
        first, second = timed["processes"]
        assert [s["round"] for s in first["slices"]] == [s["round"] for s in second["slices"]]
        calls = np.load(f"{run.run_dir}/arrays/{first['array']}")
        assert len(calls) > sum(piece["calls"] for piece in first["slices"]) > 12


def test_a_slow_first_call_and_300_slow_ones_are_kept_apart_from_the_steady_speed(run_mocks):
    (row,) = run_mocks(a={"first_ms": 1000, "slow_calls": 300}).results
    assert row.first_call_ms == pytest.approx(1000)
    assert row.latency_ms.max == pytest.approx(1)
    assert "not-settled" not in codes(row)


def test_a_first_call_longer_than_the_watch_does_not_hide_the_warm_up(run_mocks):
    (row,) = run_mocks(a={"first_ms": 30_000, "slow_calls": 300}).results
    assert row.latency_ms.max == pytest.approx(1)


def test_a_speed_that_never_settles_is_called_so(run_mocks):
    (row,) = run_mocks(a={"creep": 0.002}).results
    assert "not-settled" in codes(row)


def test_warmup_fixes_the_number_of_warm_up_calls(run_mocks):
    (row,) = run_mocks(a={"slow_calls": 1000}, flags={"warmup": 1001}).results
    assert row.latency_ms.max == pytest.approx(1)


def test_a_slow_call_in_twenty_stays_in_p99(run_mocks):
    (row,) = run_mocks(a={"tail_every": 20}).results
    assert (row.latency_ms.typical, row.latency_ms.p50) == pytest.approx((1, 1), rel=0.01)
    assert row.latency_ms.p99 == pytest.approx(10)


def test_a_five_second_model_gets_one_call_slices_and_no_unsupported_percentile(run_mocks):
    run = run_mocks(a={"ms": 5000})
    (row,) = run.results
    assert row.latency_ms.low == pytest.approx(5000)
    assert row.calls == row.processes
    assert row.latency_ms.p90 is None


def test_a_budget_too_small_for_three_processes_gives_no_interval(run_mocks):
    a, b = run_mocks(a={}, b={"ms": 2}, flags={"time": 0.001}).results
    assert a.latency_ms.typical == pytest.approx(1)
    assert (a.latency_ms.low, b.relative.low, b.relative.verdict) == (None, None, None)
    assert "no-interval" in codes(a)


@pytest.mark.parametrize(
    ("evidence", "code"), [("none", "no-noise-evidence"), ("always", "disturbed")]
)
def test_without_evidence_or_quiet_every_slice_is_used_and_it_says_so(run_mocks, evidence, code):
    (row,) = run_mocks(a={"evidence": evidence}, flags={"time": 3}).results
    assert row.latency_ms.typical == pytest.approx(1)
    assert code in codes(row)


def test_workers_started_during_a_disturbance_serve_once_each_and_none_is_left(
    run_mocks, monkeypatch
):
    from inferdyno.runner import pool

    loading, spared = [], []
    real_load, real_spares = pool.WorkerPool.load, pool.WorkerPool.start_spares

    def load(self, index, **how):
        loading.append(real_load(self, index, **how))
        return loading[-1]

    def start_spares(self, *given):
        real_spares(self, *given)
        spared.append(len(workers_of(os.getpid())))

    monkeypatch.setattr(pool.WorkerPool, "load", load)
    monkeypatch.setattr(pool.WorkerPool, "start_spares", start_spares)
    monkeypatch.setattr("inferdyno.runner.replicate._patience_s", lambda *_: 0)
    monkeypatch.setattr(pool.WorkerPool, "can_fork", lambda *_: False)
    mocks = {"a": {"evidence": "always"}, "b": {"ms": 2}}
    a, b = run_mocks(**mocks, command=inferdyno.compare, flags={"metric": "typical"}).results
    assert (a.processes, b.relative.ratio) == (4, pytest.approx(2))
    assert 2 < max(spared) <= 2 + 2 * 3
    assert len({item.worker for item in loading}) == len(loading)
    assert not workers_of(os.getpid())


@pytest.mark.skipif(sys.platform == "win32", reason="the mock's device is a POSIX file lock")
def test_cases_that_do_not_fit_on_the_device_together_take_whole_turns(run_mocks, tmp_path):
    device = {"fault": "one-at-a-time", "lock": tmp_path / "device"}
    a, b = run_mocks(a=device, b={**device, "ms": 2}).results
    assert b.relative.ratio == pytest.approx(2)
    assert "not-interleaved" in codes(a)


def test_cases_that_do_not_fit_in_host_memory_together_take_whole_turns(run_mocks, monkeypatch):
    import psutil

    scarce = psutil.virtual_memory()._replace(available=150 << 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: scarce)
    a, _ = run_mocks(a={"hold_mib": 60}, b={"hold_mib": 60}, flags={"time": 0.001}).results
    assert "not-interleaved" in codes(a)


def test_a_brief_spike_of_memory_is_caught_and_does_not_reach_the_next_case(run_mocks):
    spiky, plain = run_mocks(a={"fault": "spike"}, b={}, flags={"time": 0.5}).results
    assert spiky.memory_mib.peak - spiky.memory_mib.loaded == pytest.approx(200, rel=0.05)
    assert plain.memory_mib.peak - plain.memory_mib.idle < 10


def test_the_folder_alone_gives_the_same_results_wherever_it_is_moved(run_mocks, tmp_path):
    run = run_mocks(a={}, b={"ms": 2}, flags={"run_dir": "here"})
    (tmp_path / "here").rename(tmp_path / "there")
    assert inferdyno.read_run("there").results == run.results
    assert (tmp_path / "there/report.html").stat().st_size > 1000
