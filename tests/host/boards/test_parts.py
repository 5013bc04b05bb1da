"""A board's sensors, files and addresses, with no connection."""

import hashlib
import os
import re
import sys
from types import SimpleNamespace

import psutil
import pytest

from inferdyno import UsageError
from inferdyno.host.boards import shelf
from inferdyno.host.boards.files import PATHS, Files
from inferdyno.host.boards.health import Sensors
from inferdyno.host.boards.link import ssh_command
from inferdyno.host.sites import Site
from inferdyno.runner.cooling import Cooling
from inferdyno.spec import messages
from inferdyno.spec.boards import BoardState

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="A board runs Linux")


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("ssh://pi", ["--", "pi"]),
        ("ssh://me@pi.local:2222/", ["-l", "me", "-p", "2222", "--", "pi.local"]),
        ("ssh://[fe80::1%eth0]:22", ["-p", "22", "--", "fe80::1%eth0"]),
    ],
)
def test_an_address_becomes_separate_words_and_the_remote_command_is_fixed(address, words):
    assert ssh_command(address)[-len(words) - 1 :] == [*words, "sh"]
    assert "StrictHostKeyChecking" not in " ".join(ssh_command(address))


@pytest.mark.parametrize(
    "address",
    [
        "pi", "ssh://", "ssh://-oProxyCommand=x", "ssh://-l@pi", "ssh://pi;id", "ssh://$(id)",
        "ssh://a b", "ssh://pi\n", "ssh://me:secret@pi", "ssh://pi:0", "ssh://pi:70000",
        "ssh://pi/folder",
    ],
)  # fmt: skip
def test_anything_else_is_refused(address):
    with pytest.raises(UsageError, match="Write it as ssh://HOST"):
        ssh_command(address)


