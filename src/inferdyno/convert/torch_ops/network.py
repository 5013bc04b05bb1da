"""Builds a PyTorch module from an ONNX graph whose inputs have fixed shapes."""

from __future__ import annotations

import keyword
import re
from dataclasses import replace
from typing import Any

import onnx
import torch

from inferdyno.convert.onnx_files import opset_of
from inferdyno.convert.torch_ops import arithmetic, layers, movement
from inferdyno.convert.torch_ops.fusions import fuse
from inferdyno.convert.torch_ops.rules import Node
from inferdyno.spec.errors import UnsupportedError

RULES = {**arithmetic.RULES, **layers.RULES, **movement.RULES}
_OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.


class Step(torch.nn.Module):  # type: ignore[misc]
    """One node, holding its constant inputs."""

    def __init__(self, node: Node, values: dict[str, Any]) -> None:
        super().__init__()
        self.node = node
        self.literals = {}
        for position, operand in enumerate(_operands(node, values)):
            if not isinstance(operand, torch.Tensor):
                self.literals[position] = operand
            elif not operand.is_meta:
                self.register_buffer(f"input{position}", operand)

    def forward(self, *given: Any) -> tuple[Any, ...]:
        operands = [
            self.literals.get(position, getattr(self, f"input{position}", value))
            for position, value in enumerate(given)
        ]
        return _call(self.node, operands)


class Network(torch.nn.Module):  # type: ignore[misc]
    """The nodes that depend on the inputs' values, each a submodule named after its node."""

    def __init__(self, model: Any, inputs: dict[str, Any], outputs: list[str]) -> None:
        super().__init__()
        self.input_names, self.output_names = list(inputs), outputs
        nodes = _needed(_read_nodes(model), outputs)
        missing = sorted({node.op for node in nodes} - set(RULES))
        if missing:
            raise UnsupportedError(f"the PyTorch operator table has no {', '.join(missing)}")
        values = {tensor.name: movement.tensor_from(tensor) for tensor in model.graph.initializer}
        values.update({name: tensor.to("meta") for name, tensor in inputs.items()})
        nodes = fuse(_fold(nodes, values), values)
        nodes += [
            Node((name,), "Identity", (name,), (name,), 1)
            for name in outputs
            if not values[name].is_meta
        ]
        for node in _needed(nodes, outputs):
            self.add_module(self._free_name(node.names[0]), Step(node, values))

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = dict(zip(self.input_names, inputs))
        for step in self.children():
            results = step(*(values.get(name) for name in step.node.inputs))
            values.update((name, y) for name, y in zip(step.node.outputs, results) if name)
        return tuple(values[name] for name in self.output_names)

    def _free_name(self, wanted: str) -> str:
        stem = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"node_{stem}"
        count = 1
        # The exported module is a GraphModule, with attributes of its own.
        while hasattr(self, name) or hasattr(torch.fx.GraphModule, name) or _is_reserved(name):
            count += 1
            name = f"{stem}_{count}"
        return name


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "meta"


def _read_nodes(model: Any) -> list[Node]:
    opset = opset_of(model)
    if opset < _OLDEST_OPSET:
        raise UnsupportedError(f"the PyTorch operator table starts at opset 7, not {opset}")
    nodes = []
    for index, proto in enumerate(model.graph.node):
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        attributes.update({k: v.decode() for k, v in attributes.items() if isinstance(v, bytes)})
        op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        name = proto.name or f"{proto.op_type}_{index}"
        nodes.append(Node((name,), op, tuple(proto.input), tuple(proto.output), opset, attributes))
    return nodes


def _needed(nodes: list[Node], outputs: list[str]) -> list[Node]:
    """The nodes that the outputs depend on, with their unread outputs unnamed."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            kept.append(replace(node, outputs=tuple(n * (n in wanted) for n in node.outputs)))
            wanted.update(filter(None, node.inputs))
    return kept[::-1]


def _fold(nodes: list[Node], values: dict[str, Any]) -> list[Node]:
    """Work out every constant, shapes included, and return the nodes that remain.

    What depends on the inputs is carried as a meta tensor, which has a shape and costs no work.
    """
    remaining = []
    for node in nodes:
        operands = _operands(node, values)
        if any(isinstance(x, torch.Tensor) and x.is_meta for x in operands):
            operands = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in operands]
        results = _call(node, operands)
        if any(node.outputs[len(results) :]):
            node.refuse(f"with {len(node.outputs)} outputs")
        for name, result in zip(node.outputs, results):
            values[name] = result if result.is_meta else result.contiguous()
        if results[0].is_meta:
            remaining.append(node)
    return remaining


def _operands(node: Node, values: dict[str, Any]) -> list[Any]:
    rule, operands = RULES[node.op], []
    for position, name in enumerate(node.inputs):
        value = values[name] if name else None
        if value is not None and position in rule.static:
            if value.is_meta:
                node.refuse(f"whose input '{name}' depends on the data")
            value = value.tolist()
        elif value is not None and position in rule.scalar and not (value.is_meta or value.dim()):
            value = value.item()
        operands.append(value)
    return operands


def _call(node: Node, operands: list[Any]) -> tuple[Any, ...]:
    results = RULES[node.op].call(node, *operands)
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)
