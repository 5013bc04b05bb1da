"""ONNX to static int8 in QDQ form, through ONNX Runtime's quantizer."""

from __future__ import annotations

from types import SimpleNamespace

from inferdyno.convert.onnx_files import is_large, load_static, opset_of, save
from inferdyno.convert.serving import Converted, Job, serve_jobs

_PER_CHANNEL_OPSET = 13
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# An attention mask adds a huge negative number, and softmax and normalisation lose too much in 8
# bits. So a model without convolutions has only its matrix products quantized.
_BETWEEN_CONVOLUTIONS = (
    "Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu", "Resize",
)  # fmt: skip


def main(arguments: list[str]) -> None:
    """Serve conversions."""
    serve_jobs(convert)


def convert(job: Job) -> Converted:
    """Weights are int8 per channel, activations uint8: what the x86 and Arm kernels take."""
    import onnx
    from onnxruntime import quantization

    model = load_static(job)
    if opset_of(model) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        model.ir_version = max(model.ir_version, 7)
    large = is_large(model)
    operators = {node.op_type for node in model.graph.node}
    convolutional = "Conv" in operators and "MatMul" not in operators
    copy, folded = job.scratch / "copy.onnx", job.scratch / "folded.onnx"
    save(model, copy)
    # Batch normalisation must be in the convolution's weights before those are rounded.
    quantization.quant_pre_process(
        copy, folded, skip_symbolic_shape=True, skip_optimization=large, save_as_external_data=large
    )
    names = [port.name for port in job.inputs]
    feeds = (dict(zip(names, sample)) for sample in job.samples())
    quantization.quantize_static(
        folded,
        job.folder / "model.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=[*_WEIGHTED, *(_BETWEEN_CONVOLUTIONS if convolutional else ())],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        use_external_data_format=large,
    )
    return Converted("model.onnx", job.inputs, job.outputs)
