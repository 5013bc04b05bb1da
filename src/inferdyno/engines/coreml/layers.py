"""Core ML has no profiler. Its compute plan gives each operation's device and share of a call."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

DEVICE_NAMES = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "ane",
}
_NO_ARITHMETIC = ("cast", "dequantize", "expand_dims", "identity", "quantize", "reshape", "squeeze")
# Codes of MILSpec.DataType.
_PRECISIONS = {10: "fp16", 11: "fp32", 13: "bf16", 21: "int8", 31: "int8"}
_DTYPES = {
    1: "bool", 10: "float16", 11: "float32", 13: "bfloat16", 21: "int8", 22: "int16", 23: "int32",
    31: "uint8",
}  # fmt: skip


def planned_kernels(plan: Any, spec: Any) -> list[Kernel] | None:
    """The operations that the plan gives a device; None unless the model is an ML program."""
    program = plan.model_structure.program
    if program is None or "main" not in program.functions:
        return None
    work = program_work(spec)
    kernels = []
    for operation in program.functions["main"].block.operations:
        usage = plan.get_compute_device_usage_for_mlprogram_operation(operation)
        op = operation.operator_name.rpartition(".")[2]  # Such as "ios16.conv".
        if usage is None or op.startswith("const") or not operation.outputs:
            continue
        name = operation.outputs[0].name
        device = DEVICE_NAMES[type(usage.preferred_compute_device).__name__]
        kernels.append(Kernel(name, op, device, *work.get(name, (None, 0))))
    return kernels


def _program(spec: Any) -> tuple[Any, dict[str, Any]]:
    """The main function's operations, and the tensor type of each of its values."""
    function = spec.mlProgram.functions["main"]
    operations = function.block_specializations[function.opset].operations
    values = [*function.inputs, *(value for step in operations for value in step.outputs)]
    return operations, {value.name: value.type.tensorType for value in values}


def program_work(spec: Any) -> dict[str, tuple[str | None, int]]:
    """Each operation's precision and multiply-accumulates, by the name of its first output."""
    operations, types = _program(spec)
    # A free dimension reads as 0, which leaves the work unknown.
    shapes = {name: [d.constant.size for d in kind.dimensions] for name, kind in types.items()}
    work = {}
    for step in operations:
        if step.outputs:
            output = step.outputs[0]
            operands = {
                role: shapes.get(step.inputs[role].arguments[0].name, [])
                for role in step.inputs
                if step.inputs[role].arguments
            }
            precision = _PRECISIONS.get(output.type.tensorType.dataType)
            work[output.name] = (
                None if step.type in _NO_ARITHMETIC else precision,
                _macs(step.type, operands, shapes[output.name]),
            )
    return work


def _macs(op: str, operands: dict[str, list[int]], output: list[int]) -> int:
    weights = operands.get("weight")
    if op in ("conv", "linear") and weights:
        return filter_macs(output, weights, weights[0])
    if op == "conv_transpose" and weights:
        return filter_macs(operands["x"], weights, weights[0])
    if op == "matmul" and operands["x"]:
        return matrix_macs(operands["x"], output)
    if op == "scaled_dot_product_attention":
        return attention_macs(operands["query"], operands["key"], operands["value"])
    return 0


class PlanProfiler:
    """The calls only give the time that the shares are of."""

    def __init__(
        self, call: Callable[[], object], plan: Any, kernels: Sequence[Kernel], spec: Any
    ) -> None:
        self._call, self._calls = call, 0
        self._steps = _steps(kernels, spec)
        costs = {
            operation.outputs[0].name: plan.get_estimated_cost_for_mlprogram_operation(operation)
            for operation in plan.model_structure.program.functions["main"].block.operations
            if operation.outputs
        }
        self._shares = [getattr(costs[kernel.name], "weight", 0.0) for kernel in kernels]
        if not any(self._shares):
            raise UnsupportedError("Core ML's compute plan gives no costs for this model.")

    def run(self, _: None) -> object:
        return self._call()

    def read(self) -> None:
        self._calls += 1

    def finish(self) -> Recording:
        return Recording(self._steps, [self._shares] * self._calls, estimated=True)


def _steps(kernels: Sequence[Kernel], spec: Any) -> list[Step]:
    operations, types = _program(spec)
    makers = {step.outputs[0].name: step for step in operations if step.outputs}
    steps = []
    for kernel in kernels:
        operation = makers[kernel.name]
        roles = sorted(operation.inputs, key=lambda role: (role != "x", role))
        reads = tuple(
            argument.name
            for role in roles
            for argument in operation.inputs[role].arguments
            if argument.name in types
        )
        writes = tuple(value.name for value in operation.outputs)
        shapes = shapes_text(
            (_DTYPES.get(kind.dataType, "?"), [size.constant.size for size in kind.dimensions])
            for kind in map(types.__getitem__, (*reads, *writes))
            if kind.dimensions
        )
        steps.append(Step(kernel, shapes, tensors=writes, reads=reads, writes=writes))
    return steps
