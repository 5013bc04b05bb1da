"""The tensors between PyTorch's operators, and a program node by node. It imports torch."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, Sequence

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from inferdyno.engines.taps import Keep, Operation, Operations
from inferdyno.engines.torch.program import Program
from inferdyno.spec.errors import UnsupportedError

_See = Callable[[Sequence[str], Any], None]
_COPIES = ("quantize_per_tensor", "dequantize", "_to_copy", "contiguous", "clone")


def run_tapped(program: Program, arguments: Sequence[Any], keep: Keep, every: int) -> Any:
    """What `forward` returns. Eager operators are not fused, so watching them changes nothing."""
    turns = itertools.cycle(range(every))

    def see(names: Sequence[str], result: Any) -> None:
        for leaf in tree_flatten(result)[0]:
            real = isinstance(leaf, torch.Tensor) and (
                leaf.is_quantized or leaf.is_floating_point()
            )
            if real and not next(turns):
                dense = leaf.to_dense() if leaf.is_mkldnn else leaf
                values = dense.dequantize() if dense.is_quantized else dense.float()
                keep(names, values.detach().cpu().numpy())

    if module := _graph_module(program):
        return _Walker(module, program, see).run(*arguments)
    # TorchScript's optimiser would fuse operators into kernels that bypass the dispatcher.
    with torch.jit.optimized_execution(False), _Watcher(see):
        return program.forward(*arguments)


def operations(program: Program) -> Operations:
    """Raises UnsupportedError for TorchScript."""
    if (module := _graph_module(program)) is None:
        raise UnsupportedError(
            "A TorchScript file cannot be run node by node. Give an ONNX or a .pt2 file first."
        )
    holders = [node for node in module.graph.nodes if node.op == "placeholder"]
    inputs = [holders[place] for place, _ in program.inputs]
    stored = {node: value for node, value in zip(holders, program.arguments) if node not in inputs}
    walker = torch.fx.Interpreter(module)

    def run(node: Any, reads: Sequence[Any], values: Sequence[Any]) -> Sequence[Any]:
        walker.env = {each: stored[each] for each in node.all_input_nodes if each in stored}
        for each, value in zip(reads, values):
            # A copy, since an operator may write to its input.
            is_array = isinstance(value, np.ndarray)
            walker.env[each] = torch.from_numpy(np.array(value, order="C")) if is_array else value
        result = walker.run_node(node)
        return [result.detach().numpy() if isinstance(result, torch.Tensor) else result]

    nodes = []
    for node in module.graph.nodes:
        if node.op not in ("placeholder", "output"):
            reads = [each for each in node.all_input_nodes if each not in stored]
            op = getattr(getattr(node.target, "overloadpacket", node.target), "__name__", node.op)
            names, call = tuple(each.name for each in reads), functools.partial(run, node, reads)
            nodes.append(Operation(node.name, op, names, (node.name,), call))
    results = next(node for node in module.graph.nodes if node.op == "output").args[0]
    outputs = [results[place] for place in program.outputs or ()]
    outputs = [getattr(each, "name", "") for each in outputs if each is not None]
    return Operations([node.name for node in inputs], outputs, nodes)


def _graph_module(program: Program) -> Any:
    module = getattr(program.forward, "__self__", None)
    return module if isinstance(module, torch.fx.GraphModule) else None


def _onnx_nodes(node: Any) -> tuple[str, ...]:
    return tuple(node.meta.get("custom", {}).get("onnx_nodes", ()))


class _Walker(torch.fx.Interpreter):  # type: ignore[misc, unused-ignore]
    """Runs an exported program. One that was converted from ONNX names that file's nodes."""

    def __init__(self, module: Any, program: Program, see: _See) -> None:
        super().__init__(module)
        holders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._varying = {holders[place] for place, _ in program.inputs}
        self._last = {_onnx_nodes(node): node for node in module.graph.nodes}
        self._see = see

    def run_node(self, node: Any) -> Any:
        result = super().run_node(node)
        if node.op != "output" and not self._varying.isdisjoint(node.all_input_nodes):
            self._varying.add(node)
            origin = _onnx_nodes(node)
            if isinstance(result, torch.Tensor) and (not origin or self._last[origin] is node):
                self._see(origin[-1:] or [node.name], result)
        return result


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, see: _See) -> None:
        super().__init__()
        self._see = see

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The base class would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ not in _COPIES:
            self._see((), result)
        return result
