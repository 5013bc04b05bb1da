"""A strict stand-in for `cuda.bindings.runtime`. Work on a stream happens only when waited for."""

import ctypes
import enum
import threading
from types import SimpleNamespace

import numpy as np

Status = enum.IntEnum(
    "cudaError_t",
    {"cudaSuccess": 0, "cudaErrorNoDevice": 100, "cudaErrorStreamCaptureInvalidated": 901},
)
OK = Status.cudaSuccess
KERNEL_MS = 0.25


class Stream:
    def __init__(self, handle, gpu):
        self.gpu = gpu
        self.handle, self.queue, self.captured, self.spoiled = handle, [], None, False

    def __int__(self):
        return self.handle

    def submit(self, work):
        (self.queue if self.captured is None else self.captured).append(work)


class Runtime:
    cudaMemcpyKind = enum.Enum("cudaMemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
    cudaStreamCaptureMode = enum.Enum("cudaStreamCaptureMode", "cudaStreamCaptureModeThreadLocal")

    def __init__(self):
        self.gpus = [SimpleNamespace(name=b"Fake GPU\0\0", major=8, minor=6)]
        self._thread, self.clock_ms = threading.local(), 0.0
        self.memory, self.streams, self.alive = {}, {}, []

    @property
    def current(self):
        """Each thread has its own, and None until it selects one."""
        return getattr(self._thread, "gpu", None)

    def launch_on(self, stream):
        assert stream.gpu is (self.current or self.gpus[0]), "the stream is another GPU's"

    def leaks(self):
        return [*self.memory, *self.streams, *self.alive]

    def view(self, address, size):
        assert size <= self.memory[address].size, "access beyond an allocation"
        return self.memory[address][:size]

    def cudaGetDeviceCount(self):
        return (OK, len(self.gpus)) if self.gpus else (Status.cudaErrorNoDevice, None)

    def cudaGetDeviceProperties(self, index):
        return OK, self.gpus[index]

    def cudaSetDevice(self, index):
        self._thread.gpu = self.gpus[index]
        return (OK,)

    def cudaMalloc(self, size):
        assert type(size) is int
        if not size:
            return OK, 0
        block = np.full(size, 0xFF, np.uint8)
        self.memory[block.ctypes.data] = block
        return OK, block.ctypes.data

    def cudaFree(self, address):
        del self.memory[address]
        return (OK,)

    def cudaMemcpyAsync(self, to, source, size, kind, stream):
        self.view(to if kind is self.cudaMemcpyKind.cudaMemcpyHostToDevice else source, size)
        stream.submit(lambda: ctypes.memmove(to, source, size))
        return (OK,)

    def cudaMemsetAsync(self, address, value, size, stream):
        block = self.view(address, size)
        stream.submit(lambda: block.fill(value))
        return (OK,)

    def cudaStreamCreate(self):
        stream = Stream(max(self.streams, default=0) + 1, self.current or self.gpus[0])
        self.streams[stream.handle] = stream
        return OK, stream

    def cudaStreamDestroy(self, stream):
        assert not self.streams.pop(stream.handle).queue
        return (OK,)

    def cudaStreamSynchronize(self, stream):
        assert stream.captured is None, "waiting during a capture"
        while stream.queue:
            stream.queue.pop(0)()
        return (OK,)

    def cudaEventCreate(self):
        return self._make(at=None)

    def cudaEventRecord(self, event, stream):
        event.at, event.stream = None, stream
        stream.submit(lambda: setattr(event, "at", self.clock_ms))
        return (OK,)

    def cudaEventSynchronize(self, event):
        return self.cudaStreamSynchronize(event.stream)

    def cudaEventElapsedTime(self, start, end):
        return OK, end.at - start.at

    def cudaStreamBeginCapture(self, stream, mode):
        assert isinstance(mode, self.cudaStreamCaptureMode)
        stream.captured = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        steps, stream.captured = stream.captured, None
        if stream.spoiled:
            return Status.cudaErrorStreamCaptureInvalidated, None
        return self._make(steps=steps)

    def cudaGraphInstantiateWithFlags(self, graph, flags):
        return self._make(launch=graph.steps)

    def cudaGraphLaunch(self, executable, stream):
        self.launch_on(stream)
        stream.queue.extend(executable.launch)
        return (OK,)

    def _make(self, **fields):
        self.alive.append(SimpleNamespace(identity=object(), **fields))
        return OK, self.alive[-1]

    def _destroy(self, thing):
        self.alive.remove(thing)
        return (OK,)

    cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _destroy
