"""LiteRT's compiled model through its C interface, the only one that reaches its profiler."""

from __future__ import annotations

import ctypes
import os
import re
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from inferdyno.spec.errors import UnsupportedError

_OLDEST = (2, 3)
"""Earlier libraries take other arguments under the same names."""
_CPU, _WRITE = 1, 1
_BUILTIN_OPERATOR, _DELEGATE_KERNEL = 2, 8
_SIGNATURE = c_size_t(0)
_KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)


class Event(NamedTuple):
    """One kernel of one call."""

    tag: str
    ns: int
    operator: int | None
    """Its index in the file; None for a kernel inside XNNPACK."""


class _EventData(ctypes.Structure):
    """ProfiledEventData in litert/c/litert_profiler_event.h."""

    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("index", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class _TensorType(ctypes.Structure):
    """LiteRtRankedTensorType: an element type, and a layout that only the library reads."""

    _fields_ = (("element", c_int), ("layout", c_uint32 * 64))


def _library() -> Any:
    import ai_edge_litert

    version = ai_edge_litert.__version__
    folder = Path(ai_edge_litert.__file__).parent
    files = [file for file in folder.glob("*LiteRt.*") if file.suffix in (".so", ".dylib", ".dll")]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST or not files:
        raise UnsupportedError(
            f"LiteRT {version} has no profiler that Python can reach. It takes 2.3 or newer: run "
            "`inferdyno env add litert`."
        )
    return ctypes.CDLL(str(files[0]))


class ProfiledModel:
    """A model's first signature on the CPU. It lives as long as its process."""

    def __init__(self, path: str, inputs: Mapping[str, Any], threads: int, xnnpack: bool) -> None:
        """`inputs` holds an array for each input tensor's name."""
        self._library = _library()
        self._environment = self._new("CreateEnvironment", 0, None)
        model = self._new("CreateModelFromFile", self._environment, os.fsencode(path))
        options = self._new("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        cpu = f"num_threads = {threads}\n" + ("" if xnnpack else 'kernel_mode = "builtin"\n')
        self._payloads = {
            b"runtime_options_string": ctypes.create_string_buffer(b"enable_profiling = true\n"),
            b"cpu_options": ctypes.create_string_buffer(cpu.encode()),
        }
        for key, payload in self._payloads.items():
            opaque = self._new("CreateOpaqueOptions", key, payload, _KEEP_PAYLOAD)
            self._call("AddOpaqueOptions", options, opaque)
        self._compiled = self._new("CreateCompiledModel", self._environment, model, options)
        self._signature = self._new("GetModelSignature", model, _SIGNATURE)
        self._inputs = self._input_buffers(inputs)
        self._outputs = self._output_buffers()
        self._profiler = self._new("CompiledModelGetProfiler", self._compiled)
        self._call("StartProfiler", self._profiler)

    def run(self) -> None:
        sizes = c_size_t(len(self._inputs)), c_size_t(len(self._outputs))
        buffers = (sizes[0], self._inputs, sizes[1], self._outputs)
        self._call("RunCompiledModel", self._compiled, _SIGNATURE, *buffers)

    def take_events(self) -> list[Event]:
        """Those since the last time, of the main graph alone: a loop's time covers its body's."""
        count = c_int()
        self._call("GetNumProfilerEvents", self._profiler, byref(count))
        data = (_EventData * count.value)()
        self._call("GetProfilerEvents", self._profiler, count, data)
        events = [
            Event(
                each.tag.decode(errors="replace"),
                1000 * each.elapsed_us,
                each.index if each.kind == _BUILTIN_OPERATOR else None,
            )
            for each in data
            if each.kind in (_BUILTIN_OPERATOR, _DELEGATE_KERNEL) and not each.subgraph
        ]
        self._call("ResetProfiler", self._profiler)
        self._call("StartProfiler", self._profiler)
        return events

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._library, f"LiteRt{function}")(*arguments)
        if status:
            raise UnsupportedError(
                f"LiteRT's profiler cannot take this model: LiteRt{function} gave status {status}."
            )

    def _new(self, function: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        self._call(function, *arguments, byref(made))
        return made

    def _tensors(self, side: str) -> list[c_void_p]:
        count = self._new(f"GetNumSignature{side}s", self._signature).value or 0
        getter = f"GetSignature{side}TensorByIndex"
        return [self._new(getter, self._signature, c_size_t(index)) for index in range(count)]

    def _type(self, tensor: c_void_p) -> _TensorType:
        kind = _TensorType()
        self._call("GetRankedTensorType", tensor, byref(kind))
        return kind

    def _buffer(self, side: str, index: int, kind: _TensorType) -> c_void_p:
        getter = f"GetCompiledModel{side}BufferRequirements"
        needs = self._new(getter, self._compiled, _SIGNATURE, c_size_t(index))
        maker = "CreateManagedTensorBufferFromRequirements"
        return self._new(maker, self._environment, byref(kind), needs)

    def _input_buffers(self, arrays: Mapping[str, Any]) -> Any:
        buffers = []
        for index, tensor in enumerate(self._tensors("Input")):
            name = ctypes.string_at(self._new("GetTensorName", tensor)).decode(errors="replace")
            array, kind = arrays[name], self._type(tensor)
            place = (self._compiled, _SIGNATURE, c_size_t(index))
            dims = (c_int * array.ndim)(*array.shape)
            self._call("CompiledModelResizeInputTensorNonStrict", *place, dims, c_size_t(len(dims)))
            self._call("GetCompiledModelInputTensorLayout", *place, kind.layout)
            buffers.append(self._buffer("Input", index, kind))
            memory = c_void_p()
            self._call("LockTensorBuffer", buffers[-1], byref(memory), _WRITE)
            ctypes.memmove(memory, array.ctypes.data, array.nbytes)
            self._call("UnlockTensorBuffer", buffers[-1])
        return (c_void_p * len(buffers))(*buffers)

    def _output_buffers(self) -> Any:
        kinds = [self._type(tensor) for tensor in self._tensors("Output")]
        # A layout is a word of rank and flags, eight dimensions and eight strides.
        layouts = ((c_uint32 * 17) * (len(kinds) + 1))()
        getter = "GetCompiledModelOutputTensorLayouts"
        self._call(getter, self._compiled, _SIGNATURE, c_size_t(len(kinds)), layouts, True)
        for kind, layout in zip(kinds, layouts):
            kind.layout[: len(layout)] = layout
        buffers = [self._buffer("Output", index, kind) for index, kind in enumerate(kinds)]
        return (c_void_p * len(buffers))(*buffers)
