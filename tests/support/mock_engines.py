"""Engines for faults and for known timings, installed as plugins by `support.mocks`.

Each computes the doubling model. Unless `real` is set, it replaces the worker's clock with one
that only its own calls advance, so that its timings are exact however busy the machine is.
"""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from inferdyno.engines.profiling import Recording
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Device, EngineInfo, Kernel, Placement, Traits


class Clock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(round(seconds * 1e9), 10_000)


def is_held():
    """Whether `support.mocks.holding` names a run that has timed its first processes."""
    try:
        runs = Path(Path(os.environ["INFERDYNO_CACHE"], "hold").read_text())
        return any('"timed"' in path.read_text() for path in runs.rglob("events.jsonl"))
    except OSError:
        return False


_HOLDER = """
import os, signal, sys, time
signal.signal(signal.SIGHUP, signal.SIG_IGN)
kind, mib = sys.argv[1], int(sys.argv[2])
if kind == "daemon" and os.fork():
    os._exit(0)
held = b"x" * (mib << 20)
if kind in ("spike", "brief"):
    del held
print(os.getpid(), flush=True)
time.sleep(0 if kind == "brief" else 120)
"""


def start_child(kind, mib):
    """Gives the id of a process that has taken `mib`, and which only SIGKILL ends early.

    A `fork` shares the worker's pages and pipes. A `daemon` has no parent, group, session or
    variable in common with it. A `spike` has freed its memory, and a `brief` one has ended.
    """
    if kind == "fork":
        ready, tell = os.pipe()
        if pid := os.fork():
            os.read(ready, 1)
            return pid
        _held = b"x" * (mib << 20)
        os.write(tell, b".")
        time.sleep(120)
        os._exit(0)
    apart = {"start_new_session": True, "env": {}} if kind == "daemon" else {}
    command = [sys.executable, "-S", "-c", _HOLDER, kind, str(mib)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, **apart)
    pid = int(child.stdout.readline())
    if kind in ("daemon", "brief"):
        child.wait()
    return pid


def main(arguments):
    """Stands in for a converter that starts a child, and exits when its input closes."""
    print(start_child(arguments[0], 0), flush=True)
    sys.stdin.read()
    sys.exit(7)


