"""An engine with a sound accelerator, and one with each fault that `selftest --hardware` seeks.

It replaces the worker's clock, so that its timings are exact.
"""

import os

import numpy as np
import onnxruntime

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Placement, Traits

DEVICES = ("sound", "half", "wrong", "drifts", "falls-back", "returns-early", "slow-clock", "dies")
WORK_NS = 5_000_000


class Devices:
    traits = Traits("devices", "onnxruntime", ("onnx",), "")

    def describe(self):
        return EngineInfo("1.0", tuple(Device(name, casts=("fp16",)) for name in DEVICES))

    def load(self, artifact, target):
        if (target.device, target.precision) == ("half", "fp32"):
            raise UnsupportedError("It has no fp32.")
        return Loaded(onnxruntime.InferenceSession(artifact.path), target)


class Loaded:
    def __init__(self, model, target):
        from inferdyno.worker import session, timing

        self.model, self.kind = model, target.device
        self.actual = Placement(target.device, target.precision, None)
        self.now = self.finished = self.calls = 0
        timing.perf_counter_ns = session.perf_counter_ns = lambda: self.now

    def put(self, arrays):
        return self.model.run(None, arrays)[0]

    def run(self, answer):
        if self.kind == "dies":
            os._exit(3)
        self.calls += 1
        self.finished = self.now + WORK_NS
        self.now = self.now + 50_000 if self.kind == "returns-early" else self.finished
        return answer

    def get(self, answer):
        self.now = max(self.now, self.finished) + 20_000
        if self.kind == "drifts" and self.calls > 2:
            return [answer * np.nan]
        return [answer[::-1] if self.kind == "wrong" else answer]

    def device_ns(self, _):
        return WORK_NS // (2 if self.kind == "slow-clock" else 1)

    def kernels(self, _):
        device = "cpu" if self.kind == "falls-back" else self.kind
        return [Kernel("all", "Conv", device, self.actual.precision, 1)]
