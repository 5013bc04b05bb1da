"""Each reader of energy and device memory, on a fake tree or library."""

import time
from pathlib import Path

import pytest
from support.fake_sensors import AMD, NVIDIA, AmdSmi, Card, Nvml, apple, libraries, rapl_zone, tree

from inferdyno.host.sensor_survey import find_sensors
from inferdyno.host.sensors import meter as meters
from inferdyno.host.sensors.memory import device_memory_reader
from inferdyno.host.sensors.meter import Meter, open_meter
from inferdyno.host.sensors.system import System

MIB = 1 << 20
PACKAGE = "sys/class/powercap/intel-rapl:0/energy_uj"


@pytest.fixture
def over(monkeypatch):
    """`over(system, change)` is each sensor's joules, or its reason, for 2 s with that change."""
    monkeypatch.setattr(meters, "_GAUGE_POLL_S", 60)
    monkeypatch.setattr(meters, "_COUNTER_POLL_S", 60)

    def measure(system, change=lambda: None, windows=(1,)):
        now = [0.0]

        def work(calls):
            now[0] += 2
            change()
            return calls

        with open_meter(system) as found:
            meter = Meter(found.channels, clock=lambda: now[0])
            for calls in windows:
                window = meter.measure(meter.channels, lambda calls=calls: work(calls))
        return {
            (r.sensor, r.part): r.reason or pytest.approx(r.joules, 1e-4) for r in window.readings
        }

    return measure


def linux(root, files, **modules):
    return System(tree(root, files), libraries(**modules), "linux")


def test_rapl_counts_packages_and_memory_but_nothing_that_overlaps_them(tmp_path, over):
    names = {
        "intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:0:1": "uncore",
        "intel-rapl:0:2": "dram", "intel-rapl:1": "package-1", "intel-rapl:2": "psys",
        "intel-rapl-mmio:0": "package-0",
    }  # fmt: skip

    def zones(microjoules):
        return {
            k: v for z, name in names.items() for k, v in rapl_zone(z, name, microjoules).items()
        }

    assert over(linux(tmp_path, zones(0)), lambda: tree(tmp_path, zones(7_000_000))) == {
        ("RAPL package-0", "host"): 7,
        ("RAPL dram-0", "dram"): 7,
        ("RAPL package-1", "host"): 7,
    }


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (262_140_328_850, 5_000_000, 8),
        (1000, 1000, "The counter of RAPL package-0 is stuck."),
        (9_000_000, 1000, "The counter of RAPL package-0 jumped by 262134 J."),
        (1000, "junk", "holds no number"),
    ],
    ids=["wraps", "sticks", "is-reset", "cannot-be-read"],
)
def test_a_counter_that_misbehaves_is_corrected_or_not_measured(
    tmp_path, over, before, after, expected
):
    system = linux(tmp_path, rapl_zone("intel-rapl:0", "package-0", before))
    (found,) = over(system, lambda: tree(tmp_path, {PACKAGE: after})).values()
    assert expected in found if isinstance(expected, str) else found == expected


def polled(tmp_path, monkeypatch, counts):
    """One RAPL reading of a window in which it is polled for each of `counts`, a second apart."""
    monkeypatch.setattr(meters, "_COUNTER_POLL_S", 0.001)
    left = list(counts)
    with open_meter(
        linux(tmp_path, rapl_zone("intel-rapl:0", "package-0", 0, 100_000_000))
    ) as found:
        meter = Meter(found.channels, clock=lambda: -len(left))

    def work():
        while left:
            time.sleep(0.001)
        return 1

    monkeypatch.setattr(
        "inferdyno.host.sensors.sysfs.read_number",
        lambda _: 1e6 * (left.pop(0) if left else counts[-1]),
    )
    return meter.measure(meter.channels, work).readings[0]


def test_polling_catches_several_wraps_in_one_window(tmp_path, monkeypatch):
    assert polled(tmp_path, monkeypatch, [10, 70, 30, 90, 50]).joules == 240


def test_a_counter_that_sticks_half_way_is_not_half_a_measurement(tmp_path, monkeypatch):
    assert "stuck" in polled(tmp_path, monkeypatch, [10, 20, 20, 20]).reason


