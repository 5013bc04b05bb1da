"""Overlapping stages, held by events and not by the clock."""

import itertools
import threading
import time

import pytest

from inferdyno.spec.video import VIDEO_STAGES
from inferdyno.worker.cameras import run_flat_out, run_paced
from inferdyno.worker.overlap import DECODED_FRAMES, Frame, Overlap, Stages


def frames(camera, count):
    return (Frame(camera, number, (camera, number)) for number in range(count))


def same(value):
    return value


def run(stages, cameras, live_gap_s=None):
    batches = []
    Overlap(stages, cameras, batches.append, live_gap_s).run()
    return batches


def test_a_cameras_frames_keep_their_order_when_a_later_batch_ends_first():
    overtaken = threading.Event()

    def server(batch):
        if batch[0][1] == 0:
            assert overtaken.wait(30)
        overtaken.set()
        return batch

    batches = run(Stages([same], [server, server], same), [frames(0, 50)])
    assert [frame.value for (frame,) in batches] == [(0, number) for number in range(50)]


def test_batches_take_frames_of_several_cameras_and_the_last_may_be_short():
    batches = run(Stages([same] * 3, [same], same, batch=4), [frames(n, 3) for n in range(3)])
    assert list(map(len, batches)) == [4, 4, 1]
    for camera in range(3):
        own = [frame.value for batch in batches for frame in batch if frame.camera == camera]
        assert own == [(camera, number) for number in range(3)]


def test_stages_run_at_once_and_a_slow_one_holds_the_decoder_back():
    made, ahead, full = [], [], threading.Event()

    def camera():
        for frame in frames(0, 200):
            made.append(frame)
            if len(made) > DECODED_FRAMES:
                full.set()
            yield frame

    def server(batch):
        assert full.wait(30)
        time.sleep(0.0005)
        ahead.append(len(made) - batch[0][1])
        return batch

    assert len(run(Stages([same], [server], same), [camera()])) == 200
    assert DECODED_FRAMES < max(ahead) <= DECODED_FRAMES + 5


def test_a_live_camera_is_not_held_back_and_loses_frames():
    ended = threading.Event()

    def camera():
        yield from frames(0, 100)
        ended.set()

    batches = run(Stages([same], [lambda b: ended.wait(30) and b], same), [camera()], 0.01)
    assert 1 <= len(batches) <= DECODED_FRAMES + 4


def test_a_live_batch_does_not_wait_to_be_full():
    served = threading.Event()

    def camera():
        yield Frame(0, 0, "first")
        assert served.wait(30)

    stages = Stages([same], [lambda batch: served.set() or batch], same, batch=8)
    assert list(map(len, run(stages, [camera()], 0.001))) == [1]


@pytest.mark.parametrize("stage", ["decode", "prepare", "model", "postprocess"])
def test_an_error_in_any_stage_ends_them_all_and_is_raised(stage):
    calls = itertools.count()

    def step(name):
        return lambda value: 1 / 0 if name == stage and next(calls) == 20 else value

    stages = Stages([step("prepare")] * 2, [step("model")] * 2, step("postprocess"))
    with pytest.raises(ZeroDivisionError):
        run(stages, [map(step("decode"), frames(n, 10**9)) for n in range(2)])
    assert len(run(stages, [frames(0, 3)])) == 3  # No thread was left stuck.


def camera(now_ns):
    return "picture", now_ns


def test_flat_out_counts_whole_rounds_and_each_stages_threads():
    stretch = run_flat_out(Stages([same] * 3, [same] * 2, same, batch=2), [camera] * 3, 0, 0)
    assert (stretch.frames, stretch.threads) == (32, (3, 3, 2, 1))


@pytest.mark.parametrize("slow", VIDEO_STAGES)
def test_the_stage_that_holds_the_others_up_is_the_busiest(slow):
    def step(name):
        return lambda value: (name == slow and time.sleep(0.03)) or value

    stages = Stages([step("prepare")], [step("model")], step("postprocess"))
    busy_s = run_flat_out(stages, [lambda now: step("decode")(camera(now))], 0, 0).busy_s
    assert VIDEO_STAGES[busy_s.index(max(busy_s))] == slow


def test_every_paced_frame_is_served_or_dropped_and_a_slow_one_is_late():
    def slow(batch):
        time.sleep(0.01)
        return batch

    paced, latencies = run_paced(Stages([same] * 2, [slow], same), [camera] * 2, 500, 5, 0, 0.1)
    assert (paced.offered, paced.late + paced.dropped) == (100, 100)
    assert 0 < paced.late == len(latencies) < 100
    assert min(latencies) >= 10e6
