"""PyTorch under its profiler, with the source nodes of each operator. Import it with torch."""

from __future__ import annotations

import difflib
import re
from dataclasses import replace
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch

from inferdyno.engines.profiling import HOST_TIMES, Recording, by_occurrence
from inferdyno.engines.torch.program import Program
from inferdyno.engines.torch.trace import Tracer
from inferdyno.spec.layers import Step
from inferdyno.spec.target import Kernel

_END_OF_CALL = "inferdyno: end of call"
_KERNEL = re.compile(r"^\w+::\w+$|^(graph_\d+_)?(cpp|triton)_\w*fused")
"""Other events, such as TorchScript's `forward`, only hold kernels."""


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
            notices=(HOST_TIMES,) if self._device == "mps" else (),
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
        tracer = Tracer(self._device)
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
