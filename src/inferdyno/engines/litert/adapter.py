"""LiteRT: the interpreter with XNNPACK on the CPU, and the compiled model on the GPU."""

from __future__ import annotations

import importlib
import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays, Loaded
from inferdyno.engines.litert import gpu
from inferdyno.engines.profiling import shapes_text
from inferdyno.engines.signatures import content_to_run, file_to_run
from inferdyno.engines.tensors import filter_macs, match_ports, matrix_macs
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Device, EngineInfo, Kernel, Placement, Target
from inferdyno.spec.workload import Artifact

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "int8": "int8", "uint8": "int8"}
_NO_ARITHMETIC = ("CAST", "DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SHAPE", "SQUEEZE")
_WITH_BODIES = ("IF", "WHILE")
_WEIGHTED = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")


class LiteRt:
    traits = settings.built_in(
        "litert",
        formats=("tflite",),
        reference_for=("tflite",),
        tunable=(("cpu", "xnnpack_latest=true"),),
    )

    def prepare(self) -> None:
        """Import the engine without starting its GPU library, as `describe` must."""
        importlib.import_module("ai_edge_litert.interpreter")

    def describe(self) -> EngineInfo:
        import ai_edge_litert.interpreter

        gpus = () if gpu.why_absent() else (Device("gpu", casts=("fp16",)),)
        return EngineInfo(ai_edge_litert.__version__, (Device("cpu", "XNNPACK"), *gpus))

    def load(self, artifact: Artifact, target: Target) -> Loaded:
        kind, index = settings.split_device(target, ("cpu", "gpu"))
        if index:
            raise UnavailableError("LiteRT cannot choose among GPUs. Its only one is 'gpu'.")
        if kind == "gpu":
            return gpu.load(artifact, target)
        settings.check_options(target, ("xnnpack", "xnnpack_latest"))
        # The CPU widens fp16 weights on loading, so such a file runs in true fp32.
        if (artifact.precision, target.precision) != ("fp16", "fp32"):
            settings.check_precision(artifact, target)
        try:
            return _Interpreter(artifact, target)
        except (RuntimeError, ValueError) as error:
            cause = settings.one_line(re.sub(r"See instructions: \S+", "", str(error)))
            raise UnsupportedError(f"LiteRT refused the model: {cause}") from error


