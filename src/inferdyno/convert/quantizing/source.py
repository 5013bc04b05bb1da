"""The float model as every recipe takes it, with its samples and a judge of the results."""

from __future__ import annotations

import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Sequence

import onnx
import onnxruntime
from onnxruntime import quantization

from inferdyno.convert.onnx_files import graphs_in, is_large, load_static, opset_of, save
from inferdyno.convert.quantizing.judges import Judge, Outputs, judge_for
from inferdyno.convert.serving import Converted, Job
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import Quantized

PRODUCTS = ("Gemm", "MatMul")
WEIGHTED = ("Conv", "ConvTranspose", *PRODUCTS)
_PER_CHANNEL_OPSET = 13
_MOST_JUDGED, _MOST_JUDGED_BYTES = 256, 256 << 20
_RUINED = 1e9
"""The harm of outputs that are no numbers."""


def session_of(model: Path | bytes, *, fused: bool = True) -> Any:
    """Unless `fused`, quantized layers are only simulated, in float."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not fused:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


class Source:
    """Raises UnsupportedError for a model with nothing to quantize."""

    def __init__(self, job: Job, *, symmetric: bool = False) -> None:
        self.symmetric = symmetric
        """The files are for a GPU, so this CPU's int8 kernels have no say in judging them."""
        self.job, self.path = job, job.scratch / "ready.onnx"
        self.model = _folded(job)
        self.large = is_large(self.model)
        _name_nodes(self.model.graph)
        _unshare(self.model.graph)
        save(self.copy(), self.path)
        names = [port.name for port in job.inputs]
        self.feeds = [dict(zip(names, sample)) for sample in job.samples()]

    def copy(self) -> Any:
        """Quantizers and savers both change what they are given."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        return model

    @cached_property
    def weight_bytes(self) -> Counter[str]:
        """By the kind of operator that they are the weights of."""
        sizes = {tensor.name: len(tensor.raw_data) for tensor in self.model.graph.initializer}
        found: Counter[str] = Counter()
        for node in self.model.graph.node:
            if node.op_type in WEIGHTED:
                found[node.op_type] += sizes.get(node.input[1], 0)
        return found

    def require_products(self) -> None:
        """For the recipes that leave convolutions alone."""
        if not any(self.weight_bytes[op] for op in PRODUCTS):
            raise UnsupportedError(
                f"the recipe {self.job.recipe} is for matrix products with weights, and it has "
                "none; try --recipe static"
            )

    @cached_property
    def _reference(self) -> list[Outputs]:
        """The model's own outputs, on as many samples as are worth holding."""
        session, outputs, size_bytes = session_of(self.path), [], 0
        for feed in self.feeds[:_MOST_JUDGED]:
            outputs.append(session.run(None, feed))
            size_bytes += sum(getattr(output, "nbytes", 0) for output in outputs[-1])
            if size_bytes > _MOST_JUDGED_BYTES:
                break
        return outputs

    @cached_property
    def _judge(self) -> Judge:
        return judge_for(self.job.task, self._reference, [[*feed.values()] for feed in self.feeds])

    def _outputs(self, path: Path, count: int | None = None) -> list[Outputs]:
        session = session_of(path, fused=not self.symmetric)
        return [session.run(None, feed) for feed in self.feeds[: len(self._reference)][:count]]

    def _harm(self, outputs: Sequence[Outputs]) -> float:
        harm = self._judge.harm(outputs)
        return max(harm, 0) if math.isfinite(harm) else _RUINED

    def harm(self, path: Path, count: int) -> float:
        """What that file does to the first samples."""
        return self._harm(self._outputs(path, count))

    def judged(self, path: Path, recipe: str, **facts: Any) -> Quantized:
        """What a finished file does to the calibration samples."""
        outputs = self._outputs(path)
        drops = {k: v if math.isfinite(v) else 1 for k, v in self._judge.drops(outputs).items()}
        return Quantized(recipe, len(self.feeds), self._harm(outputs), drops, **facts)

    def converted(self, made: Sequence[Quantized], **more: Any) -> Converted:
        """The job's reply, for files that are in its folder."""
        return Converted(made[0].file, self.job.inputs, self.job.outputs, tuple(made), **more)


def _folded(job: Job) -> Any:
    model = load_static(job)
    if opset_of(model) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        model.ir_version = max(model.ir_version, 7)
    if not any(node.op_type in WEIGHTED for node in model.graph.node):
        if any(node.op_type in WEIGHTED for g in graphs_in(model.graph) for node in g.node):
            raise UnsupportedError(
                "all its products are inside an If, a Loop or a Scan, where the quantizer cannot "
                "calibrate them; export the branch or the step that you use as a model of its own"
            )
        raise UnsupportedError("it has no convolution or matrix product to quantize")
    large, copy, folded = is_large(model), job.scratch / "copy.onnx", job.scratch / "folded.onnx"
    save(model, copy)
    # Batch normalisation must be in the convolution's weights before those are rounded.
    quantization.quant_pre_process(
        copy, folded, skip_symbolic_shape=True, skip_optimization=large, save_as_external_data=large
    )
    return onnx.load(str(folded))


def _name_nodes(graph: Any) -> None:
    """Layers are chosen by name, so each needs one of its own."""
    taken = {""}
    for node in graph.node:
        while node.name in taken:
            node.name = f"{node.name}_" if node.name else node.output[0]
        taken.add(node.name)


def _unshare(graph: Any) -> None:
    """Exporters merge equal tensors, where an int8 kernel needs its own.

    A bias takes its layer's scale, and weights take their channels from how the layer reads them.
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    first_use: dict[str, object] = {}
    for index, node in enumerate(graph.node):
        reading = (node.op_type, any(a.name == "transB" and a.i for a in node.attribute))
        for place, use in ((1, reading), (2, index)) if node.op_type in WEIGHTED else ():
            name = node.input[place] if len(node.input) > place else ""
            if name in stored and first_use.setdefault(name, use) != use:
                own = graph.initializer.add()
                own.CopyFrom(stored[name])
                own.name = node.input[place] = f"{name}_copy_{index}"
