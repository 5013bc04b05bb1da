"""Labelled images: one worker crops a chunk of them into a file, and each case classifies it."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from inferdyno.spec.messages import Classified, Classify, CropImages
from inferdyno.stages.classifying import crop_pixels, model_input, top_classes
from inferdyno.stages.upright import UnreadableImageError
from inferdyno.worker import arrays, memory
from inferdyno.worker.session import Session
from inferdyno.worker.timing import time_calls

_DECODERS = 4


def crop(request: CropImages) -> list[str | None]:
    def read(file: str) -> bytes | str:
        try:
            return bytes(crop_pixels(file, request.crop).tobytes())
        except UnreadableImageError as error:
            return str(error)

    with ThreadPoolExecutor(_DECODERS) as pool, open(request.path, "ab") as chunk:
        outcomes = list(pool.map(read, request.files))
        chunk.writelines(outcome for outcome in outcomes if isinstance(outcome, bytes))
    return [outcome if isinstance(outcome, str) else None for outcome in outcomes]


def classify(session: Session, request: Classify) -> Classified:
    path, steps = request.path, request.preprocessing
    pixels = np.empty((steps.crop.height, steps.crop.width, steps.crop.channels), np.uint8)
    source, port = session.source_inputs[0], session.artifact.inputs[0]
    loaded, rows = session.loaded, []
    outputs: list[Any] = [None]

    def call(inputs: Any) -> None:
        outputs[0] = loaded.run(inputs)

    # Read rather than mapped, since mapped pages would count as the engine's memory.
    with open(path, "rb", buffering=0) as chunk:
        chunk.seek(request.first * pixels.size)
        for _ in range(request.count):
            if chunk.readinto(pixels.data) != pixels.size:
                raise OSError(f"{path} was cut short")
            tensor = arrays.as_port(model_input(pixels, steps, source), source, port)
            session.inputs = loaded.put({port.name: tensor})
            memory.forget_peak()
            resident_mib, _peak = memory.resident_and_peak()
            start_ns = time.monotonic_ns()
            (duration_ns,) = time_calls(call, session.inputs, 1, 0)
            _now, peak_mib = memory.resident_and_peak()
            fetched = arrays.comparable_outputs(loaded.get(outputs[0]), session.artifact.outputs)
            scores = fetched["0"].reshape(-1).astype(np.float64)
            rows.append([top_classes(scores), start_ns, duration_ns, resident_mib, peak_mib])
    return Classified(scores.size, rows)
