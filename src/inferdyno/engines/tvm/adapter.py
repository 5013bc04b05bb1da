"""Apache TVM: ONNX through Relax to code for this CPU, with the default schedules."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.engines.profiling import shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, match_ports, product_macs
from inferdyno.engines.tvm.layers import HookProfiler, fused_operators
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

_PRECISIONS = {
    "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8", "uint8": "int8",
}  # fmt: skip
_NO_ARITHMETIC = (
    "astype", "dequantize", "expand_dims", "flatten", "quantize", "reshape", "squeeze",
)  # fmt: skip
_UNTUNED = Notice(
    Code.UNTUNED,
    "TVM compiled this without tuning, into loops that are mostly serial. A tuned build can be "
    "many times faster.",
)


class Tvm:
    traits = settings.built_in("tvm", formats=("onnx",), only_when_named=True)

    def describe(self) -> EngineInfo:
        tvm = _import()
        cpu = Device("cpu", tvm.target.codegen.llvm_get_system_cpu())
        return EngineInfo(tvm.__version__, (cpu,))

    def load(self, artifact: Artifact, target: Target) -> _Machine:
        settings.split_device(target, ("cpu",))
        settings.check_options(target, ())
        settings.check_precision(artifact, target)
        for port in artifact.inputs:
            if port.dtype in ("string", "bfloat16"):
                raise UnsupportedError(f"TVM cannot take the {port.dtype} input '{port.name}'.")
        os.environ["TVM_NUM_THREADS"] = str(target.threads)
        _import()
        try:
            return _Machine(artifact, target)
        except (MemoryError, UnsupportedError):
            raise
        except Exception as error:  # The importer reports what it lacks by any kind of error.
            cause = settings.one_line(f"{type(error).__name__}: {error}")
            raise UnsupportedError(f"TVM refused the model: {cause}") from error


class _Machine:
    def __init__(self, artifact: Artifact, target: Target) -> None:
        import tvm
        from tvm import relax

        module, self._inputs, self._outputs = _read(artifact)
        self._kernels = _kernels(module["main"])
        self._artifact = artifact
        module, host = _fuse(module)
        parallel = any(
            "T.parallel(" in function.script() for _, function in module.functions_items()
        )
        self._machine = relax.VirtualMachine(tvm.compile(module, target=host), tvm.cpu())
        self._main = self._machine["main"]
        threads = int(tvm.runtime.num_threads()) if parallel else 1
        self.actual = Placement("cpu", target.precision, threads, (_UNTUNED,))

    def put(self, arrays: Arrays) -> Any:
        import tvm

        placed = dict(zip(self._inputs, arrays.values()))
        return [tvm.runtime.tensor(placed[index]) for index in sorted(placed)]

    def run(self, inputs: Any) -> Any:
        return self._main(*inputs)

    def get(self, outputs: Any) -> list[Any]:
        values = [outputs] if self._outputs is None else [outputs[i] for i in self._outputs]
        return [_host_copy(value) for value in values]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        return self._kernels

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        # Keeping the module from loading would add its weights to the memory that is measured.
        main = _fuse(_read(self._artifact)[0])[0]["main"]
        inputs, steps = self.put(arrays), _fused_steps(main)
        return HookProfiler(self._machine, lambda: self.run(inputs), steps, main.script())

    def close(self) -> None:
        self._main = self._machine = None


def _import() -> Any:
    import tvm

    if not hasattr(tvm.runtime, "tensor"):
        raise UnavailableError(f"TVM {tvm.__version__} is too old. Run `inferdyno env add tvm`.")
    if not tvm.runtime.enabled("llvm"):
        raise UnavailableError("This TVM was built without LLVM, so it cannot compile for the CPU.")
    return tvm


def port_places(
    graph: Any, artifact: Artifact
) -> tuple[dict[str, list[int]], list[int], list[int] | None]:
    """The shapes of an ONNX graph's inputs, and the places of the artifact's inputs and outputs.

    A lone output is not in a tuple, and has no place.
    """
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    inputs = match_ports(artifact.inputs, [(name,) for name in names])
    outputs = match_ports(artifact.outputs, [(value.name,) for value in graph.output])
    shapes = {names[index]: list(port.shape or ()) for index, port in zip(inputs, artifact.inputs)}
    return shapes, inputs, outputs if len(graph.output) > 1 else None


def _read(artifact: Artifact) -> tuple[Any, list[int], list[int] | None]:
    """The Relax module, and the ports' places."""
    import onnx
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load(artifact.path)
    shapes, inputs, outputs = port_places(model.graph, artifact)
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model, shapes))
    module = relax.transform.FoldConstant()(module)
    return module, inputs, outputs


