"""The operators that PyTorch dispatches, and their times. Import it only once torch is wanted."""

from __future__ import annotations

import difflib
import re
from dataclasses import replace
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from inferdyno.engines.profiling import HOST_TIMES, Recording, by_occurrence, shapes_text
from inferdyno.engines.tensors import attention_macs, filter_macs, product_macs
from inferdyno.engines.torch.program import PRECISIONS, Program
from inferdyno.spec.layers import Step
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
_END_OF_CALL = "inferdyno: end of call"
_KERNEL = re.compile(r"^\w+::\w+$|^(graph_\d+_)?(cpp|triton)_\w*fused")
"""Other events, such as TorchScript's `forward`, only hold kernels."""


def trace_kernels(
    forward: Callable[..., Any], arguments: Sequence[Any], device: str
) -> list[Kernel]:
    """Runs `forward` once. `device` names the accelerator, if any tensor is on one."""
    tracer = _Tracer(device)
    # TorchScript's optimiser would fuse operators into kernels that bypass the dispatcher.
    with torch.jit.optimized_execution(False), tracer:
        forward(*arguments)
    return tracer.kernels


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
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
        operands, results = _tensors(args), _tensors(result)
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
    return [leaf for leaf in tree_flatten(values)[0] if isinstance(leaf, torch.Tensor)]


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


class OperatorProfiler:
    """`call` is the adapter's own, on the unchanged program: labels would add their own cost."""

    def __init__(
        self,
        call: Callable[[Any], Any],
        program: Program,
        arguments: Sequence[Any],
        device: str,
        compiled: bool,
    ) -> None:
        self._call, self._program, self._arguments = call, program, arguments
        self._device, self._compiled = device, compiled
        self._on_cuda = device.startswith("cuda")
        if compiled:
            from torch._inductor import config

            config.cpp.enable_kernel_profile = True
            call(arguments)  # Compiling under the profiler would fill it with events.
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if self._on_cuda else [kinds.CPU]
        self._profiler = torch.profiler.profile(activities=activities)
        self._profiler.start()

    def run(self, _: None) -> object:
        return self._call(self._arguments)

    def read(self) -> None:
        with torch.profiler.record_function(_END_OF_CALL):
            pass

    def finish(self) -> Recording:
        self._profiler.stop()
        calls = self._calls()
        names = [name for name, _ in calls[-1]]
        steps = [Step(Kernel(name, name.rpartition("::")[2], self._device)) for name in names]
        module = getattr(self._program.forward, "__self__", None)
        exported = isinstance(module, torch.fx.GraphModule)
        if not self._compiled:
            traced = self._trace(module if exported else None)
            matcher = difflib.SequenceMatcher(
                None, names, [step.kernel.name for step in traced], autojunk=False
            )
            for place, other, size in matcher.get_matching_blocks():
                steps[place : place + size] = traced[other : other + size]
        return Recording(
            steps,
            [by_occurrence(names, call) for call in calls],
            (".py", module.code.encode()) if exported and not self._compiled else None,  # type: ignore[union-attr, unused-ignore]
            notices=(HOST_TIMES,) if self._device.startswith(("mps", "xpu")) else (),
        )

    def _calls(self) -> list[list[tuple[str, float]]]:
        """The outermost operators of each call, with their nanoseconds."""
        events = [e for e in self._profiler.events() if e.device_type.name == "CPU"]
        thread = next(event.thread for event in events if event.name == _END_OF_CALL)
        roots = [event for event in events if event.cpu_parent is None and event.thread == thread]
        calls: list[list[tuple[str, float]]] = [[]]
        for event in _outermost(sorted(roots, key=lambda event: event.time_range.start)):
            if event.name == _END_OF_CALL:
                calls.append([])
            else:
                calls[-1].append((event.name, 1000 * self._microseconds(event)))
        return calls[:-1]

    def _microseconds(self, event: Any) -> float:
        if not self._on_cuda:
            return float(event.cpu_time_total)
        newer = hasattr(event, "device_time_total")
        return float(event.device_time_total if newer else event.cuda_time_total)

    def _trace(self, module: Any) -> list[Step]:
        """One more call, which gives each operator's shapes, precision, work and graph node."""
        tracer = _Tracer(self._device)
        makers: list[Any] = []

        class Walker(torch.fx.Interpreter):  # type: ignore[misc, unused-ignore]
            def run_node(self, node: Any) -> Any:
                result = super().run_node(node)
                makers.extend([node] * (len(tracer.kernels) - len(makers)))
                return result

        forward = self._program.forward if module is None else Walker(module).run
        with torch.jit.optimized_execution(False), tracer:
            forward(*self._arguments)
        steps = [Step(kernel, shapes) for kernel, shapes in zip(tracer.kernels, tracer.shapes)]
        return list(map(_tied, steps, makers)) if makers else steps


def _outermost(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.name == _END_OF_CALL or _KERNEL.search(event.name):
            yield event
        else:
            yield from _outermost(event.cpu_children)


def _tied(step: Step, node: Any) -> Step:
    """A program that was converted from ONNX names that file's nodes; any other is the source."""
    converted = tuple(node.meta.get("custom", {}).get("onnx_nodes", ()))
    # The file names each of several results after the node that picks it out.
    picks = [user.name for user in node.users if getattr(user.target, "__name__", "") == "getitem"]
    return replace(
        step,
        nodes=converted,
        tensors=() if converted else (node.name, *picks),
        reads=tuple(each.name for each in node.all_input_nodes),
        writes=(node.name, *picks),
    )