class Loaded:
    takes_any_shape = property(lambda self: "fixed_shapes" not in self.options)

    def __init__(self, target):
        self.options = options = target.options
        self.actual = Placement(
            options.get("device", target.device),
            options.get("precision", target.precision),
            int(options.get("threads", target.threads)),
        )
        self.fault = options.get("fault")
        self.calls = self.ended = self.size = 0
        self.sizes = set()
        self.leaked = []
        self.luck = random.lognormvariate(0, float(options.get("luck", 0)))
        self.luck *= 2 if random.random() < float(options.get("slow_chance", 0)) else 1
        if {"slow_every", "crash_in"} & set(options):
            self.count_loads()
        self.held = np.ones(int(options.get("hold_mib", 0)) << 20, np.uint8)
        if "child" in options:
            pid = start_child(options["child"], int(options.get("child_mib", 0)))
            with open("children", "a") as record:
                record.write(f"{pid}\n")
        self.clock = None if options.get("real") else self.take_the_clock()
        if "profiler" in options:
            self.profiler = lambda arrays, _: Profiler(self, self.put(arrays))
        if self.fault == "crash-on-load":
            os.abort()
        if self.fault == "one-at-a-time":
            self.take_the_device()

    def count_loads(self):
        """Of this mock, in any process that runs from this working folder."""
        with open("loads", "ab") as record:
            record.write(b".")
            number = record.tell()
        self.luck *= 1 if number % int(self.options.get("slow_every", 1 << 60)) else 2
        self.fault = "abort" if number == int(self.options.get("crash_in", 0)) else self.fault

    def take_the_clock(self):
        from inferdyno.worker import disturbance, session, timing

        clock = timing.perf_counter_ns = session.perf_counter_ns = Clock(time.perf_counter_ns())
        if self.options.get("paced"):  # Waiting for a request then takes no real time either.
            timing.keep_pace.__defaults__ = (clock, clock.sleep)
        lost = {"none": None, "always": 0.5}.get(self.options.get("evidence"), 0.0)
        disturbance.NoiseMonitor.lost_share = lambda *_: lost
        return clock

    def take_the_device(self):
        import fcntl

        self.device = open(self.options["lock"], "w")  # noqa: SIM115
        try:
            fcntl.flock(self.device, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise RuntimeError(self.options.get("refusal", "device out of memory")) from None

    def duration_ms(self):
        get = self.options.get
        ms = float(get("ms", 1)) * self.luck * (1 + float(get("creep", 0)) * self.calls)
        ms *= random.expovariate(1) if get("exponential") else 1
        ms += float(get("value_ms", 0)) * self.size
        ms += 0 if self.size in self.sizes else float(get("new_shape_ms", 0))
        if "cold_ms" in self.options and self.clock.now > self.ended + 1_000_000:
            return float(get("cold_ms"))
        if self.calls == 1:
            return float(get("first_ms", ms))
        if self.calls <= 1 + int(get("slow_calls", 0)):
            return 3 * ms
        in_turn = self.calls % int(get("tail_every", 1 << 60)) == 0
        by_chance = random.random() < float(get("tail_chance", 0))
        return float(get("tail", 10)) * ms if in_turn or by_chance else ms

    def misbehave(self):
        if self.fault == "abort":
            os.write(2, b"fatal: the mock gave up\n")
            os.abort()
        if self.fault == "killed":
            os.write(2, b"allocated an arena\n")
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(3600)
        while self.fault == "held" and is_held():
            time.sleep(0.02)
        if self.fault == "raise":
            raise ValueError("no such kernel")
        if self.fault == "junk":
            os.write(1, b'{"value": 0}\n\xff\xfe junk with no newline')
            print("[red]more junk")
        if self.fault == "spike":
            np.ones(200 << 20, np.uint8)

    def put(self, arrays):
        return next(iter(arrays.values()))

    def run(self, inputs):
        self.calls += 1
        self.sizes.add(self.size)
        self.size = inputs.size
        if self.calls == int(self.options.get("at_call", 3)):
            self.misbehave()
        if "leak_kib" in self.options and self.calls <= int(self.options.get("leak_calls", 5000)):
            self.leaked.append(b"x" * (int(self.options["leak_kib"]) << 10))
        if self.options.get("real") == "spin":  # A sleep would overshoot.
            end = time.perf_counter() + self.duration_ms() / 1000
            while time.perf_counter() < end:
                pass
        elif self.clock is None:
            time.sleep(self.duration_ms() / 1000)
        else:
            self.ended = self.clock.now = self.clock.now + round(self.duration_ms() * 1e6)
        return inputs

    def get(self, outputs):
        right = outputs * (3 if outputs.size == int(self.options.get("wrong_size", -1)) else 2)
        wrong = {
            "zeros": np.zeros_like(right),
            "nan": right * np.nan,
            "shuffle": right[..., ::-1],
            "stale": right if self.calls == 1 else right + 1,
        }
        if self.calls <= int(self.options.get("right_calls", 0)):
            return [right]
        return [wrong.get(self.fault, right)]

    def kernels(self, inputs):
        if self.fault == "folded":
            return []
        if self.fault == "split":
            steps = (("Conv", "npu"), ("Pad", "cpu"), ("Conv", "npu"), ("Conv", "npu"))
            return [Kernel(f"n{i}", op, at, "fp32", 1, 10**6) for i, (op, at) in enumerate(steps)]
        return None

    def close(self):
        self.held = None


class Profiler:
    """A copy takes 0.25 ms of a call, and the model's one node the rest. It adds 0.5 ms itself."""

    def __init__(self, loaded, inputs):
        self.loaded, self.inputs, self.rows = loaded, inputs, []
        self.kind = loaded.options["profiler"]

    def run(self, _):
        self.loaded.run(self.inputs)
        self.loaded.clock.now += 500_000

    def read(self):
        if self.kind == "abort" and len(self.rows) == 5:
            os.abort()
        self.rows.append([250_000, self.loaded.duration_ms() * 1e6 - 250_000])

    def finish(self):
        steps = [
            Step(Kernel("copy", "Reorder", "cpu"), added=True),
            Step(Kernel("fused", "Mul", "cpu", "fp32"), tensors=("y",)),
        ]
        return Recording(steps, self.rows, estimated=self.kind == "estimates")


class Mock:
    def __init__(self):
        name = type(self).__name__.lower()
        self.traits = Traits(name, "numpy", ("onnx",), "pip install mock", only_when_named=True)

    def describe(self):
        version = os.environ.get("MOCK_VERSION", "1.0")
        return EngineInfo(version, (Device("cpu"), Device("npu", only_when_named=True)))

    def load(self, artifact, target):
        return Loaded(target)


class A(Mock): ...


class B(Mock): ...


class C(Mock): ...


class D(Mock): ...


class Broken(Mock):
    def describe(self):
        os.abort()
