"""Tiny real models and images for pipelines."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

SQUARES = {"a.png": (32, 0), "b.jpg": (96, 32), "inner/c.webp": (0, 32)}
"""Where each image of 128x64 has its red square of 32."""


def _save(path, nodes, shape, output, constants):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, output)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def red_finder(path):
    """A detector with YOLOv8's interface at 64x64. Each cell of 16 scores its own redness."""
    boxes = np.zeros((1, 5, 84), np.float32)
    down, across = np.indices((4, 4)).reshape(2, -1) * 16 + 8
    boxes[0, :4, 64:80] = across, down, np.full(16, 16), np.full(16, 16)
    redness = np.zeros((1, 3, 16, 16), np.float32)
    redness[0, 0], redness[0, 1] = 1 / 256, -1 / 256
    nodes = [
        helper.make_node("Conv", ["images", "redness"], ["cells"], strides=[16, 16]),
        helper.make_node("Reshape", ["cells", "flat"], ["scores"]),
        helper.make_node("Pad", ["scores", "pads"], ["padded"]),
        helper.make_node("Add", ["padded", "boxes"], ["output0"]),
    ]
    constants = {"redness": redness, "boxes": boxes, "flat": np.array([-1, 1, 16])}
    constants["pads"] = np.array([0, 4, 64, 0, 0, 4])
    return _save(path, nodes, ["batch", 3, 64, 64], ["batch", 5, 84], constants)


def filter_model(path):
    """It takes any size, and its output is no head's."""
    shape = ["batch", 3, "height", "width"]
    return _save(path, [helper.make_node("Relu", ["images"], ["output0"])], shape, shape, {})


def red_squares(folder):
    """The images, one that is cut short, and their COCO file, which is returned."""
    (folder / "inner").mkdir(parents=True)
    images, boxes = [], []
    for number, (name, (left, top)) in enumerate(SQUARES.items(), start=10):
        image = Image.new("RGB", (128, 64), (20, 20, 90))
        image.paste((255, 0, 0), (left, top, left + 32, top + 32))
        image.save(folder / name)
        images.append({"id": number, "file_name": name.rpartition("/")[2]})
        boxes.append({"image_id": number, "category_id": 7, "bbox": [left, top, 32, 32]})
    (folder / "cut.jpg").write_bytes((folder / "b.jpg").read_bytes()[:-60])
    images.append({"id": 99, "file_name": "cut.jpg"})
    fields = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "red"}]}
    (folder / "instances.json").write_text(json.dumps(fields))
    return folder / "instances.json"
