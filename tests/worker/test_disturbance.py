"""Reading the kernel's evidence, from a fake /proc."""

import os
import sys
from dataclasses import replace

import pytest

from inferdyno.spec.messages import CpuLimits
from inferdyno.worker.disturbance import NoiseMonitor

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
