"""ONNX Runtime, through an I/O binding whose outputs are allocated once."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.onnxruntime import libraries
from inferdyno.engines.onnxruntime import session as sessions
from inferdyno.engines.tensors import from_bfloat16_bits, match_ports, to_bfloat16_bits
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import EngineInfo, Kernel, Target
from inferdyno.spec.workload import Artifact

_BFLOAT16 = "tensor(bfloat16)"
_BFLOAT16_CODE = 16


class OnnxRuntime:
    traits = settings.built_in(
        "onnxruntime",
        formats=("onnx", "ort"),
        reference_for=("onnx", "ort"),
        tunable=(
            ("cpu", "optimization=extended"),
            ("cpu", "memory_arena=false"),
            ("cuda", "provider.prefer_nhwc=1"),
        ),
    )
    shares_pool = True

    def prepare(self) -> None:
        """Import the engine without opening every device, as `describe` must."""
        import onnxruntime

        if sessions.CUDA in onnxruntime.get_available_providers():
            libraries.load_cuda()

    def describe(self) -> EngineInfo:
        import onnxruntime

        return EngineInfo(onnxruntime.__version__, sessions.devices())

    def load(self, artifact: Artifact, target: Target) -> _Plain:
        graphed = sessions.replays_graph(target)
        if graphed and (target.concurrency > 1 or target.any_shape):
            raise UnsupportedError(
                "A CUDA graph serves one request at a time, of one shape. Leave out that option."
            )
        session = sessions.open_session(artifact, target)
        types = [tensor.type for tensor in (*session.get_inputs(), *session.get_outputs())]
        bound = all(kind.startswith("tensor(") and kind != "tensor(string)" for kind in types)
        if graphed and (not bound or _BFLOAT16 in types):
            raise UnsupportedError(
                "A CUDA graph needs every input and output on the GPU, and strings, sequences "
                "and bfloat16 tensors stay on the host. Leave out that option."
            )
        return (_Replayed if graphed else _Bound if bound else _Plain)(session, artifact, target)


class _Plain:
    """Runs on a dict of arrays: the only way for strings, sequences and maps."""

    takes_any_shape = True

    def __init__(self, session: Any, artifact: Artifact, target: Target) -> None:
        import onnxruntime

        self.actual = sessions.placement(session, target)
        self._session, self._artifact, self._target = session, artifact, target
        self._inputs = _in_port_order(artifact.inputs, session.get_inputs())
        self._outputs = _in_port_order(artifact.outputs, session.get_outputs())
        self._names = [name for name, _ in self._outputs]
        self._arrays: Arrays = {}
        # Passing None would make the engine build these on every call, which costs a microsecond.
        self._options = onnxruntime.RunOptions()
        # The Python wrapper validates every call, and retries a failed one on the CPU.
        self._native = session._sess

    def put(self, arrays: Arrays) -> Any:
        self._arrays = arrays
        return {
            name: array.astype(object) if array.dtype.kind == "U" else array
            for (name, _), array in zip(self._inputs, arrays.values())
        }

    def run(self, inputs: Any) -> Any:
        return self._native.run(self._names, inputs, self._options)

    def get(self, outputs: Any) -> list[Any]:
        return [
            item.astype(str) if isinstance(item, np.ndarray) and item.dtype == object else item
            for item in outputs
        ]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        import tempfile

        from inferdyno.engines.onnxruntime.layers import read_kernels

        arrays = self._arrays
        self.close()
        with tempfile.TemporaryDirectory(prefix="inferdyno-") as folder:

            def configure(options: Any) -> None:
                options.enable_profiling = True
                options.profile_file_prefix = os.path.join(folder, "profile")
                # A packed weight is freed, and its shape is then missing from the profile.
                options.add_session_config_entry("session.disable_prepacking", "1")

            session = sessions.open_session(self._artifact, self._target, configure)
            try:
                profiled = type(self)(session, self._artifact, self._target)
                profiled.run(profiled.put(arrays))
            finally:
                path = session.end_profiling()
            return read_kernels(path, self._target)

    def sibling(self) -> _Plain:
        if self._target.device.startswith("dml"):
            raise UnsupportedError("DirectML runs one request at a time in a session.")
        return type(self)(self._session, self._artifact, self._target)

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        from inferdyno.engines.onnxruntime.layers import SessionProfiler

        self.close()
        artifact, target = self._artifact, self._target
        return SessionProfiler(
            artifact, target, arrays, scratch, lambda session: type(self)(session, artifact, target)
        )

    def tapper(self, scratch: str, every: int) -> Any:
        from inferdyno.engines.onnx_taps import file_tapper
        from inferdyno.engines.onnxruntime.taps import tapper

        self._close_for_onnx()
        if self._target.device.partition(":")[0] in ("cpu", "cuda"):
            return tapper(self._artifact, self._target, scratch, every)
        # A graph in which a provider has compiled nodes cannot be saved.
        return file_tapper(OnnxRuntime(), self._artifact, self._target, scratch, every)

    def operations(self) -> Any:
        from inferdyno.engines.onnxruntime.operations import operations

        self._close_for_onnx()
        return operations(self._artifact.path, [name for name, _ in self._inputs], self._names)

    def _close_for_onnx(self) -> None:
        if self._artifact.format != "onnx":
            raise UnsupportedError("An .ort file cannot be taken apart. Give its ONNX file.")
        self.close()

    def close(self) -> None:
        self._session = self._native = None
        self._arrays = {}


class _Bound(_Plain):
    """Runs on tensors that stay bound, on the device, from one call to the next."""

    def __init__(self, session: Any, artifact: Artifact, target: Target) -> None:
        super().__init__(session, artifact, target)
        self._memory = sessions.memory_of(target)
        self._binding = session.io_binding()
        self._handle = self._binding._iobinding
        self._values: list[Any] = []

    def put(self, arrays: Arrays) -> Any:
        self._arrays = arrays
        self._values = [
            self._value(array, kind) for (_, kind), array in zip(self._inputs, arrays.values())
        ]
        for (name, _), value in zip(self._inputs, self._values):
            self._binding.bind_ortvalue_input(name, value)
        self._binding.synchronize_inputs()
        self._release_outputs()
        return None

    def run(self, inputs: Any) -> Any:
        try:
            self._native.run_with_iobinding(self._handle, self._options)
        except RuntimeError:
            # The last call's outputs are reused, and refused if a data-dependent shape has changed.
            # Any other error comes again.
            self._release_outputs()
            self._native.run_with_iobinding(self._handle, self._options)

    def get(self, outputs: Any) -> list[Any]:
        if any(kind == _BFLOAT16 for _, kind in self._outputs):
            return [_host_copy(value) for value in self._binding.get_outputs()]
        return [np.array(array) for array in self._binding.copy_outputs_to_cpu()]

    def close(self) -> None:
        self._binding = self._handle = None
        self._values = []
        super().close()

    def _release_outputs(self) -> None:
        for name, kind in self._outputs:
            # NumPy cannot take bfloat16 from the engine, so `get` reads it from host memory.
            self._binding.bind_output(name, *(("cpu", 0) if kind == _BFLOAT16 else self._memory))

    def _value(self, array: np.ndarray[Any, Any], kind: str) -> Any:
        from onnxruntime import OrtValue

        if kind != _BFLOAT16:
            return OrtValue.ortvalue_from_numpy(array, *self._memory)
        if not hasattr(OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise UnsupportedError("This ONNX Runtime is too old to take a bfloat16 input.")
        return OrtValue.ortvalue_from_numpy_with_onnx_type(to_bfloat16_bits(array), _BFLOAT16_CODE)


class _Replayed(_Bound):
    """Under a CUDA graph, new inputs go into the memory that the first ones were given."""

    takes_any_shape = False

    def put(self, arrays: Arrays) -> Any:
        if not self._values:
            return super().put(arrays)
        self._arrays = arrays
        for value, array in zip(self._values, arrays.values()):
            value.update_inplace(array)
        self._binding.synchronize_inputs()
        return None


def _in_port_order(ports: Any, tensors: list[Any]) -> list[tuple[str, str]]:
    """Names and types, copied: the engine's own descriptions keep their session alive."""
    order = match_ports(ports, [(tensor.name,) for tensor in tensors])
    return [(tensors[index].name, tensors[index].type) for index in order]


def _host_copy(value: Any) -> Any:
    if value.data_type() != _BFLOAT16:
        return np.array(value.numpy())
    bits = np.empty(value.shape(), np.uint16)
    ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return from_bfloat16_bits(bits)
