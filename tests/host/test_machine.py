"""Cores, quotas, provenance and noise, from fake system trees."""

import sys
from dataclasses import replace

import pytest
from support.fake_sensors import libraries

from inferdyno.host.conditions import noise_sources
from inferdyno.host.cpus import cpu_quota, usable_cores
from inferdyno.host.provenance import describe_machine
from inferdyno.host.sensor_survey import find_sensors
from inferdyno.host.sensors.system import System

CPU = "sys/devices/system/cpu"


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def host_of_64_threads(root, files):
    siblings = {
        f"{CPU}/cpu{n}/topology/thread_siblings_list": f"{n % 32},{n % 32 + 32}" for n in range(64)
    }
    return tree(root, {**siblings, **files})


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "150000 100000"},
        {
            "proc/self/cgroup": "0::/pod/job\n",
            "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000",
            "sys/fs/cgroup/cpu.max": "800000 100000",
        },
        {
            "proc/self/cgroup": "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "75000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "50000",
        },
    ],
    ids=["version-2", "ancestor", "version-1"],
)
def test_a_quota_of_one_and_a_half_cpus_gives_one_thread(tmp_path, files):
    root = host_of_64_threads(tmp_path, files)
    assert (cpu_quota(root).cpus, usable_cores(list(range(64)), root)) == (1.5, 1)


def test_without_a_quota_the_physical_cores_in_the_mask_count(tmp_path):
    root = host_of_64_threads(tmp_path, {"proc/self/cgroup": "0::/\n"})
    assert [usable_cores(mask, root) for mask in (list(range(64)), [3], [3, 35], [3, 4])] == [
        32,
        1,
        1,
        2,
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="reads a Linux tree")
def test_provenance_sensors_and_noise_come_from_the_system(tmp_path):
    files = {
        "proc/cpuinfo": "model name\t: Test CPU\nflags\t\t: fpu avx2 avx512_vnni hypervisor\n",
        "proc/driver/nvidia/gpus/0/information": "Model: \t Test GPU\n",
        "sys/class/accel/accel0/device/vendor": "0x8086",
        "sys/class/accel/accel0/device/device": "0x7d1d",
        f"{CPU}/cpu0/cpufreq/scaling_cur_freq": "1",
        f"{CPU}/cpu0/cache/index3/size": "16384K",
        f"{CPU}/intel_pstate/no_turbo": "0",
    }
    root = tree(tmp_path, files)
    machine = describe_machine(root)
    assert (machine.cpu, machine.cpu_features, machine.cache_mib) == (
        "Test CPU",
        ("avx2", "avx512_vnni"),
        16,
    )
    assert machine.accelerators == ("Test GPU", "Intel NPU 0x7d1d")
    sensors = find_sensors(System(root, libraries()))
    assert [name for name, state in sensors.items() if state == "present"] == ["CPU frequency"]
    found = {
        notice.code for notice in noise_sources(replace(machine, governor="powersave"), 1.0, root)
    }
    assert found - {"battery"} == {
        "busy",
        "virtual-machine",
        "governor",
        "turbo",
        "no-noise-evidence",
    }
