"""`--energy`, device memory and `--pin`, through whole runs with fake sensors."""

import ctypes
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.fake_sensors import NVIDIA, Card, Load, Nvml, apple, libraries, rapl_zone, tree
from support.mocks import codes, events, mock_flags
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.features.energy import passes as coverage
from inferdyno.features.energy import passes as energy
from inferdyno.features.energy import render_page as section
from inferdyno.features.energy.analysis import _row
from inferdyno.host.cpus import allowed_cpus, cpu_limits, cpus_of
from inferdyno.host.sensors.meter import Meter, open_meter
from inferdyno.host.sensors.system import System
from inferdyno.runner import speed_probe
from inferdyno.runner.pool import WorkerHandle
from inferdyno.spec.energy import Metered, Reading, Window
from inferdyno.spec.results import Requested, Result
from inferdyno.worker import cuda

QUICK = {"energy": True, "time": 0.2}
SAMPLE = SAVED_RUNS / "energy"
needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or len(allowed_cpus()) < 2, reason="needs two CPUs and their masks"
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts fake hardware in this machine's place, and shortens the windows."""
    monkeypatch.setattr(energy, "_schedule", lambda _, m: (0, 0.1, 1 if m.shared_workers else 3))

    def use(files, platform="linux", **modules):
        system = System(tree(tmp_path / "root", files), libraries(**modules), platform)
        monkeypatch.setattr("inferdyno.host.sensors.system.this_system", lambda: system)
        return system

    return use


def around_turns(monkeypatch, before, after=lambda handle, turn: None):
    turn = WorkerHandle.turn

    def watched(handle, *arguments, **keywords):
        before(handle)
        taken = turn(handle, *arguments, **keywords)
        after(handle, taken)
        return taken

    monkeypatch.setattr(WorkerHandle, "turn", watched)


def message(result, code):
    return next(warning.message for warning in result.warnings if warning.code == code)


def test_a_planted_cost_for_each_call_is_found_above_the_idle_power(
    install, monkeypatch, cli, model, mock_env
):
    cpu, dram, spent = Load(5), Load(1), [0.0]

    def charge(handle, turn):
        spent[0] += turn.calls * (0.2, 0.6)[handle.case]

    around_turns(monkeypatch, lambda _: None, charge)
    blocks = {"cpu_total": lambda: cpu.joules() + spent[0], "dram": dram.joules}
    install({}, "darwin", zeus_apple_silicon=apple(**blocks, gpu=lambda: 0, ane=lambda: 0))
    mocks = mock_flags(mock_env, a={"real": 1, "ms": 2}, b={"real": 1, "ms": 2})
    status, out, _ = cli("run", model, *mocks, "--energy", "--time", 0.2, "--run-dir", "r")
    assert status == 0
    for row, planted_j in zip(inferdyno.read_run("r").results, (0.2, 0.6), strict=True):
        figures = row.energy
        assert figures.above_idle_j == pytest.approx(planted_j, rel=0.05)
        assert figures.idle_power_w == pytest.approx(6, rel=0.4)
        assert row.energy_j == pytest.approx(figures.host_j + figures.dram_j)
        assert figures.min_j <= row.energy_j <= figures.max_j
        assert not codes(row) & {"energy-not-measured", "energy-partial"}
    assert "Sensors: Apple CPU + Apple DRAM" in out
    assert "Above idle" in Path("r/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("files", "reason", "windows"),
    [
        ({}, "no energy sensor", 0),
        (rapl_zone("intel-rapl:0", "package-0", "junk"), "holds no number", 0),
        (rapl_zone("intel-rapl:0", "package-0", 5), "is stuck", 1),
    ],
    ids=["absent", "unreadable", "stuck"],
)
def test_without_a_working_sensor_energy_is_null_and_no_case_is_run_for_it(
    install, monkeypatch, run_mocks, files, reason, windows
):
    install(files)
    calls, measure = [], Meter.measure
    monkeypatch.setattr(Meter, "measure", lambda *a: calls.append(w := measure(*a)) or w)
    run = run_mocks(a={}, b={}, flags=QUICK)
    assert [window.calls for window in calls] == [0] * windows
    assert (run.exit_status, len(run.results)) == (0, 2)
    for row in run.results:
        assert (row.status, row.energy_j, row.energy) == ("ok", None, None)
        assert reason in message(row, "energy-not-measured")


