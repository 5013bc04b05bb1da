"""Works out an ONNX graph's shapes at concrete inputs, and counts its products.

Whole-graph shape inference loses track where a graph computes its shapes, as transformers do.
So this infers node by node, and evaluates each node whose inputs are known and whose result is
small.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from inferdyno.models.formats.onnx_contrib import contrib_shapes, standard_twin
from inferdyno.models.formats.onnx_nodes import (
    PRODUCTS,
    attribute,
    constant_tensor,
    convolution_of,
    declared_shape,
    macs_of,
    subgraphs,
)
from inferdyno.models.graph import SMALL, Array, Convolution, Shape, Trace, total_macs

_NEVER_EVALUATED = ("Random", "Bernoulli", "Multinomial", "Dropout", "Quantize", "Dequantize")
_SIZED_BY_VALUES = ("NonZero", "Compress", "Unique", "Range")


class _MisfitError(Exception):
    """The inputs break the graph."""


def trace(
    model: onnx.ModelProto, shapes: Mapping[str, Shape], values: Mapping[str, Array]
) -> Trace:
    walk = _Walk(model)
    if not walk.run(shapes, values):
        return Trace(fits=False, convolutions=())
    outputs = [value.name for value in model.graph.output]
    known = {name: walk.shapes[name] for name in outputs if name in walk.shapes}
    total = total_macs(count for _, count in walk.macs)
    return Trace(
        total, output_shapes=known, macs_by_output=dict(walk.macs), convolutions=walk.convolutions
    )


class _Walk:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self._types: dict[str, onnx.TypeProto] = {}
        self._data: dict[str, TensorProto] = {}
        self.shapes: dict[str, Shape] = {}
        self.macs: list[tuple[str, int | None]] = []
        self.convolutions: list[Convolution] = []

    def run(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> bool:
        """Whether the inputs fit."""
        try:
            self._inputs(shapes, values)
            self._graph(self._model.graph)
        except _MisfitError:
            return False
        except (AttributeError, LookupError, TypeError, ValueError):
            # A node breaks the standard. Whether it still runs is for the engines to say.
            self.macs.append(("", None))
        return True

    def _inputs(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> None:
        for value in self._model.graph.input:
            kind = value.type.tensor_type.elem_type
            if value.name in values:
                self._set_tensor(value.name, numpy_helper.from_array(values[value.name]))
            elif value.name in shapes:
                self._set_type(value.name, helper.make_tensor_type_proto(kind, shapes[value.name]))

    def _set_type(self, name: str, declared: onnx.TypeProto) -> None:
        self._types[name] = declared
        self._data.pop(name, None)
        self.shapes.pop(name, None)
        if (shape := declared_shape(declared)) is not None:
            self.shapes[name] = shape

    def _set_tensor(self, name: str, tensor: TensorProto) -> None:
        self._set_type(name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= SMALL and tensor.data_location != TensorProto.EXTERNAL:
            self._data[name] = tensor

    def _graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._set_tensor(tensor.name, tensor)
        for node in graph.node:
            if not node.output:
                continue
            if (constant := constant_tensor(node)) is not None:
                self._set_tensor(node.output[0], constant)
            elif node.op_type == "If":
                self._branch(node)
            else:
                understood = self._node(node)
                hidden = not understood or _hides_products(node)
                self.macs.append((node.output[0], None if hidden else macs_of(node, self.shapes)))
                if "Conv" in node.op_type:
                    self.convolutions.append(convolution_of(node, self.shapes))

    def _branch(self, node: onnx.NodeProto) -> None:
        branches = [attribute(node, "then_branch"), attribute(node, "else_branch")]
        if node.input[0] in self._data:
            taken = branches[0 if self._value(node.input[0]).all() else 1]
            self._graph(taken)
            for name, inner in zip(node.output, taken.output, strict=False):
                if inner.name in self._data:
                    self._set_tensor(name, self._data[inner.name])
                elif inner.name in self._types:
                    self._set_type(name, self._types[inner.name])
        elif _hides_products(node):
            self.macs.append((node.output[0], None))
        else:
            self._join(node, branches)

    def _join(self, node: onnx.NodeProto, branches: list[onnx.GraphProto]) -> None:
        """Keep the types on which both branches agree."""
        results = []
        for branch in branches:
            try:
                self._graph(branch)
            except _MisfitError:
                continue  # These inputs cannot take this branch.
            results.append([self._types.get(value.name) for value in branch.output])
        for name, types in zip(node.output, zip(*results, strict=False), strict=False):
            if types[0] is not None and types[0] == types[-1]:
                self._set_type(name, types[0])

    def _node(self, node: onnx.NodeProto) -> bool:
        """Record what follows about the outputs. False for an operator that is not known."""
        if schema := self._schema(node):
            if not subgraphs(node) and all(name in self._types for name in node.input if name):
                self._check_indices(node)
                self._infer(node, schema)
                self._evaluate(node)
            return True
        twin = standard_twin(node)
        if twin is not None and self._schema(twin):
            self._infer_twin(twin)
            return True
        try:
            shapes = contrib_shapes(node, self.shapes)
        except LookupError:
            return False
        for name, shape in shapes.items():
            self._set_type(name, helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
        return True

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        domain = _domain(node.domain)
        try:
            return onnx.defs.get_schema(node.op_type, self._opsets.get(domain, 1), domain)
        except onnx.defs.SchemaError:
            return None

    def _infer(self, node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
        given = {name: self._types[name] for name in node.input if name}
        data = {name: self._data[name] for name in given if name in self._data}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, node, given, data, opset_imports=list(self._model.opset_import)
            )
        except onnx.shape_inference.InferenceError as error:
            raise _MisfitError from error
        except (onnx.checker.ValidationError, ValueError, RuntimeError):
            # Only shapes matter here, so the types of ONNX Runtime's operators were not kept.
            inferred = self._infer_untyped(node, given, data)
        for name, declared in inferred.items():
            self._set_type(name, declared)
        self._check_reshape(node)

    def _infer_untyped(
        self,
        node: onnx.NodeProto,
        types: Mapping[str, onnx.TypeProto],
        data: Mapping[str, TensorProto],
    ) -> dict[str, onnx.TypeProto]:
        """Whole-graph inference on one node, which checks neither types nor attributes."""
        inputs = [helper.make_value_info(name, types[name]) for name in types if name not in data]
        graph = helper.make_graph([node], "node", inputs, [], list(data.values()))
        for tensor, name in zip(graph.initializer, data, strict=True):
            tensor.name = name
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        try:
            inferred = onnx.shape_inference.infer_shapes(model)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return {}
        return {value.name: value.type for value in inferred.graph.value_info}

    def _infer_twin(self, twin: onnx.NodeProto) -> None:
        if all(name in self.shapes for name in twin.input):
            floats = {
                name: helper.make_tensor_type_proto(TensorProto.FLOAT, self.shapes[name])
                for name in twin.input
            }
            for name, declared in self._infer_untyped(twin, floats, {}).items():
                self._set_type(name, declared)

    def _check_indices(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Gather" and node.input[1] in self._data:
            table, axis = self.shapes.get(node.input[0], ()), attribute(node, "axis", 0)
            indices = self._value(node.input[1])
            if -len(table) <= axis < len(table) and (indices >= table[axis]).any():
                raise _MisfitError

    def _check_reshape(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Reshape":
            ends = [self.shapes.get(name) for name in (node.input[0], node.output[0])]
            if len({math.prod(shape) for shape in ends if shape is not None}) > 1:
                raise _MisfitError

    def _value(self, name: str) -> Array:
        return numpy_helper.to_array(self._data[name])

    def _evaluate(self, node: onnx.NodeProto) -> None:
        op = node.op_type
        if op in ("Shape", "Size") and node.input[0] in self.shapes:
            shape = self.shapes[node.input[0]][attribute(node, "start") : attribute(node, "end")]
            result = np.array(shape if op == "Shape" else math.prod(shape), np.int64)
            self._set_tensor(node.output[0], numpy_helper.from_array(result))
        elif self._is_cheap(node):
            for name, tensor in self._reference(node).items():
                self._set_tensor(name, tensor)

    def _is_cheap(self, node: onnx.NodeProto) -> bool:
        if node.op_type.startswith(_NEVER_EVALUATED) or node.op_type in PRODUCTS:
            return False
        if not all(name in self._data for name in node.input if name):
            return False
        shapes = [self.shapes.get(name) for name in node.output if name]
        return all(
            node.op_type in _SIZED_BY_VALUES if shape is None else math.prod(shape) <= SMALL
            for shape in shapes
        )

    def _reference(self, node: onnx.NodeProto) -> dict[str, TensorProto]:
        from onnx.reference import ReferenceEvaluator

        inputs = [name for name in dict.fromkeys(node.input) if name]
        outputs = [name for name in node.output if name]
        # A bare node would be run by the newest operator set's rules, whatever the model's.
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_value_info(name, self._types[name]) for name in inputs],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                evaluator = ReferenceEvaluator(graph, opsets=self._opsets)
                results = evaluator.run(None, {name: self._value(name) for name in inputs})
            return {
                name: numpy_helper.from_array(np.asarray(result))
                for name, result in zip(outputs, results, strict=True)
            }
        except Exception:  # Its operators raise anything; the value then stays unknown.
            return {}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _hides_products(node: onnx.NodeProto) -> bool:
    """Whether a body or a branch holds products, or operators that might."""
    return any(
        inner.op_type in PRODUCTS or _domain(inner.domain) or _hides_products(inner)
        for graph in subgraphs(node)
        for inner in graph.node
    )
