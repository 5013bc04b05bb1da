"""Scores a case on a chunk of images, which one worker cropped into a file, or on its requests."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from inferdyno.spec.accuracy import TOP_K, Readout
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.messages import Classified, Classify, CropImages, ScoreRequests
from inferdyno.stages.classifying import crop_pixels, model_input, top_classes, two_classes
from inferdyno.stages.scores import pooled
from inferdyno.stages.upright import UnreadableImageError
from inferdyno.worker import arrays, memory
from inferdyno.worker.requests import scenario_of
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


def _vector(output: Any, mask: Any, readout: Readout) -> Any:
    values = output.astype(np.float64)
    values = pooled(values, mask) if readout.is_embedding else values
    is_vector = values.size == max(values.shape, default=1)
    if readout.path and not (is_vector and values.size <= readout.widest):
        raise UnsupportedError(
            f"Output {readout.output} is {'x'.join(map(str, output.shape))}, which is "
            + ("too large to keep. Lower --samples." if is_vector else "no one vector to score.")
        )
    return values.reshape(-1)


def _top(vector: Any, readout: Readout) -> list[int]:
    if readout.is_embedding:
        return [-1] * TOP_K
    if vector.size > 1:
        return top_classes(vector)
    if readout.threshold is None:
        raise UnsupportedError(
            "The model gives one score, which may be a probability or a logit. Export it to ONNX."
        )
    return top_classes(two_classes(vector, readout.threshold))


def _score(
    session: Session, run: Callable[[Any], Any], feeds: Iterable[Any], readout: Readout
) -> Classified:
    """`run` is timed on each feed."""
    mask = None if readout.mask is None else session.artifact.inputs[readout.mask].name
    returned: list[Any] = [None]
    rows = []

    def call(feed: Any) -> None:
        returned[0] = run(feed)

    for feed in feeds:
        memory.forget_peak()
        resident_mib, _peak = memory.resident_and_peak()
        start_ns = time.monotonic_ns()
        (duration_ns,) = time_calls(call, feed, 1, 0)
        _now, peak_mib = memory.resident_and_peak()
        fetched = session.loaded.get(returned[0])
        output = arrays.comparable_outputs(fetched, session.artifact.outputs)[str(readout.output)]
        vector = _vector(output, mask and feed[mask], readout)
        if readout.path:
            with open(readout.path, "ab") as file:
                file.write(vector.astype("<f4").tobytes())
        rows.append([_top(vector, readout), start_ns, duration_ns, resident_mib, peak_mib])
    return Classified(vector.size, rows)


def _images(session: Session, request: Classify) -> Iterator[Any]:
    """Each as the engine holds it."""
    path, steps = request.path, request.preprocessing
    pixels = np.empty((steps.crop.height, steps.crop.width, steps.crop.channels), np.uint8)
    source, port = session.source_inputs[0], session.artifact.inputs[0]
    # Read rather than mapped, since mapped pages would count as the engine's memory.
    with open(path, "rb", buffering=0) as chunk:
        chunk.seek(request.first * pixels.size)
        for _ in range(request.count):
            if chunk.readinto(pixels.data) != pixels.size:
                raise OSError(f"{path} was cut short")
            tensor = arrays.as_port(model_input(pixels, steps, source), source, port)
            session.inputs = session.loaded.put({port.name: tensor})
            yield session.inputs


def classify(session: Session, request: Classify) -> Classified:
    return _score(session, session.loaded.run, _images(session, request), request.readout)


def score_requests(session: Session, request: ScoreRequests) -> Classified:
    scenario, model = scenario_of(session), session.loaded

    def serve(feed: Any) -> Any:
        return model.run(model.put(feed))

    def feeds() -> Iterator[Any]:
        for number in request.numbers:
            _, (feed,) = scenario.fetch([number])
            if scenario.unseen(0, [feed]):
                serve(feed)
            yield feed

    return _score(session, serve, feeds(), request.readout)
