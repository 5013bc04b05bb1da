"""TensorRT 8.5 to 11, on a stream of its own, with tensors that stay on the GPU."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.tensorrt import build, cuda
from inferdyno.engines.tensorrt.layers import LayerProfiler, listener, read_kernels
from inferdyno.engines.tensors import from_bfloat16_bits, match_ports, to_bfloat16_bits
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Placement, Target
from inferdyno.spec.workload import Artifact, Port

_OPTIONS = ("tf32", "workspace_mib", "optimization_level", "cuda_graph", "cache")
DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "uint16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
_CACHED = Notice(
    Code.ENGINE_CACHED,
    "The load time is for an engine built earlier. Option tensorrt:cache=false times the build.",
)
_THREAD = threading.local()


class TensorRt:
    traits = settings.built_in(
        "tensorrt", formats=("onnx",), tunable=(("cuda", "cuda_graph=true"),)
    )

    def describe(self) -> EngineInfo:
        version = _import().__version__
        devices = [
            Device(settings.device_name("cuda", index), name, _casts(major))
            for index, (name, major, _) in enumerate(cuda.gpus())
        ]
        return EngineInfo(version, tuple(devices))

    def load(self, artifact: Artifact, target: Target) -> _Context:
        _, index = settings.split_device(target, ("cuda",))
        settings.check_options(target, _OPTIONS)
        graphed = settings.flag(target, "cuda_graph")
        trt, gpus = _import(), cuda.gpus()
        if index >= len(gpus):
            raise UnavailableError(f"CUDA finds {len(gpus)} GPUs here, so no '{target.device}'.")
        settings.check_precision(artifact, target, _casts(gpus[index][1]))
        cuda.call("cudaSetDevice", index)
        _THREAD.gpu = index
        runtime = trt.Runtime(build.logger())
        engine, cached = build.obtain(runtime, artifact, target, gpus[index])
        actual = Placement(target.device, target.precision, None, (_CACHED,) if cached else ())
        return _Context(runtime, engine, artifact, actual, graphed, index)


class _Context:
    def __init__(
        self,
        runtime: Any,
        engine: Any,
        artifact: Artifact,
        actual: Placement,
        graphed: bool,
        gpu: int,
    ) -> None:
        self.actual, self._gpu = actual, gpu
        self._runtime, self._engine, self._graphed = runtime, engine, graphed
        self._inputs = _tensors(engine, "INPUT", artifact.inputs)
        self._outputs = _tensors(engine, "OUTPUT", artifact.outputs)
        self._context = engine.create_execution_context()
        if self._context is None:
            raise RuntimeError(f"TensorRT made no context: {build.logged_cause()}")
        for name, port in zip(self._inputs, artifact.inputs):
            if not self._context.set_input_shape(name, port.shape):
                raise UnsupportedError(f"TensorRT refused the shape of input '{port.name}'.")
        # On the default stream, TensorRT would synchronise the whole device.
        self._stream = cuda.call("cudaStreamCreate")
        self._events = [cuda.call("cudaEventCreate") for _ in range(2)]
        self._graph: Any = None
        # Every output needs memory, including any that the artifact does not list.
        everything = {**self._inputs, **_tensors(engine, "OUTPUT", ())}
        self._buffers = {name: cuda.Buffer(self._stream) for name in everything}
        self._shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in everything}
        self._allocator = _allocator(self._buffers, self._shapes)
        for name, dtype in everything.items():
            if -1 in self._shapes[name]:
                self._context.set_output_allocator(name, self._allocator)
            else:
                size = math.prod(self._shapes[name]) * dtype.itemsize
                self._context.set_tensor_address(name, self._buffers[name].reserve(size))

    def put(self, arrays: Arrays) -> Any:
        self._select()
        for (name, dtype), array in zip(self._inputs.items(), arrays.values()):
            # Before version 10, an int64 input becomes int32.
            stored = to_bfloat16_bits(array) if dtype == np.uint16 else np.asarray(array, dtype)
            self._buffers[name].write(stored)
        if self._graphed and self._graph is None:
            self._graph = self._capture()

    def run(self, inputs: Any) -> Any:
        self._select()
        self._enqueue()
        cuda.call("cudaStreamSynchronize", self._stream)

    def device_ns(self, inputs: Any) -> int:
        start, end = self._events
        cuda.call("cudaEventRecord", start, self._stream)
        self._enqueue()
        cuda.call("cudaEventRecord", end, self._stream)
        cuda.call("cudaEventSynchronize", end)
        return round(float(cuda.call("cudaEventElapsedTime", start, end)) * 1e6)

    def get(self, outputs: Any) -> list[Any]:
        arrays = []
        for name, dtype in self._outputs.items():
            array = np.empty(self._shapes[name], dtype)
            self._buffers[name].read(array)
            arrays.append(from_bfloat16_bits(array) if dtype == np.uint16 else array)
        return arrays

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        layer_ms: dict[str, float] = {}
        self._drop_graph()  # A graph's launch bypasses the profiler.
        self._context.profiler = self._profiler = listener(layer_ms.__setitem__)
        self.run(inputs)
        return read_kernels(self._inspect(), layer_ms, self.actual.device)

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        inputs = self.put(arrays)
        self._drop_graph()
        return LayerProfiler(
            self._context, lambda: self.run(inputs), self._inspect, self.actual.device
        )

    def close(self) -> None:
        self._drop_graph()
        # Each must be destroyed before the one that made it.
        self._context = None
        self._engine = None
        self._runtime = None
        for buffer in self._buffers.values():
            buffer.free()
        for event in self._events:
            cuda.call("cudaEventDestroy", event)
        cuda.call("cudaStreamDestroy", self._stream)

    def _select(self) -> None:
        """The current GPU is each thread's own, and a new thread starts on the first."""
        if getattr(_THREAD, "gpu", None) != self._gpu:
            cuda.call("cudaSetDevice", self._gpu)
            _THREAD.gpu = self._gpu

    def _inspect(self) -> str:
        import tensorrt as trt

        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context  # For the dimensions that were free.
        return str(inspector.get_engine_information(trt.LayerInformationFormat.JSON))

    def _enqueue(self) -> None:
        if self._graph is not None:
            cuda.call("cudaGraphLaunch", self._graph, self._stream)
        elif not self._context.execute_async_v3(int(self._stream)):
            raise RuntimeError(f"TensorRT did not run: {build.logged_cause()}")

    def _capture(self) -> Any:
        self.run(None)  # The first call sets things up in ways that cannot be captured.
        mode = cuda.runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cuda.call("cudaStreamBeginCapture", self._stream, mode)
        enqueued = self._context.execute_async_v3(int(self._stream))
        status, graph = cuda.runtime().cudaStreamEndCapture(self._stream)
        try:
            if status != 0 or not enqueued:
                raise UnsupportedError(
                    "Option 'cuda_graph' does not suit this model: CUDA cannot capture loops, "
                    "branches or shapes that depend on data."
                )
            return cuda.call("cudaGraphInstantiateWithFlags", graph, 0)
        finally:
            if status == 0:
                cuda.call("cudaGraphDestroy", graph)

    def _drop_graph(self) -> None:
        if self._graph is not None:
            cuda.call("cudaGraphExecDestroy", self._graph)
        self._graph = None


