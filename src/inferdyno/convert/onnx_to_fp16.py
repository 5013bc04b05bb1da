"""ONNX to fp16, through ONNX Runtime's converter. Inputs and outputs stay float32."""

from __future__ import annotations

from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from inferdyno.convert.onnx_files import graphs_in, is_large, load_static, save
from inferdyno.convert.serving import Converted, Job


def convert(job: Job) -> Converted:
    """Operators with no fp16 form stay in fp32, between casts."""
    model = load_static(job)
    for index, node in enumerate(node for graph in graphs_in(model.graph) for node in graph.node):
        # The casts that it adds are named after their nodes, and must not collide.
        node.name = node.name or f"{node.op_type}_{index}"
    model = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=is_large(model))
    # It appends those casts, and other engines need nodes in order.
    OnnxModel.graph_topological_sort(model.graph)
    save(model, job.folder / "model.onnx")
    return Converted("model.onnx", job.inputs, job.outputs)
