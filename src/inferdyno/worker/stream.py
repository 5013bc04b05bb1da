"""A pipeline around a loaded model, and the requests of its passes. A call is one whole batch."""

from __future__ import annotations

import gc
import itertools
import json
import os
import random
import sys
from array import array
from time import monotonic_ns, perf_counter_ns
from typing import Any, Iterator, Sequence

import numpy as np

from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.messages import Detect, Detections, RunStretch, Stretch
from inferdyno.spec.pipeline import STAGES, ImageFeed, stages_file
from inferdyno.stages.recipes import recognise, width_and_height
from inferdyno.worker import arrays, memory
from inferdyno.worker.session import Session
from inferdyno.worker.timing import Call, time_calls

try:
    import cv2

    from inferdyno.stages.decoding import decode
    from inferdyno.stages.heads import Head, OtherHeadError
    from inferdyno.stages.tensors import Batch, Fit
except ImportError as error:
    raise UnavailableError(
        f"A pipeline needs OpenCV in the engine's environment ({error}). "
        f"Run: uv pip install --python {sys.executable} opencv-python-headless pillow"
    ) from error


def _read(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


class ModelInputs:
    """The arrays for one call of a model, whose images are written into `batch`."""

    def __init__(self, session: Session, feed: ImageFeed, head: str) -> None:
        self._sources, self._ports = session.source_inputs, session.artifact.inputs
        self._feed, self._arrays = feed, dict(session.arrays)
        self.batch = Batch(head, self._sources[feed.image_input])

    def arrays(self, fits: Sequence[Fit]) -> dict[str, Any]:
        """In the layout and the type of the artifact, which may be a conversion."""
        sources, ports, feed = self._sources, self._ports, self._feed
        source, port = sources[feed.image_input], ports[feed.image_input]
        alike = {**vars(source), "name": port.name} == vars(port)
        tensor = self.batch.tensor
        self._arrays[port.name] = tensor if alike else arrays.as_port(tensor, source, port)
        if feed.sizes_input is not None:
            source, port = sources[feed.sizes_input], ports[feed.sizes_input]
            sizes = np.array([fit.source for fit in fits])
            self._arrays[port.name] = arrays.as_port(sizes, source, port)
        return self._arrays


class PipelineScenario:
    """Keeps each call's stage times and detections, until they are taken."""

    def __init__(self, session: Session) -> None:
        cv2.setNumThreads(0)  # A second pool's threads would fight the engine's for the cores.
        path = session.input_files[-1]
        with open(path, "rb") as file:
            self.feed = feed = ImageFeed(**json.load(file))
        self._files = [os.fsencode(os.path.join(os.path.dirname(path), f)) for f in feed.files]
        self._session = session
        port = session.source_inputs[feed.image_input]
        assert port.shape is not None
        size, self.batch_size = width_and_height(port.shape), port.shape[0]
        head = feed.head or self._recognise(size)
        self.head = Head(head, feed.output_names, size, feed.classes)
        self.inputs = ModelInputs(session, feed, self.head.name)
        self._fits: list[Fit] = []
        self._outputs: list[Any] = []
        self.image_bytes = 0
        self._rows = array("q")
        # Each process draws its own sample of the images, so an interval covers their variety.
        self._order: Iterator[int] = itertools.cycle(
            random.sample(range(len(self._files)), len(self._files))
        )

    def _recognise(self, size: tuple[int, int]) -> str:
        session = self._session
        fetched = session.loaded.get(session.loaded.run(session.inputs))
        outputs = list(arrays.comparable_outputs(fetched, session.artifact.outputs).values())
        inputs = [port.name for port in session.source_inputs]
        shapes = [output.shape for output in outputs]
        head = recognise(inputs, self.feed.output_names, shapes, size, self.batch_size) or "none"
        return "yolov6" if head == "yolox" and (outputs[0][..., 4] == 1).all() else head

    def in_order(self, start: int) -> Iterator[int]:
        """The images from this one on, round and round."""
        return (index % len(self._files) for index in itertools.count(start))

    def call(self, order: Iterator[int] | None = None) -> list[Any]:
        """Take the next images, of `order` or of a shuffle, from their files to detections.

        Returns the model's outputs.
        """
        clock, batch, loaded = perf_counter_ns, self.inputs.batch, self._session.loaded
        read_ns = decode_ns = resize_ns = normalise_ns = 0
        self._fits = []
        filled = clock()
        for slot, index in zip(range(self.batch_size), order or self._order):
            data = _read(self._files[index])
            read = clock()
            image = decode(data)
            decoded = clock()
            pixels, fit = batch.resize(image)
            resized = clock()
            batch.normalise(pixels, fit, slot)
            self._fits.append(fit)
            self.image_bytes += len(data)
            read_ns += read - filled
            decode_ns += decoded - read
            resize_ns += resized - decoded
            filled = clock()
            normalise_ns += filled - resized
        inputs = loaded.put(self.inputs.arrays(self._fits))
        put = clock()
        outputs = loaded.run(inputs)
        ran = clock()
        fetched = loaded.get(outputs)
        got = clock()
        ports = self._session.artifact.outputs
        self._outputs = list(arrays.comparable_outputs(fetched, ports).values())
        found = sum(map(len, self.detections(self.feed.confidence, self.feed.nms)))
        before = (read_ns, decode_ns, resize_ns, normalise_ns)
        self._rows.extend((*before, put - filled + got - ran, ran - put, clock() - got, found))
        return fetched

    def calls(self, in_flight: int) -> list[Call]:
        assert in_flight == 1, "Each of a pipeline's streams has a process."
        return [(self.call, None)]

    def checked_call(self) -> Call:
        return self.call, self.in_order(0)

    def outputs(self, returned: list[Any]) -> list[Any]:
        return returned

    def save(self, path: str) -> None:
        np.save(stages_file(path), self.rows()[:, : len(STAGES)])

    def detections(self, confidence: float, overlap: float) -> list[Any]:
        """For each image of the latest call."""
        return self.boxes(self._outputs, self._fits, confidence, overlap)

    def boxes(
        self, outputs: Sequence[Any], fits: Sequence[Fit], confidence: float, overlap: float
    ) -> list[Any]:
        """For each image of the call that gave these outputs."""
        try:
            return [
                self.head.detect(outputs, slot, fit, confidence, overlap)
                for slot, fit in enumerate(fits)
            ]
        except OtherHeadError as error:
            raise UnsupportedError(str(error)) from error
        except (ValueError, IndexError) as error:
            shapes = ", ".join("x".join(map(str, output.shape)) for output in outputs)
            raise UnsupportedError(
                f"Outputs of {shapes} are not those of a {self.head.name} head. "
                "Name another with --head, or time the model with --head none."
            ) from error

    def rows(self) -> Any:
        """For each call since `forget`: the nanoseconds of `STAGES`, and the detections."""
        return np.array(self._rows).reshape(-1, len(STAGES) + 1)

    def forget(self) -> None:
        """Drop what was kept of the calls so far."""
        self._rows, self.image_bytes = array("q"), 0


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def stretch(session: Session, request: RunStretch) -> Stretch:
    stream = session.scenario
    assert isinstance(stream, PipelineScenario)
    gc.enable()
    stream.forget()
    collections = _collections()
    order, began_ns = stream.in_order(request.start), monotonic_ns()
    durations = time_calls(stream.call, order, request.calls, request.budget_ns)
    rows = stream.rows()
    return Stretch(
        head=stream.head.name,
        calls=len(durations),
        began_ns=began_ns,
        busy_ns=sum(durations),
        totals=rows.sum(axis=0).tolist(),
        log=rows.tolist() if request.log else [],
        collections=_collections() - collections,
        image_bytes=stream.image_bytes,
        peak_mib=memory.resident_and_peak()[1],
    )


def detect(session: Session, request: Detect) -> Detections:
    stream = session.scenario
    assert isinstance(stream, PipelineScenario)
    stream.forget()
    stream.call(stream.in_order(request.start))
    found = [[rows.tolist() for rows in stream.detections(*pair)] for pair in request.thresholds]
    return Detections(stream.head.name, stream.head.classes, found)
