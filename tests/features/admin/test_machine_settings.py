"""`machine` and `--tune-machine`. Every test here sees a fake tree, never the real machine."""

import json
import os
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
from support.fake_sensors import CPU, NVIDIA, Card, Nvml, libraries, tree
from support.places import ROOT

import inferdyno
from inferdyno.host.machine_settings import knobs
from inferdyno.host.machine_settings.saved import state_file
from inferdyno.host.sensors.system import System
from inferdyno.measuring.machine_settings import tuned_for_run

BOOT = "proc/sys/kernel/random/boot_id"
BEFORE = {
    "cpu0/cpufreq/scaling_governor": "schedutil",
    "cpu1/cpufreq/scaling_governor": "ondemand",
    "cpu2/cpufreq/scaling_governor": "performance",
    "intel_pstate/no_turbo": "0",
    "smt/control": "on",
}
TUNED = ["performance"] * 3 + ["1", "off"]


@pytest.fixture(autouse=True)
def box(tmp_path, monkeypatch):
    """A machine whose kernel hides cpu1 while SMT is off."""
    files = {f"{CPU}/{name}": text for name, text in BEFORE.items()}
    root, card = tree(tmp_path / "root", {**files, **NVIDIA, BOOT: "first"}), Card()
    box = SimpleNamespace(root=root, card=card, nvml=Nvml(card), denied=(), on_write=lambda: None)
    write = knobs.write_file

    def kernel(path, text):
        assert path.is_relative_to(root)
        box.on_write()
        if path.name in box.denied:
            raise PermissionError(13, "Permission denied")
        write(path, text)
        if path.name == "control":
            names = ("cpu1", "offline") if text == "off" else ("offline", "cpu1")
            (root / CPU / names[0]).rename(root / CPU / names[1])

    def values():
        folder = "offline" if (root / CPU / "offline").exists() else "cpu1"
        return [(root / CPU / name.replace("cpu1", folder)).read_text() for name in BEFORE]

    box.values = values
    box.untouched = lambda: (values(), card.locks, card.persistence) == ([*BEFORE.values()], {}, 0)
    system = System(root, libraries(pynvml=box.nvml), "linux")
    monkeypatch.setattr("inferdyno.host.sensors.system.this_system", lambda: system)
    monkeypatch.setattr(knobs, "write_file", kernel)
    monkeypatch.setenv("INFERDYNO_STATE", str(tmp_path / "state"))
    return box


def outcomes(machine):
    return {setting.kind: setting.outcome for setting in machine.settings}


def test_show_changes_nothing(box, cli):
    status, out, _ = cli("machine", "show", "--json")
    found = {
        (s["kind"], s["device"]): (s["value"], s["tuned"]) for s in json.loads(out)["settings"]
    }
    assert (status, found["turbo", ""]) == (0, ("on", "off"))
    assert found["gpu-clock", "GPU-0"] == (None, "1095 MHz")
    assert box.untouched()
    assert not state_file().parent.exists()


def test_restore_puts_back_each_old_value_even_after_tuning_twice(box, cli):
    status, out, _ = cli("machine", "tune")
    assert (status, box.values(), box.card.persistence) == (0, TUNED, 1)
    assert box.card.locks == {"gpu": (1095, 1095), "memory": (1215, 1215)}
    assert "machine restore" in out
    inferdyno.machine_tune(gpu_clock=900)
    assert set(outcomes(inferdyno.machine_tune()).values()) == {"unchanged"}
    assert box.card.locks["gpu"] == (900, 900)
    assert cli("machine", "restore")[0] == 0
    assert box.untouched()
    assert (state_file().exists(), box.nvml.open) == (False, 0)
    assert "nothing to restore" in cli("machine", "restore")[1]


def test_old_values_are_on_disk_before_the_first_change_and_survive_a_crash(box):
    seen = []

    def crash_at_the_third():
        seen.append(json.loads(state_file().read_text()))
        if len(seen) == 3:
            raise SystemError

    box.on_write = crash_at_the_third
    with pytest.raises(SystemError):
        inferdyno.machine_tune()
    assert [change["old"] for change in seen[0]["changes"][:4]] == [
        "schedutil",
        "ondemand",
        "on",
        "on",
    ]
    assert not box.untouched()
    inferdyno.machine_restore()
    assert box.untouched()


