"""The CUDA runtime as TensorRT needs it: checked calls, and device memory."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from inferdyno.spec.errors import UnavailableError


@functools.lru_cache(maxsize=None)
def runtime() -> Any:
    """NVIDIA's bindings, which moved in cuda-python 12.6."""
    for name in ("cuda.bindings.runtime", "cuda.cudart"):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    raise UnavailableError("TensorRT needs the cuda-python package in its environment.")


def call(name: str, *arguments: Any) -> Any:
    """The result of the runtime's function `name`. Raises RuntimeError if it fails."""
    status, *results = getattr(runtime(), name)(*arguments)
    if status != 0:
        raise RuntimeError(f"{name} failed with {status.name}.")
    return results[0] if results else None


def gpus() -> list[tuple[str, int, int]]:
    """Each GPU's name and its major and minor compute capability. There is at least one."""
    try:
        found = [call("cudaGetDeviceProperties", i) for i in range(call("cudaGetDeviceCount"))]
    except RuntimeError as error:
        raise UnavailableError(f"TensorRT needs an NVIDIA GPU and its driver: {error}") from error
    if not found:
        raise UnavailableError("TensorRT needs an NVIDIA GPU, and CUDA finds none.")
    return [(gpu.name.split(b"\0")[0].decode(), gpu.major, gpu.minor) for gpu in found]


class Buffer:
    """Device memory that grows on demand. Copies return when they have finished."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._address = self._size = 0

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes. Growing discards the contents."""
        size = max(size, 1)  # TensorRT refuses a null address, even for an empty tensor.
        if size > self._size:
            self.free()
            self._address, self._size = int(call("cudaMalloc", size)), size
        return self._address

    def write(self, array: np.ndarray[Any, Any]) -> None:
        self._copy(self.reserve(array.nbytes), array.ctypes.data, array.nbytes, "HostToDevice")

    def read(self, array: np.ndarray[Any, Any]) -> None:
        self._copy(array.ctypes.data, self._address, array.nbytes, "DeviceToHost")

    def free(self) -> None:
        if self._address:
            call("cudaFree", self._address)
        self._address = self._size = 0

    def _copy(self, to: int, source: int, size: int, direction: str) -> None:
        if size:
            kind = getattr(runtime().cudaMemcpyKind, f"cudaMemcpy{direction}")
            call("cudaMemcpyAsync", to, source, size, kind, self._stream)
            call("cudaStreamSynchronize", self._stream)
