"""ONNX to the int8 that TensorRT takes: signed, with no zero points, and with float biases."""

from __future__ import annotations

from inferdyno.convert.quantizing.mixed import write_ladder
from inferdyno.convert.quantizing.source import Source
from inferdyno.convert.quantizing.static import Static
from inferdyno.convert.serving import Converted, Job
from inferdyno.spec.quantizing import MIXED, STATIC, file_of


def convert(job: Job) -> Converted:
    """By the recipe `static` or `mixed`."""
    source = Source(job, symmetric=True)
    static = Static(source)
    if job.recipe == MIXED:
        return source.converted(write_ladder(static))
    path = static.write(static.layers, job.folder / file_of(STATIC))
    return source.converted([source.judged(path, STATIC)])
