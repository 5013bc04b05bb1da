"""Lists the operators that PyTorch dispatches in one call. Import it only once torch is wanted."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from inferdyno.engines.profiling import shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, product_macs
from inferdyno.engines.torch.program import PRECISIONS
from inferdyno.spec.target import Kernel

_NO_ARITHMETIC = frozenset((
    "_to_copy", "_unsafe_view", "clone", "contiguous", "copy_", "dequantize",
    "dequantize_per_channel", "dequantize_per_tensor", "dropout", "flatten", "quantize_per_channel",
    "quantize_per_tensor", "reshape", "to", "to_dense", "to_mkldnn",
))  # fmt: skip
# The place of the left operand.
_PRODUCTS = {
    "matmul": 0, "mm": 0, "bmm": 0, "mv": 0, "_int_mm": 0, "addmm": 1, "baddbmm": 1, "addmv": 1,
}  # fmt: skip


def trace_kernels(
    forward: Callable[..., Any], arguments: Sequence[Any], device: str
) -> list[Kernel]:
    """Runs `forward` once. `device` names the accelerator, if any tensor is on one."""
    tracer = Tracer(device)
    # TorchScript's optimiser would fuse operators into kernels that bypass the dispatcher.
    with torch.jit.optimized_execution(False), tracer:
        forward(*arguments)
    return tracer.kernels


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Lists the operators dispatched while it is entered, and their tensors' shapes."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.shapes: list[str | None] = []
        self._device = device

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The base class would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operands, results = _tensors(args), _tensors([result])
        if results:
            op = func.overloadpacket.__name__
            on_host = all(tensor.device.type == "cpu" for tensor in results)
            self.kernels.append(
                Kernel(
                    name=f"{func.namespace}::{op}",
                    op=op,
                    device="cpu" if on_host else self._device,
                    precision=_precision(func, op, operands),
                    macs=_macs(op, args, results[0].shape),
                )
            )
            self.shapes.append(
                shapes_text((str(t.dtype).partition(".")[2], t.shape) for t in operands + results)
            )
        return result


def _tensors(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found.extend(_tensors(value))
    return found


def _precision(func: Any, op: str, operands: list[Any]) -> str | None:
    if op in _NO_ARITHMETIC or func.is_view:
        return None
    if func.namespace == "quantized" and op.endswith("_dynamic"):
        return "int8"
    return next((PRECISIONS[str(t.dtype)] for t in operands if str(t.dtype) in PRECISIONS), None)


def _macs(op: str, args: Any, output: Sequence[int]) -> int:
    if op in _PRODUCTS:
        return product_macs(output, args[_PRODUCTS[op]].shape[-1])
    if "linear" in op.replace("qlinear", "linear").split("_") and "upsample" not in op:
        return product_macs(output, args[0].shape[-1])
    if "scaled_dot_product" in op:
        return attention_macs(*(operand.shape for operand in args[:3]))
    if "conv" not in op or "convert" in op:
        return 0
    weights = _weight_shape(args)
    if weights is None:
        return 0
    if "transpose" in op or (op in ("convolution", "_convolution") and args[6]):
        return filter_macs(args[0].shape, weights, weights[0])
    return filter_macs(output, weights, weights[0])


def _weight_shape(args: Any) -> Sequence[int] | None:
    for operand in args[1:]:
        if isinstance(operand, torch.ScriptObject):  # A quantized layer's packed weights.
            operand = operand.unpack()[0]
        if isinstance(operand, torch.Tensor) and operand.dim() >= args[0].dim() > 1:
            return tuple(operand.shape)
    return None
