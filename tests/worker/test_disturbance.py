"""Reading the kernel's evidence, from a fake /proc."""

import os
import sys
import threading
import time
from dataclasses import replace

import pytest

from inferdyno.spec.messages import CpuLimits
from inferdyno.worker.disturbance import NoiseMonitor, Reading, Thread

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this evidence")
MS = 10**6


def lost(tmp_path, threads, *, cpus=2, steal_ticks=0, throttled=""):
    """Over a slice of 100 ms in which each thread ran and waited for these milliseconds."""
    noise = NoiseMonitor(CpuLimits(cpus, str(tmp_path / "cpu.stat")), str(tmp_path))
    before = replace(noise.read(), at=0)
    for thread, (ran, waited) in enumerate(threads):
        (tmp_path / f"self/task/{thread}").mkdir(parents=True)
        (tmp_path / f"self/task/{thread}/schedstat").write_text(f"{ran * MS} {waited * MS} 5\n")
    rows = "".join(f"cpu{n} 1 0 1 1 0 0 0 {steal_ticks} 0 0\n" for n in os.sched_getaffinity(0))
    (tmp_path / "stat").write_text(f"cpu  9 9 9 9 9 9 9 9 9 9\n{rows}intr 1 2\n")
    (tmp_path / "cpu.stat").write_text(throttled)
    return noise.lost_share(before, replace(noise.read(), at=100 * MS))


@pytest.mark.parametrize(
    ("threads", "more", "expected"),
    [
        ([(100, 0), (99, 1), (0, 0)], {}, 0.01),
        ([(100, 0), (60, 40)], {}, 0.4),
        ([(50, 50)] * 4, {}, 0),
        ([(100, 0)], {"steal_ticks": 2}, 0.2),
        ([(70, 0)], {"throttled": "nr_throttled 1\nthrottled_usec 30000\n"}, 0.3),
        ([(70, 0)], {"throttled": "nr_throttled 1\nthrottled_time 30000000\n"}, 0.3),
        ([(75, 0)] * 2, {"cpus": 1.5, "throttled": "throttled_usec 25000\n"}, 0),
    ],
    ids=["quiet", "neighbour", "own-threads", "steal", "cgroup-2", "cgroup-1", "own-quota"],
)
def test_only_time_lost_to_others_counts(tmp_path, threads, more, expected):
    assert lost(tmp_path, threads, **more) == pytest.approx(expected)


@pytest.mark.parametrize("threads", [[], [(0, 0)]])
def test_a_kernel_that_keeps_no_counters_gives_no_evidence(tmp_path, threads):
    assert lost(tmp_path, threads) is None


@pytest.mark.parametrize(
    ("runnable", "turns", "expected"), [(True, 5, 0.6), (False, 5, 0), (True, 6, 0)]
)
def test_a_wait_that_is_not_over_counts_but_a_sleep_does_not(runnable, turns, expected):
    before = Reading(0, {"1": Thread(MS, 0, 5, True, away=MS)}, 0, 0)
    after = Reading(100 * MS, {"1": Thread(41 * MS, 0, turns, runnable, away=61 * MS)}, 0, 0)
    assert NoiseMonitor(CpuLimits(2)).lost_share(before, after) == pytest.approx(expected)


def test_a_threads_own_clock_tells_sleeping_from_running():
    noise, own = NoiseMonitor(CpuLimits(2)), str(threading.get_native_id())
    before = noise.read().threads[own]
    time.sleep(0.05)
    after = noise.read().threads[own]
    assert after.runnable
    assert after.away - before.away > 45 * MS
    assert after.stalled_since(before) == 0