def test_a_gpu_case_counts_its_own_card_and_its_memory(install, monkeypatch, run_mocks):
    used, other = Card("GPU-0", Load(200).joules), Card("GPU-1", Load(70).joules)
    install(NVIDIA, pynvml=Nvml(other, used))
    around_turns(monkeypatch, lambda handle: used.processes.update({handle.worker.pid: 300 << 20}))
    flags = {**QUICK, "device": "gpu"}
    on_gpu, fell_back = run_mocks(a={"real": 1}, b={"device": "cpu"}, flags=flags).results
    assert (on_gpu.memory_mib.device_peak, on_gpu.energy.counted) == (300, ("NVIDIA GPU 1",))
    assert on_gpu.energy.gpu_power_w == pytest.approx(200, rel=0.4)
    assert "leaves out the host" in message(on_gpu, "energy-partial")
    assert fell_back.energy_j is None


def test_a_sweep_shares_one_worker_and_one_idle_window(install, monkeypatch, tmp_path, cli):
    monkeypatch.chdir(tmp_path)
    install({}, "darwin", zeus_apple_silicon=apple(cpu_total=Load(5).joules, gpu=int, ane=int))
    pids, busy = set(), energy._taker
    monkeypatch.setattr(energy, "_taker", lambda s, t: pids.add(s.worker.pid) or busy(s, t))
    flags = ("-op", "relu", "--engine", "onnxruntime", "--energy", "--time", 0.5, "--run-dir", "r")
    status, out, _ = cli("ops", *flags)
    metered, rows = events("r", "metered"), inferdyno.read_run("r").results
    assert (status, len(pids), len({json.dumps(event["idle"]) for event in metered})) == (0, 1, 1)
    assert len(rows) > 1
    assert all(
        row.energy.per_gflop_j == pytest.approx(row.energy_j / row.flops * 1e9) for row in rows
    )
    assert "a GFLOP" in out


def test_a_case_that_fails_beside_the_sensors_keeps_its_timings(install, monkeypatch, run_mocks):
    install({}, "darwin", zeus_apple_silicon=apple(cpu_total=Load(5).joules, gpu=int, ane=int))
    busy = energy._taker
    monkeypatch.setattr(
        energy, "_taker", lambda s, t: psutil.Process(s.worker.pid).kill() or busy(s, t)
    )
    (row,) = run_mocks(a={}, flags=QUICK).results
    assert (row.status, row.energy_j) == ("ok", None)
    assert "failed beside the sensors" in message(row, "energy-not-measured")


def figures(needs, *readings, lost_share=None):
    window = Window(2.0, tuple(Reading(*reading) for reading in readings), 10, lost_share)
    idle = replace(window, readings=tuple(replace(r, joules=4.0) for r in window.readings), calls=0)
    row = Result("", "m", "e", Requested("cpu"), flops=2 * 10**9)
    return _row(row, Metered(0, (window,), idle, needs))


def test_a_total_holds_each_part_once_and_never_half_of_one():
    whole = figures(
        "gpu", ("p0", "host", 10), ("p1", "host", 20), ("d", "dram", 5), ("g", "gpu", 65)
    )
    assert (whole.energy_j, whole.energy.per_gflop_j, whole.energy.host_j) == (10, 5, 3)
    assert (whole.energy.idle_power_w, whole.energy.above_idle_j, whole.warnings) == (8, 8.4, ())
    half = figures("host", ("p0", "host", 10), ("p1", "host", None, "Stuck."))
    assert (half.energy_j, half.energy.host_j, codes(half)) == (None, None, {"energy-not-measured"})
    card = figures("gpu", ("p0", "host", 10), ("p1", "host", None, "Stuck."), ("g", "gpu", 60))
    assert (card.energy_j, card.warnings[0].message) == (6, "Energy leaves out p0, p1. Stuck.")
    no_dram = figures("host", ("p0", "host", 3), ("d", "dram", None, "Stuck."), lost_share=0.5)
    assert (no_dram.energy_j, no_dram.energy.above_idle_j) == (0.3, None)
    assert codes(no_dram) == {"energy-partial", "energy-disturbed"}


