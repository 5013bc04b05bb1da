"""The evidence that an NVIDIA GPU gives about a slice, from a fake driver."""

import os
import signal
import subprocess
import sys

import pytest
from support import fake_nvml
from support.fake_gpu import add_plugin
from support.mocks import make_mock_environment

import inferdyno
from inferdyno.spec.messages import CpuLimits
from inferdyno.worker import gpu_state
from inferdyno.worker.disturbance import NoiseMonitor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fake has Linux's names")
IDLE, SET_BY_USER, POWER_CAP, HOT = 0x1, 0x2, 0x4, 0x20


@pytest.fixture
def nvml(monkeypatch):
    return fake_nvml.install(monkeypatch)


def evidence(tmp_path, meanwhile=lambda: None):
    """The folder is an empty /proc, so that the CPU says nothing."""
    noise = NoiseMonitor(CpuLimits(2), str(tmp_path))
    before = noise.read()
    meanwhile()
    after = noise.read()
    return noise.lost_share(before, after), noise.was_throttled(before, after)


@pytest.mark.parametrize(
    ("mhz", "reasons", "expected"),
    [
        (1600, 0, (0, False)),
        (1300, POWER_CAP, (0, False)),
        (400, IDLE, (0.75, True)),
        (1500, HOT, (0.25, True)),
        (800, POWER_CAP, (0, True)),
        (800, SET_BY_USER, (0, False)),
    ],
    ids=["usual", "a-little-lower", "speeding-up", "hot", "its-own-power", "locked"],
)
def test_a_low_clock_sets_a_slice_aside_unless_the_case_or_the_user_chose_it(
    nvml, tmp_path, mhz, reasons, expected
):
    nvml.mhz, nvml.reasons = mhz, reasons
    assert evidence(tmp_path) == expected


def test_a_clock_that_was_low_only_at_the_start_counts(nvml, tmp_path):
    nvml.mhz = 400
    assert evidence(tmp_path, lambda: setattr(nvml, "mhz", 1600)) == (0.75, True)


def test_a_stranger_counts_while_it_computes(nvml, tmp_path):
    stranger = os.getppid()
    nvml.use[stranger] = 40
    assert evidence(tmp_path) == (0.4, True)
    nvml.use = {os.getpid(): None, stranger: None}
    assert evidence(tmp_path) == (0, False)
    nvml.samples_use = False
    assert evidence(tmp_path) == (1, True)


def test_a_worker_that_waits_for_its_turn_is_no_stranger(nvml, tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.process_tree.descendants", lambda _: [])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        nvml.use[other.pid] = 50
        other.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(other.pid, os.WUNTRACED)
            assert evidence(tmp_path) == (0, False)
        finally:
            other.kill()


def test_in_a_container_our_own_work_is_not_taken_for_a_strangers(nvml, tmp_path):
    nvml.use = {4_000_001: 90}
    assert evidence(tmp_path) == (0, False)


def test_a_process_that_has_not_loaded_cuda_has_no_card():
    script = "from inferdyno.worker.gpu_state import *; assert cards_in_use() == []"
    folder = os.path.dirname(os.path.dirname(os.path.dirname(gpu_state.__file__)))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=folder)


def test_a_slowed_gpu_is_named_on_its_row(model, tmp_path):
    make_mock_environment(env := tmp_path / "env")
    add_plugin(env)
    flags = {"engine": "fakegpu", "option": {"fakegpu": {"mhz": 800}}, "time": 0.01}
    (row,) = inferdyno.run(model, env=env, **flags).results
    codes = {notice.code for notice in row.warnings}
    assert codes & {"gpu-disturbed", "throttled"} == {"gpu-disturbed"}
