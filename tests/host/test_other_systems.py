"""What only macOS, Windows or a hybrid CPU would show, from stand-ins for their calls and files."""

import ctypes
import runpy
import struct
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from inferdyno import process_tree
from inferdyno.host import cpus
from inferdyno.host.sensors import memory

MIB = 1 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not read these files")
def test_cores_with_no_level_3_cache_get_no_thread_unless_they_are_all_that_there_is(tmp_path):
    for cpu in range(8):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}"
        files = {f"cache/index{n}/level": str(n) for n in range(1, 4 if cpu < 6 else 3)}
        files["topology/thread_siblings_list"] = "0,1" if cpu < 2 else str(cpu)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True)
            (folder / name).write_text(text)
    assert cpus.usable_cores(list(range(8)), tmp_path) == 5
    assert cpus.usable_cores([6, 7], tmp_path) == 2


def test_windows_leaves_out_its_low_power_cores(tmp_path, monkeypatch):
    shared = [(0b11, 0, 1), (0b11111111, 2, 2), (0b00111111, 2, 3), (0b11111111, 3, 3)]
    records = b"".join(struct.pack("<QIIB15x", mask, what, 0, n) for mask, what, n in shared)

    def ask(buffer, size):
        size._obj.value = len(records)
        if buffer is not None:
            buffer.raw = records

    kernel = SimpleNamespace(kernel32=SimpleNamespace(GetLogicalProcessorInformation=ask))
    monkeypatch.setattr(ctypes, "windll", kernel, raising=False)
    monkeypatch.setattr(cpus, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 7)
    assert cpus.usable_cores(list(range(8)), tmp_path) == 5


@pytest.mark.parametrize(("performance", "expected"), [(4, 4), (None, 10)], ids=["apple", "intel"])
def test_a_mac_counts_its_performance_cores(tmp_path, monkeypatch, performance, expected):
    def sysctlbyname(name, value, size, new, new_size):
        assert (name, size._obj.value, new) == (b"hw.perflevel0.physicalcpu", 4, None)
        value._obj.value = performance or 0

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr(cpus, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 10)
    assert cpus.usable_cores(list(range(10)), tmp_path) == expected


@pytest.mark.parametrize(("program", "mib"), [(r"C:\env\Scripts", 100), (r"C:\Python312", 104)])
def test_a_trace_on_windows_is_of_the_interpreter_and_not_its_launcher(monkeypatch, program, mib):
    sizes, process = {1: 4 * MIB, 2: 100 * MIB}, SimpleNamespace(exe=lambda: program + r"\p.exe")
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(memory, "descendants", {1: [2]}.get)
    monkeypatch.setattr(memory, "repeated_bytes", lambda _: 0)
    monkeypatch.setattr(memory, "resident_and_peak_bytes", lambda pid: (sizes[pid], 0))
    monkeypatch.setattr(psutil, "Process", lambda _: process)
    assert memory.resident_reader([1])() == mib


@pytest.mark.skipif(sys.platform == "win32", reason="it has no module `resource`")
def test_a_mac_reads_its_memory_without_starting_a_process(monkeypatch):
    def proc_pidinfo(pid, flavour, argument, task, size):
        assert (flavour, size) == (4, 96)
        task[1] = 50 * MIB

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(proc_pidinfo=proc_pidinfo))
        patch.delattr(subprocess, "Popen")
        resident, _ = runpy.run_path(process_tree.__file__)["resident_and_peak_bytes"](1)
    assert resident == 50 * MIB