def tree(root, **folders):
    for folder, files in folders.items():
        kind = "hwmon" if folder.startswith("hwmon") else "thermal"
        (path := root / "sys/class" / kind / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (path / name).write_text(f"{text}\n")
    return root


def test_a_jetsons_constant_and_sleeping_sensors_and_its_fan_do_not_count(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert Sensors(tmp_path).read() == BoardState(None, None, None)
    root = tree(
        tmp_path,
        thermal_zone0={"type": "CPU-therm", "temp": 48500},
        thermal_zone1={"type": "PMIC-Die", "temp": 100000},
        thermal_zone2={"type": "cv0-thermal", "temp": -256000},
        thermal_zone3={"type": "gpu-thermal", "temp": ""},
        cooling_device0={"type": "pwm-fan", "cur_state": 2},
        cooling_device1={"type": "cpufreq-cpu0", "cur_state": 0},
    )
    sensors = Sensors(root)
    assert sensors.read() == BoardState(48.5, (), None)
    tree(root, cooling_device1={"cur_state": 3}, hwmon1={"name": "rpi_volt", "in0_lcrit_alarm": 1})
    assert sensors.read().throttling == ("heat",)
    assert Sensors(root).read().throttling == ("heat", "low voltage")


@on_linux
def test_a_pi_says_why_and_what_it_remembers_from_before_does_not_count(tmp_path, monkeypatch):
    from support.ssh import write_program

    monkeypatch.setenv("PATH", str(tmp_path))
    write_program(tmp_path / "vcgencmd", "")
    sensors = Sensors(tmp_path)

    def after(bits, since_last=True):
        write_program(tmp_path / "vcgencmd", f"echo throttled={bits:#x}")
        return sensors.read(0, since_last).throttling

    assert after(0x50000, since_last=False) == after(0x50000) == ()
    assert after(0x70000) == ("heat",)
    assert after(0x70000) == ()
    assert after(0x70005) == ("low voltage",)
    assert after(0x70004) == ("heat",)


class Scripted(Site):
    address = "ssh://pi"

    def __init__(self, degrees):
        self.degrees = iter(degrees)

    def keep(self, *_):
        return object()

    def call(self, *_):
        return BoardState(next(self.degrees), ())


def stretches(*degrees, count=1):
    recorded = []
    cooling = Cooling(Scripted(degrees), SimpleNamespace(append=recorded.append), lambda _: None)
    for _ in range(count):
        with cooling.around([0]), cooling.around([1]):
            pass
    return [(event.before.temperature_c, event.cooled_s) for event in recorded]


def test_work_waits_from_70_degrees_down_to_65():
    assert stretches(70, 78, 78, 72, 66, 65, 71, count=2) == [(70, 0), (65, 6)]


def test_a_board_that_idles_hot_is_waited_for_only_above_where_it_levelled_off():
    degrees = (80, *[74] * 16, 77, 78, 82, 80, 74, 80)
    assert stretches(*degrees, count=3) == [(74, 32), (78, 0), (74, 2)]


def store(kept, content):
    digest = hashlib.sha256(content).hexdigest()
    for wanted in kept.missing({digest: len(content)}):
        kept.receive(wanted, content)
        kept.receive(wanted, b"")
    return digest


@on_linux
def test_the_files_used_longest_ago_make_room_unless_a_run_has_them(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES", 30)
    kept = shelf.Shelf(tmp_path / "files", tmp_path)
    in_use, old, recent = (store(kept, letter * 10) for letter in (b"a", b"b", b"c"))
    for age, digest in enumerate((in_use, old, recent)):
        os.utime(tmp_path / "files" / digest, (age, age))
    kept.place(str(tmp_path / "run"), {"weights/a.bin": in_use})
    new = store(kept, b"d" * 10)
    assert set(os.listdir(tmp_path / "files")) == {in_use, recent, new}
    with pytest.raises(UsageError, match="The board has room for"):
        kept.missing({"huge": 1 << 60})
    assert len(os.listdir(tmp_path / "files")) == 3


def test_a_file_that_is_not_what_its_hash_says_is_not_kept(tmp_path):
    kept = shelf.Shelf(tmp_path / "files", tmp_path)
    kept.receive("0" * 64, b"other")
    with pytest.raises(UsageError, match="changed while it was sent"):
        kept.receive("0" * 64, b"")
    assert kept.missing({"0" * 64: 5}) == ["0" * 64]


@pytest.mark.parametrize(("folder", "name"), [("0", "../x"), ("0", "/x"), ("0", ".."), ("1", "x")])
def test_a_board_can_write_only_where_it_was_asked_to(tmp_path, folder, name):
    files = Files(SimpleNamespace(tell_now=lambda *_: None), None, "/session", print)
    assert files.written(tmp_path / "times.npy") == "/session/written/0/times.npy"
    with pytest.raises(UsageError, match="not asked for"):
        files.take("wb", folder, name, b"")


def test_every_text_in_a_request_is_known_to_be_a_path_or_not():
    texts = {
        (request.__name__, name)
        for request in messages.Request.__subclasses__()
        for name, hint in request.__annotations__.items()
        if re.fullmatch(r"(Sequence\[)?str]?( \| None)?", hint)
    }
    paths = {(record, name) for record, names in PATHS.items() for name in names}
    assert texts - paths == {
        ("Describe", "engine"), ("Prepare", "engine"),
        ("Fork", "log"),  # The worker's own end makes this request.
        ("CropImages", "files"), ("CropImages", "path"),  # Images are cropped here.
    }  # fmt: skip


@on_linux
def test_the_stand_in_for_psutil_agrees_with_it():
    from inferdyno.host.boards import procfs

    ours, real = procfs.Process(), psutil.Process()
    assert ours.cpu_affinity() == real.cpu_affinity()
    assert ours.cpu_times() == pytest.approx(real.cpu_times()[:2], abs=0.1)
    assert procfs.virtual_memory() == pytest.approx(psutil.virtual_memory()[:2], rel=0.2)
    for own, theirs in zip(procfs.cpu_times(True), psutil.cpu_times(True), strict=True):
        assert (own._fields, own) == (theirs._fields[:8], pytest.approx(theirs[:8], abs=5))
    with pytest.raises(procfs.NoSuchProcess):
        procfs.Process(2**22 + 1).cpu_times()
