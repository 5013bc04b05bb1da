"""ONNX to int8, through NNCF, which is OpenVINO's quantizer. Any engine may read the result."""

from __future__ import annotations

import nncf

from inferdyno.convert.onnx_files import save
from inferdyno.convert.quantizing.source import Source
from inferdyno.convert.serving import Converted, Job
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import file_of


def convert(job: Job) -> Converted:
    """By the job's recipe, with NNCF's defaults for all else."""
    source = Source(job)
    if source.large:
        raise UnsupportedError("its weights are too large for one ONNX file; try another --recipe")
    if job.recipe != "nncf":
        source.require_products()
    if job.recipe == "weights":
        model = nncf.compress_weights(source.copy())
    else:
        model = nncf.quantize(
            source.copy(),
            nncf.Dataset(source.feeds),
            subset_size=len(source.feeds),
            model_type=nncf.ModelType.TRANSFORMER if job.recipe == "smoothed" else None,
        )
    save(model, path := job.folder / file_of(job.recipe))
    return source.converted([source.judged(path, job.recipe)])
