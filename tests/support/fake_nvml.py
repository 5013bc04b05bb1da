"""Stand-ins for the CUDA driver and NVML as ctypes sees them. They write through C's layouts."""

import ctypes
import os
import struct
import time
import uuid

from inferdyno.worker import cuda, gpu_state

NOT_SUPPORTED, NOT_FOUND = 3, 6
USUAL_MHZ = 1600
_PROCESS, _SAMPLE = struct.Struct("IQII"), struct.Struct("IQIIII")


class Driver:
    """Two cards, with a context on the second."""

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, count):
        count[0] = 2

    def cuDevicePrimaryCtxGetState(self, device, flags, active):
        active[0] = device == 1
        return 0

    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return 0

    def cuDeviceGetUuid(self, raw, device):
        raw.raw = uuid.UUID(int=device.value).bytes
        return 0

    def cuDeviceGetAttribute(self, value, attribute, device):
        assert (attribute, device) == (13, 1)
        value[0] = USUAL_MHZ * 1000


class Nvml:
    """`use` has each listed process's percent of the card, or None for one that is idle."""

    def __init__(self):
        self.mhz, self.reasons, self.use = USUAL_MHZ, 0, {os.getpid(): 90}
        self.started, self.samples_use = False, True

    def nvmlInit_v2(self):
        self.started = True
        return 0

    def nvmlDeviceGetHandleByUUID(self, name, handle):
        assert self.started
        assert name == f"GPU-{uuid.UUID(int=1)}".encode()
        handle[0] = 77
        return 0

    def nvmlDeviceGetClockInfo(self, handle, kind, mhz):
        assert (handle.value, kind) == (77, 1)
        mhz[0] = self.mhz
        return 0

    def nvmlDeviceGetCurrentClocksThrottleReasons(self, handle, reasons):
        assert ctypes.sizeof(reasons.contents) == 8
        reasons[0] = self.reasons
        return 0

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, processes):
        return _fill(processes, count, [_PROCESS.pack(pid, 1 << 20, 0, 0) for pid in self.use])

    def nvmlDeviceGetProcessUtilization(self, handle, samples, count, since):
        assert 0 < time.time() - since.value / 1e6 < 60
        if not self.samples_use:
            return NOT_SUPPORTED
        records = [_SAMPLE.pack(pid, 1, used, 0, 0, 0) for pid, used in self.use.items() if used]
        return _fill(samples, count, records) if records else NOT_FOUND


def _fill(array, count, records):
    assert count[0] >= len(records)
    ctypes.memmove(array, b"".join(records), sum(map(len, records)))
    count[0] = len(records)
    return 0


def install(monkeypatch):
    """As if this process had loaded CUDA. Returns its NVML."""
    nvml, real = Nvml(), ctypes.CDLL
    libraries = {"libcuda.so.1": Driver(), "libnvidia-ml.so.1": nvml}
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *a: libraries.get(name) or real(name, *a))
    assert cuda.cards_in_use() == [1]
    assert len(gpu_state.cards_in_use()) == 1
    return nvml
