"""Loads the vendors' libraries that a provider links to, and that its wheel does not hold."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys


@functools.lru_cache(maxsize=None)
def load_cuda() -> None:
    """CUDA and cuDNN, from NVIDIA's wheels if they are installed."""
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


def load_tensorrt() -> None:
    """`preload_dlls` leaves these out. Without their wheel, the system's own may be found."""
    with contextlib.suppress(ImportError):
        importlib.import_module("tensorrt_libs")


@functools.lru_cache(maxsize=None)
def load_openvino() -> None:
    """Only the Linux wheel includes OpenVINO."""
    if sys.platform == "win32":
        # It exits without the openvino package, though the libraries may be on PATH.
        with contextlib.suppress(SystemExit):
            tools = importlib.import_module("onnxruntime.tools.add_openvino_win_libs")
            tools.add_openvino_libs_to_path()
