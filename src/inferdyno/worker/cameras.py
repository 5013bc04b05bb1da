"""Times overlapping stages on endless cameras: flat out, and at a frame rate."""

from __future__ import annotations

import itertools
import math
import threading
from time import perf_counter_ns, process_time_ns, sleep
from typing import Any, Callable, Iterator, NamedTuple, Sequence, Tuple

from inferdyno.spec.video import FEWEST_PACED_FRAMES, FlatOut, Paced
from inferdyno.worker.overlap import Frame, Overlap, Stages

Camera = Callable[[int], Tuple[Any, int]]
"""Decodes its next frame, taking any new packet to arrive at the time given. Returns the frame,
and when its own packet arrived."""

_FEWEST_CALLS = 8
"""That each server makes in a timed stretch, however slow the model."""
_GRACE_S = 1.0


class _Mark(NamedTuple):
    at_ns: int
    frames: int
    process_ns: int
    busy_ns: list[int]
    cpu_ns: list[int]


def _endless(number: int, camera: Camera) -> Iterator[Frame]:
    return (Frame(number, index, camera(0)[0]) for index in itertools.count())


def run_flat_out(
    stages: Stages, cameras: Sequence[Camera], warm_s: float, seconds: float
) -> FlatOut:
    """From one batch's delivery to another's, with the queues as full at both."""
    in_flight = stages.batch * len(stages.servers)
    marks: list[_Mark] = []
    done, wanted = 0, len(cameras) + 2 * in_flight
    until_ns = perf_counter_ns() + int(warm_s * 1e9)

    def deliver(frames: list[Frame]) -> None:
        nonlocal done, wanted, until_ns
        done += len(frames)
        # Servers that began together end together, so a stretch holds whole rounds of them.
        if done >= wanted and not done % in_flight and (now := perf_counter_ns()) >= until_ns:
            marks.append(_Mark(now, done, process_time_ns(), *overlap.use_ns()))
            wanted, until_ns = done + _FEWEST_CALLS * in_flight, now + int(seconds * 1e9)
            if len(marks) == 2:
                overlap.stop()

    overlap = Overlap(stages, list(itertools.starmap(_endless, enumerate(cameras))), deliver)
    overlap.run()
    first, last = marks
    return FlatOut(
        last.frames - first.frames,
        (last.at_ns - first.at_ns) / 1e9,
        overlap.threads,
        tuple((end - start) / 1e9 for start, end in zip(first.busy_ns, last.busy_ns)),
        tuple((end - start) / 1e9 for start, end in zip(first.cpu_ns, last.cpu_ns)),
        (last.process_ns - first.process_ns) / 1e9,
    )


def _live(number: int, camera: Camera, due_ns: Sequence[int]) -> Iterator[Frame]:
    """A decoder that is behind goes on at once, since it can skip no packet."""
    for index, due in enumerate(due_ns):
        if (early := due - perf_counter_ns()) > 0:
            sleep(early / 1e9)
        picture, arrived = camera(due)
        yield Frame(number, index, picture, arrived or due, due)


def run_paced(
    stages: Stages,
    cameras: Sequence[Camera],
    frame_rate: float,
    deadline_ms: float,
    warm_s: float,
    seconds: float,
) -> tuple[Paced, list[int]]:
    """Cameras are evenly out of step. Also returns each served frame's time from its packet.

    A frame counts as dropped if a queue had no room for it, or if it was never reached.
    """
    warm, counted = math.ceil(warm_s * frame_rate), math.ceil(seconds * frame_rate)
    counted, gap_ns = max(counted, FEWEST_PACED_FRAMES), 1e9 / frame_rate
    latencies: list[int] = []
    late = 0

    def deliver(frames: list[Frame]) -> None:
        nonlocal late
        now = perf_counter_ns()
        for frame in frames:
            if frame.number >= warm:
                latencies.append(now - frame.arrived_ns)
                late += now - frame.due_ns > deadline_ms * 1e6

    start, slots = perf_counter_ns(), range(warm + counted)
    sources = [
        _live(n, camera, [start + int((slot + n / len(cameras)) * gap_ns) for slot in slots])
        for n, camera in enumerate(cameras)
    ]
    overlap = Overlap(stages, sources, deliver, 1 / frame_rate)
    cut_off = threading.Timer(len(slots) / frame_rate + deadline_ms / 1e3 + _GRACE_S, overlap.stop)
    cut_off.start()
    try:
        overlap.run()
    finally:
        cut_off.cancel()
    offered = counted * len(cameras)
    return Paced(counted / frame_rate, offered, late, offered - len(latencies)), latencies
