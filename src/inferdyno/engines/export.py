"""What a search may vary on each engine, and the lines that load a model with its choice."""

from __future__ import annotations

import importlib

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

TUNABLE = {
    ("onnxruntime", "cpu"): [{"optimization": "extended"}, {"memory_arena": "false"}],
    ("onnxruntime", "cuda"): [{"provider.prefer_nhwc": "1"}],
    ("openvino", "cpu"): [{"ENABLE_CPU_PINNING": "NO"}],
    ("litert", "cpu"): [{"xnnpack_latest": "true"}],
    ("torch", "cpu"): [{"channels_last": "true"}],
    ("torch", "cuda"): [{"channels_last": "true"}, {"cudnn_benchmark": "true"}],
    ("tensorrt", "cuda"): [{"cuda_graph": "true"}],
}
"""By engine and kind of device. Each is tried beside the defaults."""

_SCRIPTED = ("onnxruntime", "openvino", "litert", "torch", "coreml", "tensorrt", "tvm")


def loader_lines(artifact: Artifact, target: Target) -> list[str]:
    """From the engine's `script.loader`: the body of a function that loads the file `MODEL`.

    It returns `run(feeds)`, from arrays in the order of the artifact's inputs to a list in the
    order of its outputs. It may use `np` and `Path`. Names from a model go in only as literals.
    """
    if target.engine not in _SCRIPTED:
        raise UnsupportedError(f"There is no script for {target.engine}.")
    module = importlib.import_module(f"inferdyno.engines.{target.engine}.script")
    return str(module.loader(artifact, target)).split("\n")
