"""The counter pass: stand-ins for the GPU's profilers, and the kernel's own software events."""

import errno
import os
import re
import struct
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.fake_gpu import add_plugin, calls_of, stand_in
from support.mocks import make_mock_environment
from support.profile_files import NVPROF_METRICS

import inferdyno
from inferdyno.features.conv.analysis.contests import for_one_call, in_our_names
from inferdyno.spec.counters import NCU_FORMULAS, PERF, PERF_EVENTS
from inferdyno.spec.libraries import LIBRARIES, Library
from inferdyno.spec.messages import CountEvents
from inferdyno.spec.profiles import KernelTime
from inferdyno.worker import counters

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

_OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
_COLUMNS = f'"gpu__time_duration.sum","{_OCCUPANCY}","smsp__inst_executed.sum"'
NCU_LOG = (
    "==PROF== Connected to process 1 (python)\n"
    "==ERROR== Failed to find metric regex:^dram__throughput\\.\n"
    f'"ID","Process ID","Kernel Name","Device",{_COLUMNS}\n"","","","","ns","%","inst"\n'
    + '"0","1","gemm","0","3,000","50.00","1,000"\n"1","1","unroll","0","1,000","10.00","200"\n'
    * 3
)
TOO_OLD = "==ERROR== Profiling is not supported on device 0.\n"
DENIED = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access counters.\n"
NVPROF_LOG = (
    "==1== Profiling result:\n==1== Metric result:\n"
    '"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"\n'
    '"GPU (0)","gemm(float*)",3,"tex_utilization","Use","Low (1)","Low (3)","Low (2)"\n'
)


@pytest.fixture(scope="module")
def gpu_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    make_mock_environment(folder)
    add_plugin(folder)
    return folder


