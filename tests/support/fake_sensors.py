"""System trees and vendor libraries for hardware that the test machine lacks."""

import time
from dataclasses import dataclass, field
from types import SimpleNamespace

CPU = "sys/devices/system/cpu"
NVIDIA = {"proc/driver/nvidia/version": "550"}
AMD = {"dev/kfd": ""}
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST = 3, 4, 9, 15


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return root


def libraries(**modules):
    """An importer that knows only these. An exception is raised instead of returned."""

    def load(name):
        module = modules.get(name, ImportError(name))
        if isinstance(module, Exception):
            raise module
        return module

    return load


def rapl_zone(zone, name, microjoules=0, wraps_at=262_143_328_850):
    folder = f"sys/class/powercap/{zone}"
    fields = {"name": name, "energy_uj": microjoules, "max_energy_range_uj": wraps_at}
    return {f"{folder}/{key}": value for key, value in fields.items()}


class Load:
    """Something that draws a power which the test sets, and its energy so far."""

    def __init__(self, watts):
        self.watts, self._joules, self._at = watts, 1000.0, time.perf_counter()

    def joules(self):
        return self._joules + self.watts * (time.perf_counter() - self._at)

    def draw(self, watts):
        self._joules, self._at, self.watts = self.joules(), time.perf_counter(), watts


@dataclass
class Card:
    """A value of None is one that the card does not support. `processes` maps ids to bytes."""

    uuid: str = "GPU-0"
    joules: object = 0
    watts: float | None = 50
    processes: dict = field(default_factory=dict)
    persistence: int = 0
    default_mhz: int | None = 1095
    locks: dict = field(default_factory=dict)

    def energy(self):
        return self.joules() if callable(self.joules) else self.joules


class Nvml:
    """The names are checked against the real `pynvml` in tests/host/test_sensors.py."""

    NVML_ERROR_NO_PERMISSION, NVML_CLOCK_GRAPHICS, NVML_CLOCK_MEM = NO_PERMISSION, 0, 2

    class NVMLError(Exception):
        def __init__(self, value):
            super().__init__(f"error {value}")
            self.value = value

    def __init__(self, *cards, root=True, starts=True):
        self.cards, self.root, self.starts, self.open = cards, root, starts, 0

    def _known(self, value, scale=1):
        assert self.open
        if value is None:
            raise self.NVMLError(NOT_SUPPORTED)
        return round(value * scale)

    def _as_root(self):
        assert self.open
        if not self.root:
            raise self.NVMLError(NO_PERMISSION)

    def nvmlInit(self):
        if not self.starts:
            raise self.NVMLError(DRIVER_NOT_LOADED)
        self.open += 1

    def nvmlShutdown(self):
        self.open -= 1

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self.cards[index]

    def nvmlDeviceGetUUID(self, card):
        return card.uuid

    def nvmlDeviceGetTotalEnergyConsumption(self, card):
        return self._known(card.energy(), 1000)

    def nvmlDeviceGetPowerUsage(self, card):
        return self._known(card.watts, 1000)

    def nvmlDeviceGetComputeRunningProcesses(self, card):
        return [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in card.processes.items()
        ]

    def nvmlDeviceGetGraphicsRunningProcesses(self, card):
        return self.nvmlDeviceGetComputeRunningProcesses(card)

    def nvmlDeviceGetPersistenceMode(self, card):
        return self._known(card.persistence)

    def nvmlDeviceSetPersistenceMode(self, card, mode):
        self._as_root()
        card.persistence = mode

    def nvmlDeviceGetDefaultApplicationsClock(self, card, kind):
        return self._known(card.default_mhz)

    def nvmlDeviceGetMaxClockInfo(self, card, kind):
        return {0: 1410, 2: 1215}[kind]

    def nvmlDeviceSetGpuLockedClocks(self, card, low, high):
        self._as_root()
        card.locks["gpu"] = (low, high)

    def nvmlDeviceResetGpuLockedClocks(self, card):
        self._as_root()
        card.locks.pop("gpu", None)

    def nvmlDeviceSetMemoryLockedClocks(self, card, low, high):
        self._as_root()
        card.locks["memory"] = (low, high)

    def nvmlDeviceResetMemoryLockedClocks(self, card):
        self._as_root()
        card.locks.pop("memory", None)


class AmdSmi:
    """With `old`, as before ROCm 6.1."""

    class AmdSmiException(Exception):
        pass

    def __init__(self, *cards, old=False):
        self.cards, self.old, self.open = cards, old, 0

    def amdsmi_init(self):
        self.open += 1

    def amdsmi_shut_down(self):
        self.open -= 1

    def amdsmi_get_processor_handles(self):
        return list(self.cards)

    def amdsmi_get_energy_count(self, card):
        if card.energy() is None:
            raise self.AmdSmiException("Error code:\n\t2 | not supported")
        key = "power" if self.old else "energy_accumulator"
        return {key: round(card.energy() * 1e6 / 15.3), "counter_resolution": 15.3}

    def amdsmi_get_power_info(self, card):
        watts = "N/A" if card.watts is None else card.watts
        return {
            "current_socket_power": 0xFFFF if self.old else "N/A",
            "average_socket_power": watts,
        }

    def amdsmi_get_gpu_process_list(self, card):
        pids = list(card.processes)
        return pids if self.old else [self.amdsmi_get_gpu_process_info(card, pid) for pid in pids]

    def amdsmi_get_gpu_process_info(self, card, pid):
        return {"pid": pid, "memory_usage": {"vram_mem": card.processes[pid]}}


def apple(**joules):
    """`zeus_apple_silicon`, given a function for each block: `cpu_total`, `dram`, `gpu`, `ane`."""

    def cumulative():
        blocks = ("cpu_total", "dram", "gpu", "ane")
        counts = {f"{b}_mj": round(joules[b]() * 1000) if b in joules else None for b in blocks}
        return SimpleNamespace(**counts)

    monitor = SimpleNamespace(get_cumulative_energy=cumulative)
    return SimpleNamespace(AppleEnergyMonitor=lambda: monitor)