def test_without_privileges_it_says_what_it_skipped(box, cli, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000, raising=False)
    box.denied, box.nvml.root = ("scaling_governor", "no_turbo", "control"), False
    status, out, _ = cli("machine", "tune")
    assert status == 0
    assert "Skipped governor (cpu0), governor (cpu1), turbo, smt, gpu-pers" in out
    assert "It needs root." in " ".join(out.split())
    assert box.untouched()
    assert not state_file().exists()


def test_a_failed_restore_keeps_the_old_value_for_another_attempt(box, cli):
    inferdyno.machine_tune()
    box.denied = ("no_turbo",)
    status, out, _ = cli("machine", "restore")
    assert (status, box.values()) == (4, ["schedutil", "ondemand", "performance", "1", "on"])
    assert "Could not restore turbo" in out
    box.denied = ()
    assert outcomes(inferdyno.machine_restore()) == {"turbo": "restored"}


def test_other_kernels_fixed_settings_and_cards(box):
    shutil.rmtree(box.root / CPU / "intel_pstate")
    tree(box.root / CPU, {"cpufreq/boost": 1, "smt/control": "notsupported"})
    box.card.default_mhz = box.card.persistence = None
    found = outcomes(inferdyno.machine_tune())
    assert [kind for kind in found if found[kind] == "skipped"] == [
        "smt",
        "gpu-persistence",
        "gpu-clock",
    ]
    assert (box.root / CPU / "cpufreq/boost").read_text() == "0"
    assert outcomes(inferdyno.machine_tune(gpu_clock=5000))["gpu-clock"] == "skipped"


def test_a_clock_for_a_gpu_that_is_not_there_is_shown_as_skipped(box):
    for name in NVIDIA:
        shutil.rmtree((box.root / name).parent, ignore_errors=True)
    assert outcomes(inferdyno.machine_tune(gpu_clock=900))["gpu-clock"] == "skipped"


def test_a_reboot_makes_the_old_values_void(box):
    inferdyno.machine_tune()
    tree(box.root, {BOOT: "second"})
    assert inferdyno.machine_restore().settings == ()
    assert box.values() == TUNED


def test_a_saved_file_of_format_1_is_restored(box):
    inferdyno.machine_tune()
    shutil.copy(ROOT / "tests/host/samples/tuning-format-1.json", state_file())
    inferdyno.machine_restore()
    assert box.values() == ["ondemand", "performance", "performance", "0", "off"]
    assert list(box.card.locks) == ["memory"]


@pytest.mark.parametrize(("text", "advice"), [("{", "Mend it"), ('{"format": 9}', "Upgrade")])
def test_a_file_that_cannot_be_read_is_never_overwritten(box, cli, text, advice):
    tree(state_file().parent, {state_file().name: text})
    status, _, err = cli("machine", "tune")
    assert (status, advice in err, state_file().read_text()) == (2, True, text)
    assert box.untouched()


def test_nothing_changes_if_the_old_values_cannot_be_kept(box, cli, monkeypatch):
    assert cli("machine", "tune", "--gpu-clock", "0")[0] == 2
    monkeypatch.setenv("INFERDYNO_STATE", str(box.root / BOOT / "under-a-file"))
    status, _, err = cli("machine", "tune")
    assert (status, "INFERDYNO_STATE" in err) == (2, True)
    assert box.untouched()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_restores_and_a_second_one_cannot_stop_that(box, name):
    number = getattr(signal, name)
    handler = signal.signal(number, signal.SIG_DFL)

    def run():
        with tuned_for_run(True, lambda _: None):
            box.on_write = lambda: signal.raise_signal(number)
            signal.raise_signal(number)

    try:
        with pytest.raises(KeyboardInterrupt):
            run()
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, handler)
    assert box.untouched()


def test_a_run_leaves_alone_what_was_tuned_before_it(box):
    box.denied = ("control",)
    inferdyno.machine_tune()
    box.denied = ()
    with tuned_for_run(True, lambda _: None):
        assert box.values() == TUNED
    assert box.values() == [*TUNED[:-1], "on"]


def test_a_run_is_tuned_only_on_request_and_only_while_it_lasts(box, run_mocks):
    seen = {}
    with tuned_for_run(False, print):
        assert box.untouched()
    flags = {"tune_machine": True, "time": 0.2}
    run_mocks(a={}, flags={**flags, "progress": lambda p: seen.setdefault(p.message, box.values())})
    assert next(values for message, values in seen.items() if "Timing" in message) == TUNED
    assert any(message.startswith("Restored governor") for message in seen)
    assert box.untouched()
