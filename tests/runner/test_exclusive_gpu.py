"""A GPU in exclusive-process mode, which a mock's lock stands for."""

import os
import sys

import pytest
from support.mocks import codes
from support.ssh import write_program

import inferdyno

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the device is a POSIX file lock")


@pytest.fixture
def cards(tmp_path, monkeypatch):
    def having(*modes):
        write_program(tmp_path / "nvidia-smi", f"printf '%s\\n' compute_mode {' '.join(modes)}")
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return having


FLAGS = {"device": "cuda", "time": 0.001}


def test_cases_on_it_take_whole_turns_and_are_profiled_one_at_a_time(run_mocks, cards, tmp_path):
    cards("Default", "Exclusive_Process")
    mock = {"fault": "one-at-a-time", "lock": tmp_path / "card", "profiler": 1}
    mock["refusal"] = "cudaErrorDevicesUnavailable"
    run = run_mocks(a=mock, b={**mock, "ms": 2}, command=inferdyno.profile, flags=FLAGS)
    assert [row.latency_ms.typical for row in run.results] == pytest.approx([1, 2])
    assert "not-interleaved" in codes(run.results[0])
    assert [profile.status for profile in run.profiles] == ["ok", "ok"]


@pytest.mark.route
def test_cases_on_a_shared_gpu_still_take_turns(run_mocks, cards):
    cards("Default")
    a, _ = run_mocks(a={}, b={}, flags={**FLAGS, "warmup": 1}).results
    assert (a.status, "not-interleaved" in codes(a)) == ("ok", False)
