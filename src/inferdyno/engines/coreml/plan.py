"""Reads kernels from Core ML's compute plan, with types and shapes from the model's program."""

from __future__ import annotations

from typing import Any, Tuple

from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs
from inferdyno.spec.target import Kernel

DEVICE_NAMES = {
    "MLCPUComputeDevice": "cpu",
    "MLGPUComputeDevice": "gpu",
    "MLNeuralEngineComputeDevice": "ane",
}
# Codes of MILSpec.DataType.
_PRECISIONS = {10: "fp16", 11: "fp32", 13: "bf16", 21: "int8", 31: "int8"}
_NO_ARITHMETIC = ("cast", "dequantize", "expand_dims", "identity", "quantize", "reshape", "squeeze")

_Work = Tuple["str | None", int]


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


def program_work(spec: Any) -> dict[str, _Work]:
    """Each operation's precision and multiply-accumulates, by the name of its first output."""
    function = spec.mlProgram.functions["main"]
    operations = function.block_specializations[function.opset].operations
    values = [*function.inputs, *(value for step in operations for value in step.outputs)]
    # A free dimension reads as 0, which leaves the work unknown.
    shapes = {v.name: [d.constant.size for d in v.type.tensorType.dimensions] for v in values}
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
