"""An engine that claims a GPU and computes on the CPU, and stand-ins for NVIDIA's profilers."""

import ctypes
import json
import sys
from dataclasses import replace

from inferdyno.engines.onnxruntime.adapter import OnnxRuntime
from inferdyno.spec.target import Device, EngineInfo, Placement, Traits
from inferdyno.worker import gpu_state

_STAND_IN = """#!{python}
import json, subprocess, sys
words = sys.argv[1:]
command = words[words.index("--metrics") + 2 :]
status = subprocess.call(command) if {runs} else None
with open({calls!r}, "a") as calls:
    print(json.dumps({{"tool": {tool!r}, "words": words, "status": status}}), file=calls)
with open(words[words.index("--log-file") + 1].replace("%%", "%"), "w") as log:
    log.write({text!r})
sys.exit({status})
"""


class FakeGpu:
    traits = Traits("fakegpu", "onnxruntime", ("onnx",), "", only_when_named=True)

    def describe(self):
        return EngineInfo("1.0", (Device("cuda"),))

    def load(self, artifact, target):
        loaded = OnnxRuntime().load(artifact, replace(target, device="cpu", options={}))
        loaded.actual = Placement("cuda", "fp32", None)
        loaded.kernels = lambda _: None
        if "mhz" in target.options:  # Capped by its own power draw, so that no slice is repeated.
            from fake_nvml import USUAL_MHZ, Nvml

            card = gpu_state.Card(nvml := Nvml(), ctypes.c_void_p(77), USUAL_MHZ)
            nvml.mhz, nvml.reasons = int(target.options["mhz"]), 0x4
            gpu_state.cards_in_use = lambda: [card]
        return loaded


def add_plugin(environment):
    """To one that `make_mock_environment` made."""
    (points,) = environment.rglob("entry_points.txt")
    points.write_text("[inferdyno.engines]\nfakegpu = fake_gpu:FakeGpu\n")


def stand_in(folder, tool, text, *, status=0, runs=False):
    """A program that replays `text` as its log. With `runs` it also starts the command."""
    calls = str(folder / "calls.jsonl")
    program = folder / tool
    fields = {"calls": calls, "tool": tool, "text": text, "status": status, "runs": runs}
    program.write_text(_STAND_IN.format(python=sys.executable, **fields))
    program.chmod(0o755)


def calls_of(folder):
    return list(map(json.loads, (folder / "calls.jsonl").read_text().splitlines()))
