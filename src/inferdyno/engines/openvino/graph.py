"""Reads kernels from the graph that OpenVINO compiled."""

from __future__ import annotations

from typing import Any

from inferdyno.engines.tensors import attention_macs, filter_macs, matrix_macs
from inferdyno.spec.target import Kernel

PRECISIONS = {"f32": "fp32", "bf16": "bf16", "f16": "fp16", "i8": "int8", "u8": "int8"}

# Layer types in lower case with no underscores, as the CPU and GPU plugins spell them differently.
_CONSTANTS = ("const", "constant", "data")
_EDGES = ("input", "inputlayout", "parameter", "output", "result")
_NO_ARITHMETIC = ("reorder", "reshape", "convert", "shapeof", "fakequantize", "quantize")
_PRODUCTS = (
    "convolution", "deconvolution", "fullyconnected", "matmul", "gemm", "scaleddotproductattention",
)  # fmt: skip


def read_kernels(graph: Any, device: str) -> list[Kernel]:
    """The steps of a runtime model that depend on an input, in execution order."""
    return [kernel for _, kernel in runtime_nodes(graph, device)]


def runtime_nodes(graph: Any, device: str) -> list[tuple[Any, Kernel]]:
    """The same steps, each with its node."""
    constant: set[str] = set()
    steps = []
    for node in graph.get_ordered_ops():
        facts = node.get_rt_info()
        if "layerType" not in facts:
            continue
        op = facts["layerType"].astype(str)
        kind = op.lower().replace("_", "")
        sources = [value.get_node().get_name() for value in node.input_values()]
        # Weights are reordered and converted once, on loading, by nodes that stay in the graph.
        from_weights = kind != "randomuniform" and sources and constant.issuperset(sources)
        if kind in _CONSTANTS or from_weights:
            constant.add(node.get_name())
        elif kind not in _EDGES:
            precision = PRECISIONS.get(facts["runtimePrecision"].astype(str).lower())
            if kind in _NO_ARITHMETIC:
                precision = None
            elif kind in _PRODUCTS and device == "cpu":
                # That is the narrowest operand's type, but stored weights are widened to match.
                precision = PRECISIONS.get(node.get_input_element_type(0).get_type_name())
            kernel = Kernel(node.get_friendly_name(), op, device, precision, _macs(kind, node))
            steps.append((int(facts["execOrder"].astype(str)), node, kernel))
    return [(node, kernel) for _, node, kernel in sorted(steps, key=lambda step: step[0])]


def _macs(kind: str, node: Any) -> int:
    if kind not in _PRODUCTS:
        return 0
    shapes = [value.get_partial_shape() for value in (node.output(0), *node.input_values())]
    if len(shapes) < 3 or any(shape.is_dynamic for shape in shapes):
        return 0
    output, first, second, *rest = (list(shape.to_shape()) for shape in shapes)
    if kind == "convolution":
        return filter_macs(output, second, output[1])
    if kind == "deconvolution":
        return filter_macs(first, second, first[1])
    if kind == "fullyconnected":
        return filter_macs(first, second, first[-1])
    if kind == "scaleddotproductattention":
        return attention_macs(first, second, rest[0])
    return matrix_macs(first, output)
