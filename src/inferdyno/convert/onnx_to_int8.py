"""ONNX to int8, through ONNX Runtime's quantizers."""

from __future__ import annotations

from typing import Any

import onnx
from onnxruntime import quantization

from inferdyno.convert.onnx_files import save
from inferdyno.convert.quantizing.mixed import write_ladder
from inferdyno.convert.quantizing.source import PRODUCTS, Source
from inferdyno.convert.quantizing.static import Static
from inferdyno.convert.serving import Converted, Job
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import FOR_CONVOLUTIONS, FOR_PRODUCTS, MIXED, STATIC, file_of

_BLOCK = 128
_INT8_ACTIVATIONS = 4


def _static(source: Source) -> Converted:
    static = Static(source)
    path = static.write(static.layers, source.job.folder / file_of(STATIC))
    made = source.judged(path, STATIC, narrow_layers=tuple(static.narrow))
    products = sum(source.weight_bytes[op] for op in PRODUCTS)
    mostly = sum(node.op_type in PRODUCTS for node in source.model.graph.node) > 2
    mostly = products > 0 and (mostly or not source.weight_bytes["Conv"])
    return source.converted([made], other_recipes=FOR_PRODUCTS if mostly else FOR_CONVOLUTIONS)


def _mixed(source: Source) -> Converted:
    return source.converted(write_ladder(Static(source)))


def _require(model: Any, operator: str) -> None:
    if all(node.op_type != operator for node in model.graph.node):
        raise UnsupportedError("this recipe takes none of its products; try --recipe static")


def _dynamic(source: Source) -> Converted:
    """Its zero points are mid-range in every layer, so all overflow or none: see `overflow.py`."""
    source.require_products()
    made = {}
    for narrow in (False, True):
        folder = source.job.scratch / ("7-bit" if narrow else "8-bit")
        folder.mkdir()
        quantization.quantize_dynamic(
            source.path,
            folder / file_of("dynamic"),
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=narrow,
            use_external_data_format=source.large,
        )
        _require(onnx.load(folder / file_of("dynamic"), load_external_data=False), "MatMulInteger")
        names = (node.name for node in source.model.graph.node if node.op_type in PRODUCTS)
        layers = tuple(names) if narrow else ()
        made[folder] = source.judged(folder / file_of("dynamic"), "dynamic", narrow_layers=layers)
    closer = min(made, key=lambda folder: made[folder].harm)
    for file in closer.iterdir():
        file.rename(source.job.folder / file.name)
    return source.converted([made[closer]])


def _blocks(source: Source) -> Converted:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    source.require_products()
    model = ONNXModel(source.copy())
    model.replace_gemm_with_matmul()
    quantizer = MatMulNBitsQuantizer(
        model.model, bits=8, block_size=_BLOCK, is_symmetric=True, accuracy_level=_INT8_ACTIVATIONS
    )
    quantizer.process()
    _require(quantizer.model.model, "MatMulNBits")
    quantizer.model.topological_sort()
    save(quantizer.model.model, path := source.job.folder / file_of("blocks"))
    return source.converted([source.judged(path, "blocks")])


def convert(job: Job) -> Converted:
    """By the job's recipe."""
    recipes = {STATIC: _static, MIXED: _mixed, "dynamic": _dynamic, "blocks": _blocks}
    return recipes[job.recipe](Source(job))