def test_a_counter_for_root_alone_says_what_to_do(tmp_path, monkeypatch):
    system = linux(tmp_path, rapl_zone("intel-rapl:0", "package-0"))

    def deny(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", deny)
    assert "unusable: Only root may read" in find_sensors(system)["RAPL energy"]


def test_nvml_reads_a_counter_and_integrates_an_old_cards_gauge(tmp_path, over):
    new, old = Card(joules=500), Card(joules=None, watts=40)
    library = Nvml(new, old, Card(joules=None, watts=None))

    def change():
        new.joules, old.watts = 800, 60

    found = over(linux(tmp_path, NVIDIA, pynvml=library), change)
    assert list(found.values()) == [300, 100, "Reading NVIDIA GPU 2 failed: error 3."]
    assert library.open == 0


def test_a_driver_that_reloads_is_not_taken_for_a_wrap(tmp_path, over):
    card = Card(joules=500)
    found = over(linux(tmp_path, NVIDIA, pynvml=Nvml(card)), lambda: setattr(card, "joules", 3))
    assert list(found.values()) == ["The counter of NVIDIA GPU 0 went backwards."]


def test_a_gauge_that_ignores_the_load_is_stuck(tmp_path, over):
    system = linux(tmp_path, NVIDIA, pynvml=Nvml(Card(joules=None, watts=40)))
    assert list(over(system, windows=(0,)).values()) == [80]
    assert list(over(system, windows=(0, 5)).values()) == ["NVIDIA GPU 0 is stuck at 40 W."]


def test_the_fake_nvml_has_only_what_the_real_one_has():
    import pynvml

    names = [name for name in vars(Nvml) if name.lower().startswith("nvml")]
    assert {name[:4] for name in names} >= {"nvml", "NVML"}
    assert [name for name in names if not hasattr(pynvml, name)] == []
    assert all(getattr(pynvml, n) == getattr(Nvml, n) for n in names if n.startswith("NVML_"))


@pytest.mark.parametrize(
    ("files", "modules", "expected"),
    [
        (NVIDIA, {}, "pip install 'inferdyno[sensors]'"),
        (NVIDIA, {"pynvml": Nvml(starts=False)}, "NVML did not start"),
        (AMD, {"amdsmi": KeyError("libamd_smi.so")}, "needs ROCm"),
    ],
)
def test_a_card_with_no_working_library_says_so(tmp_path, over, files, modules, expected):
    system = linux(tmp_path, files, **modules)
    (reason,) = over(system).values()
    assert expected in reason
    with device_memory_reader(system) as reader:
        assert reader is None


def test_with_no_driver_no_library_is_loaded(tmp_path, over):
    system = System(tmp_path, lambda name: pytest.fail(name), "linux")
    assert over(system) == {}
    assert set(find_sensors(system).values()) == {"absent"}


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("counted", "watts", "expected"),
    [(210, 100, 210), (3, 100, 200), (0, 100, 200), (None, 100, 200), (210, None, 210)],
    ids=["agrees", "wrong", "stuck", "no-counter", "no-gauge"],
)
def test_an_amd_counter_is_checked_against_the_gauge(tmp_path, over, old, counted, watts, expected):
    card = Card(joules=None if counted is None else 0, watts=watts)
    system = linux(tmp_path, AMD, amdsmi=AmdSmi(card, old=old))
    assert over(system, lambda: setattr(card, "joules", counted)) == {
        ("AMD GPU 0", "gpu"): expected
    }


def test_jetson_rails_keep_their_names(tmp_path, over):
    folder = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    files = {f"{folder}/in7_label": "sum of shunt voltages"}
    for n, (name, milliamps) in enumerate(
        [("VDD_IN", 1000), ("VDD_CPU_GPU_CV", 400), ("NC", 0)], 1
    ):
        fields = {f"in{n}_label": name, f"in{n}_input": 5000, f"curr{n}_input": milliamps}
        files |= {f"{folder}/{key}": value for key, value in fields.items()}
    found = over(linux(tmp_path, files), lambda: tree(tmp_path, {f"{folder}/curr1_input": 2000}))
    assert found == {("VDD_IN", "board"): 15, ("VDD_CPU_GPU_CV", "rail"): 4}


def test_an_old_jetson_with_no_total_rail_gets_no_total(tmp_path, over):
    folder = "sys/bus/i2c/drivers/ina3221x/1-0040/iio:device0"
    found = over(
        linux(tmp_path, {f"{folder}/rail_name_0": "GPU", f"{folder}/in_power0_input": 1500})
    )
    assert found["GPU", "rail"] == 3
    assert "may not be summed" in found["Jetson total", "board"]


def test_an_apple_block_that_is_switched_off_counts_nothing_and_is_not_stuck(tmp_path, over):
    cpu = [10]
    library = apple(cpu_total=lambda: cpu[0], gpu=lambda: 5, ane=lambda: 0)
    system = System(tmp_path, libraries(zeus_apple_silicon=library), "darwin")
    assert over(system, lambda: cpu.insert(0, 19)) == {
        ("Apple CPU", "host"): 9,
        ("Apple GPU", "gpu"): 0,
        ("Apple Neural Engine", "npu"): 0,
    }
    assert (
        "inferdyno[sensors]" in over(System(tmp_path, libraries(), "darwin"))["Apple CPU", "host"]
    )


@pytest.mark.parametrize("old", [False, True])
def test_device_memory_is_one_process_trees_own_on_every_card(tmp_path, monkeypatch, old):
    monkeypatch.setattr(
        "inferdyno.host.sensors.memory.descendants", lambda pid: [7, 8] * (pid == 6)
    )
    nvidia = Nvml(Card(processes={7: 300 * MIB, 8: MIB, 9: None}), Card(processes={7: 100 * MIB}))
    amd = AmdSmi(Card(processes={7: 50 * MIB}), old=old)
    with device_memory_reader(linux(tmp_path, NVIDIA | AMD, pynvml=nvidia, amdsmi=amd)) as read:
        assert [read(pid) for pid in (6, 7, 8, 9, 10)] == [451, 450, 1, None, None]
    assert (nvidia.open, amd.open) == (0, 0)


def test_doctor_tries_each_sensor(tmp_path):
    files = NVIDIA | rapl_zone("intel-rapl:0", "package-0", 5)
    found = find_sensors(linux(tmp_path, files, pynvml=Nvml(Card(joules=time.perf_counter))))
    assert {name: state for name, state in found.items() if state != "absent"} == {
        "RAPL energy": "unusable: The counter of RAPL package-0 is stuck.",
        "NVIDIA energy": "present",
        "GPU memory": "present",
    }