def _fuse(module: Any) -> tuple[Any, Any]:
    """The module with its operators fused, and the target that they were fused for."""
    import tvm
    from tvm import relax

    host = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    with host:
        return relax.get_pipeline("zero")(module), host


def _fused_steps(function: Any) -> list[Step]:
    """The calls of fused functions, and as steps of count 0 whatever else passes tensors on."""
    from tvm.relax.analysis import free_vars

    names: dict[Any, str] = {}
    steps = []
    for binding in (each for block in function.body.blocks for each in block.bindings):
        call, name = binding.value, names.setdefault(binding.var, f"%{len(names)}")
        reads = tuple(names[each] for each in free_vars(call) if each in names)
        if getattr(getattr(call, "op", None), "name", "") != "relax.call_tir":
            steps.append(Step(Kernel(name, "copy", "cpu"), count=0, reads=reads, writes=(name,)))
            continue
        callee = str(call.args[0].name_hint)
        op, *then = fused_operators(callee)
        kinds = [*map(_type_of, call.args[1].fields), _type_of(binding.var)]
        dtypes, shapes = [str(getattr(k, "dtype", "")) for k in kinds], list(map(_shape, kinds))
        precision = None if op in _NO_ARITHMETIC else _PRECISIONS.get(dtypes[0])
        transposed = "_transpose" if op.startswith("conv") and then[:1] == ["transpose"] else ""
        macs = _macs(op + transposed, shapes[-1], *shapes[:-1])
        kernel, text = Kernel(callee, op, "cpu", precision, macs), shapes_text(zip(dtypes, shapes))
        steps.append(Step(kernel, text, then=tuple(then), reads=reads, writes=(name,)))
    return steps


def _kernels(function: Any) -> list[Kernel]:
    """The operators before fusion, which changes neither their precision nor their work."""
    kernels: list[Kernel] = []
    for block in function.body.blocks:
        for binding in block.bindings:
            call = binding.value
            op = getattr(getattr(call, "op", None), "name", "").rpartition(".")[2]
            if not op:
                continue
            operands = [_type_of(argument) for argument in call.args]
            dtypes = [_PRECISIONS.get(str(getattr(operand, "dtype", ""))) for operand in operands]
            precision = None if op in _NO_ARITHMETIC else next(filter(None, dtypes), None)
            macs = _macs(op, *(_shape(kind) for kind in (_type_of(binding.var), *operands)))
            kernels.append(Kernel(f"{op}_{len(kernels)}", op, "cpu", precision, macs))
    return kernels


def _type_of(value: Any) -> Any:
    return value.ty if hasattr(value, "ty") else value.struct_info  # Its older name.


def _shape(kind: Any) -> list[int]:
    """Empty unless `kind` is a tensor of known shape."""
    sizes = [
        getattr(size, "value", None) for size in getattr(getattr(kind, "shape", None), "values", ())
    ]
    return [] if None in sizes else [int(size or 0) for size in sizes]


def _macs(op: str, output: list[int], *inputs: list[int]) -> int:
    if len(inputs) < 2 or not all((output, *inputs[:2])):
        return 0
    if op.startswith("conv"):
        return filter_macs(inputs[0] if "transpose" in op else output, inputs[1], inputs[1][0])
    if op == "attention":  # Its operands are (batch, sequence, head, features).
        return attention_macs(*([b, h, s, f] for b, s, h, f in inputs[:3]))
    return product_macs(output, inputs[0][-1]) if op == "matmul" else 0


def _host_copy(value: Any) -> Any:
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, (int, float)) or all(isinstance(item, int) for item in value):
        return np.array(value)  # A shape, or one of its sizes.
    return [_host_copy(item) for item in value]
