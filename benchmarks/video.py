"""`pipeline --video` with YOLOX-nano on 1080p H.264, against five targets. Exits with 1 on a miss.

The clip pans across the JPEGs for 10 s, at 30 FPS and 4 Mbit/s. Ratios are geometric means over
rounds in which every side runs once.
"""

import argparse
import json
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
import tools

from inferdyno.analysis.intervals import estimate
from inferdyno.features.video.analysis import cameras_shown, keeps_up
from inferdyno.worker.cameras import run_flat_out, run_paced
from inferdyno.worker.overlap import Stages

sys.path.insert(0, str(tools.HERE.parent / "tests"))
from support.clips import write_clip
from support.engine_models import write_onnx
from support.mocks import make_mock_environment, mock_flags

FRAMES, RATE, MOCK_RATE = 300, 30, 25
GROWTH = 0.02
"""More than this share counts as growth."""
MOCK_MODELS = ((9, 1), (15, 2), (60, 1))
"""A call's milliseconds, and the calls in flight."""
MOCK_STAGES = {"decode": 17, "prepare": 11, "postprocess": 10.2}
"""Milliseconds on a unit that all the cameras share. The last overloads four cameras by 2%."""
PEAKS = """
import json, resource, sys, inferdyno
run = inferdyno.pipeline(video=sys.argv[1], model=sys.argv[2], time=1.5, run_dir=sys.argv[3],
                         output=sys.argv[3] + "-files", save_detections=True)
own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
own /= 2**20 if sys.platform == "darwin" else 2**10
print(json.dumps([run.results[0].video.frames, run.results[0].memory_mib.peak, own]))
"""


def make_clips(images, short, long):
    scenes = [cv2.resize(cv2.imread(str(file)), (2240, 1260)) for file in images[:10]]
    with av.open(str(short), "w") as file:
        stream = file.add_stream("libx264", RATE, options={"preset": "veryfast"})
        stream.width, stream.height, stream.bit_rate = 1920, 1080, 4_000_000
        for number in range(FRAMES):
            scene, step = scenes[number // 30 % len(scenes)], number % 30
            view = np.ascontiguousarray(scene[3 * step :, 8 * step :][:1080, :1920])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "bgr24")))
        file.mux(stream.encode())
    with av.open(str(long), "w") as file:
        for turn in range(10):
            with av.open(str(short)) as source:
                own = source.streams.video[0]
                stream = stream if turn else file.add_stream_from_template(own)
                for packet in filter(lambda each: each.size, source.demux(own)):
                    packet.pts += turn * own.duration
                    packet.dts += turn * own.duration
                    packet.stream = stream
                    file.mux(packet)


def loop(*arguments):
    return json.loads(tools.output_of(sys.executable, tools.HERE / "video_loops.py", *arguments))


def pipeline(clip, model, *flags, run_dir=None):
    with tempfile.TemporaryDirectory() as output:
        sources = ("--video", clip, "--model", model, "--output", output)
        return tools.inferdyno_json("pipeline", *sources, *flags, run_dir=run_dir)["results"]


def bound_fps(model, clip):
    """With a loop on each core at once, since cores that share a cache slow one another."""
    with ThreadPoolExecutor(tools.CORES) as pool:
        loops = pool.map(lambda _: loop("pyav", model, clip, 1, 0), range(tools.CORES))
        return 1000 * tools.CORES / np.mean([each["cpu_ms"] for each in loops])


def verdict(title, found, target, met):
    tools.print_row(title, found, target, "met" if met else "MISSED")
    return met


def ratio(title, ours, theirs, least):
    mean = estimate([math.log(a / b) for a, b in zip(ours, theirs, strict=True)], 0.05)
    bounds = f" ({mean.low:.2f} to {mean.high:.2f})" if mean.low else ""
    found = f"{np.mean(ours):.1f} / {np.mean(theirs):.1f} FPS = {mean.value:.2f}{bounds}"
    return verdict(title, found, f"at least {least}", mean.value >= least)