class _Interpreter:
    takes_any_shape = True

    def __init__(self, artifact: Artifact, target: Target) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        delegated = settings.flag(target, "xnnpack", True)
        content = content_to_run(artifact.path)
        interpreter = Interpreter(
            model_path=None if content else artifact.path,
            model_content=content,
            num_threads=target.threads,
            experimental_op_resolver_type=(
                OpResolverType.AUTO
                if delegated
                else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            ),
            experimental_default_delegate_latest_features=settings.flag(target, "xnnpack_latest"),
        )
        self._inputs, self._outputs = port_tensors(interpreter, artifact)
        self._artifact, self._target = artifact, target
        self._arrays: Arrays = {}
        self._stale_shapes = False
        for port, tensor in zip(artifact.inputs, self._inputs):
            if tuple(tensor["shape"]) != port.shape:
                interpreter.resize_tensor_input(tensor["index"], port.shape)
                self._stale_shapes = delegated
        interpreter.allocate_tensors()
        self._interpreter = interpreter
        precision = "fp32" if target.precision == "fp16" else target.precision
        self.actual = Placement("cpu", precision, target.threads)

    def put(self, arrays: Arrays) -> Any:
        self._arrays = arrays
        if self._target.any_shape:
            for tensor, array in zip(self._inputs, arrays.values()):
                self._interpreter.resize_tensor_input(tensor["index"], array.shape)
            self._interpreter.allocate_tensors()
        for tensor, array in zip(self._inputs, arrays.values()):
            if array.dtype.kind == "U":
                self._interpreter.set_tensor(tensor["index"], np.char.encode(array, "utf-8"))
            elif array.size:
                self._interpreter.set_tensor(
                    tensor["index"], array.astype(tensor["dtype"], copy=False)
                )

    def run(self, inputs: Any) -> Any:
        # `invoke` first checks that no view of a tensor is held, and this class holds none.
        self._interpreter._interpreter.Invoke()

    def get(self, outputs: Any) -> list[Any]:
        return [self._copy(tensor["index"]) for tensor in self._outputs]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        return [step.kernel for step in self._operators().values()]

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        from inferdyno.engines.litert.layers import KernelProfiler
        from inferdyno.engines.litert.native import ProfiledModel

        if settings.flag(self._target, "xnnpack_latest"):
            raise UnsupportedError("LiteRT's profiler cannot be given option 'xnnpack_latest'.")
        if any(array.dtype.kind == "U" for array in arrays.values()):
            raise UnsupportedError("LiteRT's profiler cannot be given string inputs.")
        self.put(arrays)
        named = {
            tensor["name"]: array.astype(tensor["dtype"], copy=False)
            for tensor, array in zip(self._inputs, arrays.values())
        }
        operators = self._operators()
        self.close()
        delegated = settings.flag(self._target, "xnnpack", True)
        with file_to_run(self._artifact.path) as path:
            model = ProfiledModel(path, named, self._target.threads, delegated)
        return KernelProfiler(model, operators)

    def tapper(self, scratch: str, every: int) -> Any:
        from inferdyno.engines.litert.taps import real_values, write_exposed

        outputs = [tensor["index"] for tensor in self._outputs]
        written = (int(name[1:]) for step in self._operators().values() for name in step.writes)
        inner = [index for index in written if index not in outputs][::every]
        path = os.path.join(scratch, "tapped.tflite")
        self.close()
        write_exposed(self._artifact.path, inner, path)
        tapped = _Interpreter(replace(self._artifact, path=path), self._target)
        details = {each["index"]: each for each in tapped._interpreter.get_output_details()}

        def run(arrays: Arrays, keep: Any) -> list[Any]:
            tapped.run(tapped.put(arrays))
            for index in inner:
                if (values := real_values(tapped._copy(index), details[index])).dtype.kind == "f":
                    keep([details[index]["name"]], values)
            return list(map(tapped._copy, outputs))

        return run

    def operations(self) -> Any:
        from inferdyno.engines.litert.taps import operations

        self.close()
        ends = ([tensor["index"] for tensor in side] for side in (self._inputs, self._outputs))
        return operations(self._artifact.path, *ends)

    def _operators(self) -> dict[int, Step]:
        """Those that depend on an input, by their indices in the file."""
        if self._stale_shapes:
            # XNNPACK resizes the tensors inside its partitions without telling the interpreter.
            self.close()
            plain = _Interpreter(
                self._artifact, replace(self._target, options={"xnnpack": "false"})
            )
            plain.put(self._arrays)
            return plain._operators()
        self.run(None)  # Some shapes are settled only by a call.
        native = self._interpreter._interpreter
        varying = {tensor["index"] for tensor in self._inputs}
        steps = {}
        # The file's operators keep their places; XNNPACK's nodes, which run most, are appended.
        for node in range(native.NumNodes()):
            op = native.NodeName(node)
            reads = [int(index) for index in native.NodeInputs(node) if index >= 0]
            writes = [int(index) for index in native.NodeOutputs(node)]
            if op == "DELEGATE" or not writes or varying.isdisjoint(reads):
                continue
            varying.update(writes)
            dtypes = [np.dtype(native.TensorType(i, 0)).name for i in (*reads, *writes)]
            shapes = [native.TensorSize(i, 0).tolist() for i in (*reads, *writes)]
            names = tuple(native.TensorName(index, 0) for index in writes)
            macs = _macs(op, shapes[len(reads)], *shapes[: len(reads)])
            steps[node] = Step(
                Kernel(names[0], op, "cpu", _precision(op, dtypes[: len(reads)]), macs),
                shapes_text(zip(dtypes, shapes)),
                tensors=names,
                reads=tuple(f"%{index}" for index in reads),
                writes=tuple(f"%{index}" for index in writes),
                opaque=op in _WITH_BODIES,
            )
        return steps

    def close(self) -> None:
        self._interpreter = None

    def _copy(self, index: int) -> Any:
        native = self._interpreter._interpreter
        shape = native.TensorSize(index, 0)
        if not shape.all():  # An empty tensor has no buffer, which `get_tensor` takes for a fault.
            return np.empty(shape, native.TensorType(index, 0))
        array = np.asarray(self._interpreter.get_tensor(index))
        if array.dtype.kind in "OS":
            return np.char.decode(array.astype(bytes), "utf-8", "replace")
        return array


def port_tensors(interpreter: Any, artifact: Artifact) -> tuple[list[Any], list[Any]]:
    """The interpreter's details of the artifact's inputs and outputs, in the artifact's order."""
    return (
        _in_port_order(artifact.inputs, interpreter.get_input_details()),
        _in_port_order(artifact.outputs, interpreter.get_output_details()),
    )


def _in_port_order(ports: Any, tensors: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [tensors[index] for index in match_ports(ports, [(t["name"],) for t in tensors])]


def _precision(op: str, dtypes: list[str]) -> str | None:
    if op in (*_NO_ARITHMETIC, *_WITH_BODIES):
        return None
    # With int8 weights, a float input is quantized inside the operator.
    deciding = dtypes[1:2] if op in _WEIGHTED else dtypes
    return next((_PRECISIONS[dtype] for dtype in deciding if dtype in _PRECISIONS), None)


def _macs(op: str, output: list[int], *inputs: list[int]) -> int:
    if op == "BATCH_MATMUL":
        return matrix_macs(inputs[0], output)
    if op in _WEIGHTED:
        return filter_macs(output, inputs[1], output[-1])
    if op == "TRANSPOSE_CONV":
        return filter_macs(inputs[2], inputs[1], inputs[2][-1])
    return 0