@pytest.fixture
def sweep(gpu_env, tmp_path, monkeypatch):
    """Of one library on the fake GPU, with only `tmp_path` to find a profiler in."""
    monkeypatch.setitem(LIBRARIES, "cudnn", Library("cudnn", "cuda", "fakegpu", "fakegpu", "onnx"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("inferdyno.features.conv.passes._USUAL_FOLDER", str(tmp_path))

    def run(metrics, shapes=("4_8_4_3", "4_9_4_3")):
        flags = {"env": gpu_env, "threads": 1, "time": 0.01, "run_dir": "100% run"}
        return inferdyno.conv_sweep(*shapes, library="cudnn", metrics=metrics, **flags)

    return run


def reasons(row):
    return " ".join(w.message for w in row.warnings if w.code == "counter-missing")


def test_nsight_compute_runs_the_case_and_its_log_gives_nvprofs_figures(sweep, tmp_path):
    stand_in(tmp_path, "ncu", NCU_LOG, runs=True)
    run = sweep("all", ["4_8_4_3"])
    ((row,), (call,)) = run.results, calls_of(tmp_path)
    assert (row.status, call["status"], list(row.counters)) == ("ok", 0, list(NCU_FORMULAS))
    assert len(row.counters) == 17
    measured = {name: value for name, value in row.counters.items() if value is not None}
    assert measured == pytest.approx({"achieved_occupancy": 0.4, "inst_executed": 1200})
    assert "tex_utilization. ncu has no equivalent." in reasons(row)
    assert "dram_utilization. ncu gave no value" in reasons(row)
    assert "--clock-control none --profile-from-start off" in " ".join(call["words"])
    assert _OCCUPANCY in call["words"][call["words"].index("--metrics") + 1].split(",")
    folder = Path(run.run_dir)
    assert [log.read_text() for log in folder.glob("logs/metrics/cudnn/*.txt")] == [NCU_LOG]
    table = (folder / "csv/metrics/inst_executed/cudnn_sum.csv").read_text().split()
    assert table == ["Configuration,gemm,unroll,All_kernels", "(4_8_4_3),1000.0,200.0,1200.0"]
    assert inferdyno.read_run(folder) == run


def test_nvprof_takes_over_on_a_gpu_that_is_too_old(sweep, tmp_path):
    stand_in(tmp_path, "ncu", TOO_OLD, status=1)
    stand_in(tmp_path, "nvprof", NVPROF_LOG)
    assert [row.counters for row in sweep("tex_utilization").results] == [
        {"tex_utilization": 2}
    ] * 2
    assert [call["tool"] for call in calls_of(tmp_path)] == ["ncu", "nvprof", "nvprof"]


def test_missing_permission_is_said_after_one_try_and_costs_no_timing(sweep, tmp_path):
    stand_in(tmp_path, "ncu", DENIED, status=1)
    first, second = sweep("ipc").results
    for row in (first, second):
        assert (row.status, row.counters) == ("ok", {"ipc": None})
        assert "not permitted" in reasons(row)
    assert len(calls_of(tmp_path)) == 1


@pytest.mark.large
def test_a_missing_profiler_is_said(sweep):
    assert "Neither ncu nor nvprof" in reasons(sweep("ipc").results[0])


@pytest.mark.large
def test_nvprofs_plain_table_is_read(sweep, tmp_path):
    stand_in(tmp_path, "nvprof", NVPROF_METRICS)
    assert sweep("sm_efficiency").results[0].counters == {"sm_efficiency": pytest.approx(22.5)}


def session_of(run):
    return SimpleNamespace(loaded=SimpleNamespace(run=run), inputs=None)


def test_a_thread_that_already_exists_is_counted():
    """By the kernel's task clock, since a virtual machine may have no hardware event."""
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def serve():
        while asked.acquire():
            until = time.thread_time() + 0.002
            while time.thread_time() < until:
                sum(range(1000))
            done.release()

    threading.Thread(target=serve, daemon=True).start()
    open_before = len(os.listdir("/proc/self/fd"))
    session = session_of(lambda _: (asked.release(), done.acquire()))
    reply = counters.count(session, CountEvents({"ns": (1, 1)}))
    if re.search("not permitted|has no perf_event_open", reply.problem or ""):
        pytest.skip(reply.problem)
    assert reply.problem is None
    assert reply.readings["ns"][0] / reply.calls > 1e6
    assert len(os.listdir("/proc/self/fd")) <= open_before


@pytest.mark.parametrize(
    ("number", "words"),
    [(errno.EACCES, "perf_event_paranoid"), (errno.ENOENT, "does not offer")],
)
def test_a_cpu_counter_that_cannot_be_opened_is_no_reading(monkeypatch, number, words):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(counters, "_open", refuse)
    reply = counters.count(session_of(id), CountEvents(PERF_EVENTS))
    assert (reply.readings, words in reply.problem) == ({}, True)


def test_a_hybrid_cpu_is_counted_on_each_type_of_core(monkeypatch, tmp_path):
    """The one thread spends 30 of 100 ns on the first type, and the rest on the other."""
    for name, number in (("cpu_core", 4), ("cpu_atom", 10), ("software", 1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "type").write_text(f"{number}\n")
        (tmp_path / name / ("cpus" if "cpu" in name else "uevent")).touch()

    def opened(kind, config, thread):
        assert (kind, config & 0xFFFFFFFF) == PERF_EVENTS["instructions"]
        count, counted_ns = (70, 70) if config >> 32 == 10 else (90, 30)
        readings = (count, 100, counted_ns) if thread == threading.get_native_id() else (0, 0, 0)
        reader, writer = os.pipe()
        os.write(writer, struct.pack("=6Q", 0, 0, 0, *readings))
        os.close(writer)
        return reader

    monkeypatch.setattr(counters, "_PMUS", str(tmp_path))
    monkeypatch.setattr(counters, "_open", opened)
    reply = counters.count(session_of(id), CountEvents({"n": PERF_EVENTS["instructions"]}))
    assert reply.readings == {"n": [160, 100, 100]}


def test_ratios_come_from_their_parts_and_lack_when_a_part_does():
    call = KernelTime("call", counters={"cycles": 200.0, "instructions": 500.0}, count=1)
    kernels = in_our_names([call], PERF, ["ipc", "cache_misses"])
    assert [for_one_call(kernels, name, 1) for name in ("ipc", "cache_misses")] == [2.5, None]