def speed_and_boxes(model, clip, scratch, rounds):
    """The plain loop gets the better of ONNX Runtime's two ways of waiting."""
    ours, plain, own, bound = [], [], [], []
    for number in range(rounds):
        plain.append(max(loop("opencv", model, clip, tools.CORES, s)["fps"] for s in (0, 1)))
        (row,) = pipeline(clip, model, "--time", 12, run_dir=scratch / f"{number}")
        ours.append(row["fps"])
        own.append(1000 * tools.CORES / row["video"]["cpu_ms"])
        bound.append(bound_fps(model, clip))
    loop("pyav", model, clip, 1, 0, scratch / "boxes.npy")
    wanted = np.load(scratch / "boxes.npy")
    found = [np.load(file)["boxes"] for file in scratch.glob("*/arrays/*-screened.npz")]
    equal = sum(np.array_equal(boxes, wanted) for boxes in found)
    return [
        ratio("FPS, against a plain loop of `VideoCapture`", ours, plain, 1),
        ratio("FPS, against the bound from its own stages' CPU time", ours, own, 0.9),
        ratio("FPS, against the bound from a one-thread loop's CPU time", ours, bound, 0.9),
        verdict(
            "Boxes, against the frames one by one",
            f"{len(wanted):,} boxes, identical in {equal} of {rounds} runs",
            "equal, and in order",
            len(wanted) > 0 and equal == rounds,
        ),
    ]


def cameras_on_mock_models(scratch):
    """The whole command, on an engine that sleeps."""
    nodes = "k = Constant<value_float=2.0>() y = Mul(x, k)"
    graph = f"g (float[1,3,32,32] x) => (float[1,3,32,32] y) {{ {nodes} }}"
    model, clip = write_onnx(scratch / "mock.onnx", graph), write_clip(scratch / "small.mp4")
    environment = make_mock_environment(scratch / "mocks")
    for ms, in_flight in MOCK_MODELS:
        right = int(1000 * in_flight / ms / MOCK_RATE)
        tried = range(max(1, right), right + 2)
        flags = (*mock_flags(environment, a={"real": 1, "ms": ms}), "--concurrency", in_flight)
        rows = pipeline(clip, model, *flags, "--time", 9 * len(tried), "--streams", *tried)
        found, limit = rows[0]["video"]["cameras"], rows[-1]["video"]["limit"]
        title = f"Cameras: a model of {ms} ms, {in_flight} in flight"
        yield verdict(
            title, f"{found}, limited by {limit}", right, (found, limit) == (right, "model")
        )


def cameras_on_mock_stages():
    """The command's own loops and rule, around each other stage in turn."""
    for slow, ms in MOCK_STAGES.items():
        unit, right = threading.Lock(), int(1000 / ms / MOCK_RATE)

        def step(stage, value, slow=slow, ms=ms, unit=unit):
            if stage == slow:
                with unit:
                    time.sleep(ms / 1000)
            return value

        def kept_up(streams, step=step):
            cameras = [lambda now: (step("decode", "picture"), now)] * streams
            prepare = [lambda value: step("prepare", value)] * streams
            stages = Stages(prepare, [list], lambda batch: step("postprocess", batch))
            flat_out = run_flat_out(stages, cameras, 0.3, 1)
            paced, _ = run_paced(stages, cameras, MOCK_RATE, 250, 0.2, 4)
            return streams, keeps_up([flat_out], paced, streams * MOCK_RATE)

        found = cameras_shown([kept_up(right), kept_up(right + 1)])
        yield verdict(f"Cameras: {slow} of {ms} ms", found, right, found == right)


def memory(model, clips, scratch):
    short, long = (
        json.loads(tools.output_of(sys.executable, "-c", PEAKS, clip, model, scratch / clip.stem))
        for clip in clips
    )
    for place, whose in ((1, "worker"), (2, "controller")):
        title = f"The {whose}'s peak memory, at {short[0]:,} and {long[0]:,} frames"
        found = f"{short[place]:.0f} and {long[place]:.0f} MiB"
        yield verdict(title, found, "no growth", long[place] <= short[place] * (1 + GROWTH))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of JPEGs")
    parser.add_argument("model", type=Path, help="yolox_nano.onnx")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--only", choices=("speed", "cameras", "memory"))
    parser.add_argument("--clips", type=Path, help="a folder that keeps the clips between calls")
    arguments, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        clips = [(arguments.clips or scratch) / name for name in ("short.mp4", "long.mp4")]
        if not clips[1].exists():
            clips[1].parent.mkdir(parents=True, exist_ok=True)
            make_clips(sorted(arguments.images.glob("*.jpg")), *clips)
        tools.print_machine()
        tools.print_header("", "Measured", "Target", "")
        if arguments.only in (None, "speed"):
            met += speed_and_boxes(arguments.model, clips[0], scratch, arguments.rounds)
        if arguments.only in (None, "cameras"):
            met += [*cameras_on_mock_models(scratch), *cameras_on_mock_stages()]
        if arguments.only in (None, "memory"):
            met += memory(arguments.model, clips, scratch)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
