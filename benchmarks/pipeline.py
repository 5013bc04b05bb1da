"""The pipeline's own stages: against Pillow and NumPy, as a share of a frame, and in memory.

python benchmarks/pipeline.py JPEG_FOLDER YOLOV8N.onnx
"""

import io
import statistics
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tools import inferdyno_json, print_header, print_machine, print_row, timed

from inferdyno.spec.workload import Port
from inferdyno.stages.decoding import decode
from inferdyno.stages.tensors import Batch

SIDE, ROUNDS = 640, 7


def usual(data, letterbox):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    if letterbox:
        scale = SIDE / max(image.size)
        fitted = image.resize([round(side * scale) for side in image.size], Image.BILINEAR)
        image = Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
        image.paste(fitted, ((SIDE - fitted.width) // 2, (SIDE - fitted.height) // 2))
    else:
        image = image.resize((SIDE, SIDE), Image.BILINEAR)
    values = np.array(image).astype(np.float32) / 255.0
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None])


def compare_with_pillow(files):
    cv2.setNumThreads(0)
    images = [file.read_bytes() for file in files]
    print_header("JPEG to 640x640", "Pillow ms", "ours ms", "decoding ms", "ratio", "difference")
    for title, head in (("letterbox", "yolov8"), ("stretch", "dfine")):
        batch, letterbox = Batch(head, Port("x", (1, 3, SIDE, SIDE))), head == "yolov8"

        def ours(data, batch=batch):
            batch.normalise(*batch.resize(decode(data)), 0)
            return batch.tensor

        def theirs(data, letterbox=letterbox):
            return usual(data, letterbox)

        def each_ms(prepare):
            return 1e3 * statistics.fmean(timed(prepare, data)[1] for data in images)

        rounds = [[each_ms(way) for way in (theirs, ours, decode)] for _ in range(ROUNDS)]
        ratio = statistics.median(slow / fast for slow, fast, _ in rounds)
        gap = max(np.abs(ours(data) - theirs(data)).mean() for data in images)
        print_row(
            title, *(f"{value:.2f}" for value in (*np.median(rounds, 0), ratio)), f"{gap:.4f}"
        )


def pipeline(images, model, *flags):
    with tempfile.TemporaryDirectory() as output:
        sources = ("--images", images, "--model", model, "--output", output)
        return inferdyno_json("pipeline", *sources, "--threads", 2, *flags)["results"][0]


def share_outside_inference(folder, model):
    row = pipeline(folder, model, "--engine", "onnxruntime", "--iterations", 10, "--time", 6)
    stages = row["stages_ms"]
    print_header("FPS", *stages, "outside inference")
    outside = 1 - stages["inference"] / sum(stages.values())
    print_row(f"{row['fps']:.1f}", *(f"{ms:.2f}" for ms in stages.values()), f"{outside:.1%}")


def memory_by_images(files, model):
    print_header("images", "peak MiB", "growth MiB")
    for count in (25, 200):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                Path(folder, f"{number}.jpg").write_bytes(files[number % 25].read_bytes())
            alone = pipeline(folder, model, "--iterations", count, "--time", 0.5)["pipeline"]
        peak, growth = (alone["sustained"][f"memory_{key}_mib"] for key in ("peak", "growth"))
        print_row(count, f"{peak:.1f}", f"{growth:+.1f}")


if __name__ == "__main__":
    folder, model = sys.argv[1:]
    files = sorted(Path(folder).glob("*.jpg"))[:100]
    print_machine()
    compare_with_pillow(files)
    share_outside_inference(folder, model)
    memory_by_images(files, model)
