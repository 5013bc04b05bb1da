"""The workloads of a sweep of convolutions: seeded weights, and one input file for all."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.models.array_files import write_array
from inferdyno.models.convolutions.files import Layer, artifact_of, write_layer
from inferdyno.models.onnx_builder import unit_noise
from inferdyno.models.operators.cases import OperatorCase, make_case
from inferdyno.models.operators.workloads import too_large
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import OPERATOR, ConvShape
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Workload

_SOURCE = "onnx"


def _case(shape: ConvShape) -> OperatorCase:
    """With room for im2col's columns."""
    case = make_case(OPERATOR, {key: n for key, n in shape.config.items() if key != "name"})
    columns = math.prod(shape.output) // shape.K * shape.C * shape.RS**2
    return replace(case, layout=replace(case.layout, scratch=columns))


def convolution_workloads(
    shapes: Sequence[ConvShape], formats: Collection[str], *, seed: int, folder: Path, write: bool
) -> Iterator[tuple[Workload, tuple[Artifact, ...]]]:
    """Each shape as ONNX, and its files in the other formats. None has a bias.

    A shape that is too large gets no files, and a `too-large` notice with the reason.
    """
    cases = [_case(shape) for shape in shapes]
    reasons = [too_large(case) for case in cases]
    counts = [math.prod(s.input) for s, reason in zip(shapes, reasons, strict=True) if not reason]
    noise, seed = folder / "noise.npy", seed % 2**64
    if write and counts:
        values = unit_noise(np.random.default_rng([seed, 1]), (max(counts),))
        write_array(noise, values.shape, values.dtype, [values])
    for shape, case, reason in zip(shapes, cases, reasons, strict=True):
        source = artifact_of(shape, _SOURCE, folder)
        others = tuple(artifact_of(shape, name, folder) for name in formats if name != _SOURCE)
        content = b""
        if write and not reason:
            weight = unit_noise(np.random.default_rng(seed), shape.weight)
            weight *= math.prod(shape.weight[1:]) ** -0.5
            content, *_ = [write_layer(Layer(shape, weight), each) for each in (source, *others)]
        workload = Workload(
            model=shape.name,
            sha256=hashlib.sha256(content).hexdigest(),
            size_bytes=len(content),
            source=source,
            input_files=(str(noise),),
            flops=shape.flops,
            bytes_moved=4 * sum(map(math.prod, (shape.input, shape.weight, shape.output))),
            operator=case.operator,
            config=shape.config,
            notices=(Notice(Code.TOO_LARGE, reason),) if reason else (),
        )
        yield workload, others