def _import() -> Any:
    try:
        import tensorrt as trt
    except ImportError as error:
        raise UnavailableError(f"TensorRT cannot be imported: {error}") from error
    if not hasattr(trt.IExecutionContext, "execute_async_v3"):
        raise UnavailableError(f"TensorRT {trt.__version__} is too old; 8.5 or newer is needed.")
    return trt


def _casts(capability: int) -> tuple[str, ...]:
    import tensorrt as trt

    offered = ("bf16", "fp16") if capability >= 8 else ("fp16",)
    return tuple(precision for precision in offered if hasattr(trt.BuilderFlag, precision.upper()))


def _tensors(engine: Any, mode: str, ports: tuple[Port, ...]) -> dict[str, np.dtype[Any]]:
    """The engine's inputs or outputs, in the ports' order, with their types on the host."""
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    names = [name for name in names if engine.get_tensor_mode(name).name == mode]
    tensors = {}
    for index in match_ports(ports, [(name,) for name in names]):
        name = names[index]
        kind = engine.get_tensor_dtype(name).name
        if kind not in DTYPES:
            raise UnsupportedError(f"Tensor '{name}' is {kind}, which NumPy cannot hold.")
        if engine.get_tensor_location(name).name != "DEVICE":
            raise UnsupportedError(f"TensorRT keeps tensor '{name}' on the host, as a shape.")
        tensors[name] = np.dtype(DTYPES[kind])
    return tensors


def _allocator(buffers: dict[str, cuda.Buffer], shapes: dict[str, tuple[int, ...]]) -> Any:
    """Provides memory for outputs whose shapes depend on data, and learns those shapes."""
    import tensorrt as trt

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def reallocate_output(self, name: str, memory: Any, size: int, *_: Any) -> int:
            return buffers[name].reserve(size)

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    return Allocator()