def test_rails_are_never_summed():
    assert figures("board", ("VDD_IN", "board", 20), ("VDD_SOC", "rail", 5)).energy_j == 2
    row = figures(
        "board", ("total", "board", None, "None."), ("CPU", "rail", 5), ("GPU", "rail", 9)
    )
    assert (row.energy_j, row.energy.sensors_j) == (None, {"CPU": 0.5, "GPU": 0.9})


def test_a_cuda_device_is_matched_by_uuid_and_never_by_its_number(install, monkeypatch):
    def give_uuid(raw, device):
        ctypes.memmove(raw, bytes([device.value]) * 16, 16)

    def give_device(pointer, ordinal):
        pointer.contents.value = ordinal + 1

    driver = SimpleNamespace(cuInit=int, cuDeviceGet=give_device, cuDeviceGetUuid=give_uuid)
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    handle = SimpleNamespace(
        ask=lambda request, stay_awake: cuda.device_uuid(request),
        worker=SimpleNamespace(pid=1),
    )
    cards = Card("GPU-02020202-0202-0202-0202-020202020202"), Card("GPU-other")
    with open_meter(install(NVIDIA, pynvml=Nvml(*cards))) as meter:
        found = [coverage.covering(meter, handle, device) for device in ("cuda:1", "cuda", "cpu")]
    assert [[channel.name for channel in some] for some in found] == [["NVIDIA GPU 0"], [], []]


def test_report_draws_a_saved_runs_energy():
    ((name, (chart,)),) = section.figures([inferdyno.read_run(SAMPLE)])
    bars = chart.spec["data"]["values"]
    assert (name, [bar["text"] for bar in bars]) == ("energy", ["735 µJ", "2.49 mJ"])


@needs_two_cpus
def test_pinned_workers_start_on_their_cpus_with_their_own_thread_counts(monkeypatch, model):
    cpu, before, seen = allowed_cpus()[-1], allowed_cpus(), set()
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")

    def look(handle):
        variables = psutil.Process(handle.worker.pid).environ()
        counts = (variables["OMP_NUM_THREADS"], variables.get("OMP_THREAD_LIMIT"))
        seen.add((*cpus_of(handle.worker.pid), *counts))

    around_turns(monkeypatch, look)
    run = inferdyno.run(model, engine="onnxruntime", pin=cpu, threads=[1, 2], time=0.2)
    assert seen == {(cpu, "1", None), (cpu, "2", None)}
    assert [(r.actual.threads, "pin-ignored" in codes(r)) for r in run.results] == [
        (1, False),
        (2, False),
    ]
    assert (allowed_cpus(), cpu_limits([cpu, cpu]).cpus) == (before, 1)


@needs_two_cpus
def test_an_engine_that_leaves_its_cpus_is_named(monkeypatch, run_mocks):
    cpus = allowed_cpus()
    around_turns(monkeypatch, lambda handle: os.sched_setaffinity(handle.worker.pid, cpus))
    (row,) = run_mocks(a={}, flags={"pin": cpus[0], "time": 0.2}).results
    assert f"CPU {cpus[1]}" in message(row, "pin-ignored")


@needs_two_cpus
def test_the_speed_probe_watches_only_the_pinned_cpus(monkeypatch):
    cpu, seen = allowed_cpus()[-1], []
    monkeypatch.setattr(speed_probe, "time_cpus", lambda: seen.append(allowed_cpus()) or {})
    speed_probe.SpeedProbe([cpu]).lost_share()
    assert seen == [[cpu]]


def test_energy_says_that_it_was_not_measured_under_the_runs_load(install, run_mocks):
    install(
        {},
        "darwin",
        zeus_apple_silicon=apple(cpu_total=Load(5).joules, gpu=lambda: 0, ane=lambda: 0),
    )
    (row,) = run_mocks(a={"real": 1}, flags={**QUICK, "concurrency": 2}).results
    assert "one request at a time" in message(row, "energy-without-load")
