"""Evidence of other guests, on made-up CPUs and on this one."""

import os

import pytest

from inferdyno.runner import speed_probe
from inferdyno.runner.speed_probe import SpeedProbe, time_cpus


def shares(monkeypatch, *samples):
    monkeypatch.setattr(speed_probe, "time_cpus", iter(samples).__next__)
    bird = SpeedProbe()
    return [bird.lost_share() for _ in samples]


def test_each_cpu_is_held_to_its_own_best_and_only_a_large_slowdown_counts(monkeypatch):
    quiet = [{0: 100, 1: 180}] * 3
    found = shares(monkeypatch, *quiet, {0: 120, 1: 200}, {0: 100, 1: 360})
    assert found == [0, 0, 0, 0, 0.5]


def test_one_lucky_sample_does_not_condemn_the_rest(monkeypatch):
    assert not any(shares(monkeypatch, {0: 50}, *[{0: 100}] * 5))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_timing_the_cpus_leaves_the_affinity_as_it_was():
    allowed = os.sched_getaffinity(0)
    durations = time_cpus()
    assert list(durations) == sorted(allowed)[:4]
    assert min(durations.values()) > 0
    assert os.sched_getaffinity(0) == allowed
