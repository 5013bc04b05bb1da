"""A clip's frames one by one, through ONNX Runtime and YOLOX's stages, with nothing overlapped.

python benchmarks/video_loops.py {opencv,pyav} MODEL CLIP THREADS SPINNING [BOXES.npy]
"""

import json
import sys
import time

import av
import cv2
import numpy as np
import onnxruntime
from av.video.reformatter import VideoReformatter

from inferdyno.spec.workload import Port
from inferdyno.stages.heads import Head
from inferdyno.stages.tensors import Batch

WARM_FRAMES = 15


def opencv(clip):
    capture = cv2.VideoCapture(clip)
    while (image := capture.read()[1]) is not None:
        yield image


def pyav(clip):
    """On one thread, so that its CPU time holds no waiting on others."""
    cv2.setNumThreads(0)
    reformatter = VideoReformatter()
    with av.open(clip) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for frame in file.decode(video=0):
            yield reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()


def main(reader, model, clip, threads, spinning, boxes_file=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
    session = onnxruntime.InferenceSession(model, options)
    (port,) = session.get_inputs()
    batch = Batch("yolox", Port(port.name, tuple(port.shape)))
    head, found = Head("yolox", ["output"], batch.size), []
    for number, image in enumerate({"opencv": opencv, "pyav": pyav}[reader](clip)):
        pixels, fit = batch.resize(image)
        batch.normalise(pixels, fit, 0)
        found.append(head.detect(session.run(None, {port.name: batch.tensor}), 0, fit, 0.5, 0.4))
        if number == WARM_FRAMES - 1:
            began, began_cpu = time.perf_counter(), time.process_time()
    seconds, cpu_s = time.perf_counter() - began, time.process_time() - began_cpu
    frames = len(found) - WARM_FRAMES
    print(json.dumps({"fps": frames / seconds, "cpu_ms": 1000 * cpu_s / frames}))
    if boxes_file:
        numbers = np.repeat(np.arange(len(found)), list(map(len, found)))
        np.save(boxes_file, np.column_stack([numbers, np.concatenate(found)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
