"""Labelled images: one worker crops a chunk of them into a file, and each case classifies it."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from inferdyno.spec.accuracy import Crop, Preprocessing
from inferdyno.stages.classifying import crop_pixels, model_input, top_classes
from inferdyno.stages.upright import UnreadableImageError
from inferdyno.worker import arrays, memory
from inferdyno.worker.timing import time_calls

if TYPE_CHECKING:
    from inferdyno.worker.session import Session

_DECODERS = 4


def prepare(_: None, files: list[str], crop: dict[str, Any], path: str) -> list[str | None]:
    """Append the pixels of each file that can be read. Returns why each could not, or None."""

    def read(file: str) -> bytes | str:
        try:
            return bytes(crop_pixels(file, Crop(**crop)).tobytes())
        except UnreadableImageError as error:
            return str(error)

    with ThreadPoolExecutor(_DECODERS) as pool, open(path, "ab") as chunk:
        outcomes = list(pool.map(read, files))
        chunk.writelines(outcome for outcome in outcomes if isinstance(outcome, bytes))
    return [outcome if isinstance(outcome, str) else None for outcome in outcomes]


def classify(
    session: Session, path: str, first: int, count: int, preprocessing: dict[str, Any]
) -> dict[str, Any]:
    """One timed call on each of these images of a chunk. Rows follow `SCORE_FIELDS`."""
    steps = Preprocessing(**{**preprocessing, "crop": Crop(**preprocessing["crop"])})
    pixels = np.empty((steps.crop.height, steps.crop.width, steps.crop.channels), np.uint8)
    source, port = session.source_inputs[0], session.artifact.inputs[0]
    loaded, rows = session.loaded, []
    outputs: list[Any] = [None]

    def call(inputs: Any) -> None:
        outputs[0] = loaded.run(inputs)

    # Read rather than mapped, since mapped pages would count as the engine's memory.
    with open(path, "rb", buffering=0) as chunk:
        chunk.seek(first * pixels.size)
        for _ in range(count):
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
    return {"classes": scores.size, "rows": rows}
