"""Core ML has no profiler. Its compute plan estimates each operation's share of a call."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from inferdyno.engines.profiling import Recording, shapes_text
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

# Codes of MILSpec.DataType.
_DTYPES = {
    1: "bool", 10: "float16", 11: "float32", 13: "bfloat16", 21: "int8", 22: "int16", 23: "int32",
    31: "uint8",
}  # fmt: skip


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
    function = spec.mlProgram.functions["main"]
    operations = function.block_specializations[function.opset].operations
    makers = {step.outputs[0].name: step for step in operations if step.outputs}
    types = {
        value.name: value.type.tensorType
        for value in (*function.inputs, *(value for step in operations for value in step.outputs))
    }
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
