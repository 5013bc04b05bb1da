"""Writes small real TFLite files with the schema classes, so that tests need no converter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Graph:
    """One subgraph. Tensors are referred to by the index that `tensor` returns."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model.subgraphs = [self.graph]

    def tensor(self, name, shape, dtype="float32", *, quantization=None):
        """A size of -1 is free. `quantization` is a scale and a zero point."""
        tensor = schema.TensorT()
        tensor.name, tensor.type = name, getattr(schema.TensorType, dtype.upper())
        tensor.shape = [1 if size < 0 else size for size in shape]
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if quantization:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = ([v] for v in quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, name, array, **more):
        index = self.tensor(name, array.shape, array.dtype.name, **more)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, op, inputs, outputs, options=None, **fields):
        """`op` is a builtin's name, or else a custom operator's. `options` names a table."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = op
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, options + "T")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def sign(self, inputs, outputs):
        """Adds a signature, which gives tensors second names: {name: index}."""
        signature = schema.SignatureDefT()
        signature.signatureKey = "serving_default"
        signature.inputs, signature.outputs = [], []
        for side, named in ((signature.inputs, inputs), (signature.outputs, outputs)):
            for name, index in named.items():
                side.append(schema.TensorMapT())
                side[-1].name, side[-1].tensorIndex = name, index
        self.model.signatureDefs = [signature]

    def save(self, path, inputs, outputs):
        self.graph.inputs, self.graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path
