"""Runs a video pipeline's stages at the same time, with a bounded queue between each two.

Each camera has a thread that decodes and one that prepares. Their frames meet in one queue, from
which each of the model's servers takes a batch. One thread turns the outputs into boxes, in the
order in which the batches were taken.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter_ns, thread_time_ns
from typing import Any, Callable, Iterator, Sequence

from inferdyno.spec.video import VIDEO_STAGES

DECODED_FRAMES = 4
"""What a camera's queue holds."""


@dataclass
class Frame:
    """On its way through the stages. `value` is what the last one made of it."""

    camera: int
    number: int
    value: Any
    arrived_ns: int = 0
    """When its own packet came."""
    due_ns: int = 0
    """When the decoder had all that it needed for it. With B-frames that is later."""


@dataclass(frozen=True)
class Stages:
    """The work. Each function is called by one thread only."""

    prepare: Sequence[Callable[[Any], Any]]
    """For each camera, from a decoded frame to what a server takes."""
    servers: Sequence[Callable[[list[Any]], Any]]
    """Each runs the model on up to `batch` of those."""
    finish: Callable[[Any], Sequence[Any]]
    """From what a server returned to each frame's boxes."""
    batch: int = 1
    threads: dict[object, ThreadPoolExecutor] = field(default_factory=dict)
    """Each job keeps its thread from one run to the next, and so its heap and its warm state."""


class _Meter:
    """One thread's time at work, and on a CPU."""

    busy_ns = cpu_ns = 0


class Overlap:
    """One run of the stages, until the cameras end or `stop` is called."""

    def __init__(
        self,
        stages: Stages,
        cameras: Sequence[Iterator[Frame]],
        deliver: Callable[[list[Frame]], None],
        live_gap_s: float | None = None,
    ) -> None:
        """`deliver` gets each batch's frames with their boxes. A camera's come in order.

        Cameras are live if `live_gap_s`, the time between their frames, is given. A full queue then
        drops the frame in place of holding the camera up, and a batch waits only so long to fill.
        """
        self._stages, self._cameras, self._deliver = stages, cameras, deliver
        self._live_gap_s = live_gap_s
        self._decoded: list[queue.Queue[Any]] = [queue.Queue(DECODED_FRAMES) for _ in cameras]
        self._prepared: queue.Queue[Any] = queue.Queue(max(2 * stages.batch, len(cameras)))
        self._taken: queue.Queue[Any] = queue.Queue(2 * len(stages.servers))
        self._taking = threading.Lock()
        self._open_cameras = len(cameras)
        self._stopped = False
        self._errors: list[BaseException] = []
        self.threads = (len(cameras), len(cameras), len(stages.servers), 1)
        self._meters = {
            stage: [_Meter() for _ in range(count)]
            for stage, count in zip(VIDEO_STAGES, self.threads)
        }

    def stop(self) -> None:
        """Whatever is still in the queues is thrown away."""
        self._stopped = True

    def use_ns(self) -> tuple[list[int], list[int]]:
        """Each stage's time at work so far, and its time on a CPU."""
        meters = self._meters.values()
        busy = [sum(meter.busy_ns for meter in own) for own in meters]
        return busy, [sum(meter.cpu_ns for meter in own) for own in meters]

    def run(self) -> None:
        """Blocks until every stage has ended, and raises the first error of any stage."""
        cameras, servers = range(len(self._cameras)), range(1, len(self._stages.servers))
        jobs = [self._start(self._finish), *(self._start(self._serve, n) for n in servers)]
        jobs += [self._start(job, n) for job in (self._prepare, self._decode) for n in cameras]
        self._serve(0)  # In the thread that loaded it, which holds some engines' modes.
        self._taken.put(None)
        for job in jobs:
            job.result()
        if self._errors:
            raise self._errors[0]

    def _start(self, job: Callable[..., None], *number: int) -> Future[None]:
        thread = self._stages.threads.setdefault((job.__name__, *number), ThreadPoolExecutor(1))
        return thread.submit(job, *number)

    def _work(self, meter: _Meter, function: Callable[..., Any], *arguments: Any) -> Any:
        """None once stopped. A thread goes on emptying its queue, so that none is left stuck."""
        if self._stopped:
            return None
        began, began_cpu = perf_counter_ns(), thread_time_ns()
        try:
            return function(*arguments)
        except BaseException as error:  # `run` raises it.
            self._errors.append(error)
            self.stop()
            return None
        finally:
            meter.busy_ns += perf_counter_ns() - began
            meter.cpu_ns += thread_time_ns() - began_cpu

    def _decode(self, camera: int) -> None:
        meter, decoded = self._meters["decode"][camera], self._decoded[camera]
        while frame := self._work(meter, next, self._cameras[camera], None):
            with contextlib.suppress(queue.Full):
                decoded.put(frame, block=self._live_gap_s is None)
        decoded.put(None)

    def _prepare(self, camera: int) -> None:
        meter, prepare = self._meters["prepare"][camera], self._stages.prepare[camera]
        while frame := self._decoded[camera].get():
            frame.value = self._work(meter, prepare, frame.value)
            self._prepared.put(frame)
        self._prepared.put(None)

    def _next_batch(self) -> list[Frame]:
        """Empty once every camera has ended."""
        frames: list[Frame] = []
        until_ns, wait_s = 0, None
        with contextlib.suppress(queue.Empty):
            while self._open_cameras and len(frames) < self._stages.batch:
                if frame := self._prepared.get(timeout=wait_s):
                    frames.append(frame)
                else:
                    self._open_cameras -= 1
                if frames and self._live_gap_s is not None:
                    until_ns = until_ns or perf_counter_ns() + int(self._live_gap_s * 1e9)
                    wait_s = max(0, until_ns - perf_counter_ns()) / 1e9
        return frames

    def _serve(self, number: int) -> None:
        meter, server = self._meters["model"][number], self._stages.servers[number]
        while True:
            outputs: queue.SimpleQueue[Any] = queue.SimpleQueue()
            with self._taking:
                if not (frames := self._next_batch()):
                    return
                self._taken.put((frames, outputs))
            outputs.put(self._work(meter, server, [frame.value for frame in frames]))

    def _finish(self) -> None:
        (meter,) = self._meters["postprocess"]
        while taken := self._taken.get():
            frames, outputs = taken
            self._work(meter, self._hand_over, frames, outputs.get())

    def _hand_over(self, frames: list[Frame], outputs: Any) -> None:
        for frame, boxes in zip(frames, self._stages.finish(outputs)):
            frame.value = boxes
        self._deliver(frames)
