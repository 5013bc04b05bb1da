"""Heads, classes and preprocessing from a model's metadata and its graph."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from support.labelled import colour_model, quantized_colour_model
from support.model_files import save_onnx

from inferdyno import UsageError
from inferdyno.features.pipeline.inputs import fit_model
from inferdyno.models.heads import binary_threshold
from inferdyno.models.metadata import metadata_of
from inferdyno.models.preprocessing import preprocessing_for
from inferdyno.models.sources import open_model
from inferdyno.spec.pipeline import ScenarioSpec

CLASSIFIER = {"author": "Ultralytics", "task": "classify", "imgsz": [32, 32]}


def described(path, **said):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in said.items()})
    onnx.save(model, path)
    return path


def giving(path, *shapes, names=("a", "b")):
    """A model of 640x640 images, with outputs of these shapes."""
    names = names[: len(shapes)]
    outputs = ", ".join(f"float{list(s)} {n}" for n, s in zip(names, shapes, strict=True))
    nodes = "\n".join(f"{name} = Expand(m, {name}_shape)" for name in names)
    text = f"g (float[1,3,640,640] x) => ({outputs}) {{ m = ReduceMean<keepdims=0>(x)\n {nodes} }}"
    sizes = {f"{name}_shape": np.array(shape) for name, shape in zip(names, shapes, strict=True)}
    return save_onnx(path, text, **sizes)


def fitted(path):
    return fit_model(open_model(path), ScenarioSpec(""))


@pytest.mark.parametrize(
    ("shapes", "said", "head"),
    [
        ([(1, 7, 8400)], {"task": "detect"}, "yolov8"),
        ([(1, 8400, 7)], {"task": "detect"}, "yolov8"),
        ([(1, 300, 6)], {"task": "detect", "end2end": True}, "yolo-end2end"),
        ([(1, 3, 6)], {"task": "detect", "args": {"nms": True}}, "yolo-end2end"),
        ([(1, 300, 7)], {"task": "detect"}, "dfine-raw"),
        ([(1, 300, 6)], {"task": "detect", "head": "RTDETRDecoder"}, "dfine-raw"),
        ([(1, 39, 8400), (1, 32, 160, 160)], {"task": "segment"}, "yolov8"),
        ([(1, 300, 38), (1, 32, 160, 160)], {"task": "segment", "end2end": True}, "yolo-end2end"),
        ([(1, 58, 8400)], {"task": "pose"}, "yolov8"),
        ([(1, 20, 57)], {"task": "pose", "args": {"nms": True}}, "yolo-end2end"),
        ([(1, 8, 8400)], {"task": "obb"}, "yolo-obb"),
        ([(1, 3)], {"task": "classify"}, "yolo-classifier"),
        ([(1, 1, 640, 640)], {"task": "depth"}, "none"),
    ],
)
def test_ultralytics_metadata_decides_the_head(tmp_path, shapes, said, head):
    path = giving(tmp_path / "best.onnx", *shapes)
    fitting = fitted(
        described(path, author="Ultralytics", names={0: "a", 1: "it's", 2: "c"}, **said)
    )
    assert (fitting.head, fitting.metadata.names) == (head, ("a", "it's", "c"))


@pytest.mark.parametrize(
    ("shape", "nodes", "head"),
    [
        ([1, 8, 84], "t = Cos(x)", "yolo-obb"),
        ([1, 8, 84], "fixed = Cos(grid) t = Relu(x)", "yolov8"),
        ([1, 300, 6], "t = GridSample(x, grid)", "dfine-raw"),
        ([1, 300, 6], "t = Relu(x)", "yolo-end2end"),
    ],
)
def test_without_metadata_the_graph_tells_heads_of_one_shape_apart(tmp_path, shape, nodes, head):
    text = f"""g (float[1,3,64,64] x) => (float{shape} y) {{
        {nodes} m = ReduceMean<keepdims=0>(t) y = Expand(m, sizes) }}"""
    weights = {"grid": np.zeros((1, 1, 1, 2), np.float32), "sizes": np.array(shape)}
    assert fitted(save_onnx(tmp_path / "net.onnx", text, **weights)).head == head


def test_a_configuration_counts_only_if_it_is_such_a_detectors(tmp_path):
    config = {"model_type": "conditional_detr", "id2label": {"1": "pen", "0": "cup"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    fitting = fitted(giving(tmp_path / "detr.onnx", (1, 300, 2), (1, 300, 4)))
    assert (fitting.head, fitting.metadata.names) == ("detr-sigmoid", ("cup", "pen"))
    assert fitted(giving(tmp_path / "yolo.onnx", (1, 84, 8400))).metadata.classes is None


@pytest.mark.parametrize(("objectness", "head"), [("ones", "yolov6"), ("learned", "yolox")])
def test_yolov6_is_told_from_yolox_by_its_constant_objectness(tmp_path, objectness, head):
    text = f"""g (float[1,3,64,64] images) => (float[1,84,7] output) {{
        m = ReduceMean<keepdims=0>(images)
        learned = Mul(m, ones)
        boxes = Concat<axis=2>(learned, learned, learned, learned)
        scores = Concat<axis=2>(learned, learned)
        joined = Concat<axis=2>(boxes, {objectness}, scores)
        output = Identity(joined) }}"""
    path = save_onnx(tmp_path / "net.onnx", text, ones=np.ones((1, 84, 1), np.float32))
    assert fitted(path).head == head


def test_an_ultralytics_classifier_takes_its_own_size_and_plain_pixels(tmp_path):
    path = described(colour_model(tmp_path / "net.onnx", size="side"), **CLASSIFIER)
    steps = preprocessing_for(open_model(path), {})
    assert (steps.crop.height, steps.crop.resize, steps.mean, steps.std) == (32, 32, (0,), (1,))
    assert fitted(path).image_shape == (1, 3, 32, 32)
    with pytest.raises(UsageError, match="'pose', not 'classify'"):
        preprocessing_for(open_model(described(path, **CLASSIFIER | {"task": "pose"})), {})


@pytest.mark.parametrize(
    ("member", "spell"), [("metadata.json", json.dumps), ("temp_meta.txt", str), (None, None)]
)
def test_a_tflite_files_metadata_is_in_it_or_beside_it(tmp_path, member, spell):
    path = quantized_colour_model(tmp_path / "net.tflite")
    assert metadata_of(open_model(path)).task is None
    if member:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, spell(CLASSIFIER | {"names": {0: "b", 1: "a"}}))
    else:
        text = "author: Ultralytics\ntask: classify\nimgsz:\n- 32\n- 32\nnames:\n  0: b\n  1: a\n"
        (tmp_path / "metadata.yaml").write_text(text)
    said = metadata_of(open_model(path))
    assert (said.task, said.size, said.names) == ("classify", (32, 32), ("b", "a"))


@pytest.mark.parametrize("names", ["{0: 'class0', 1: 'class1'}", "{0: 'a'", "[[1]]", "open('x')"])
def test_names_that_say_nothing_are_not_used(tmp_path, names):
    path = described(colour_model(tmp_path / "net.onnx"), **CLASSIFIER, names=names)
    assert metadata_of(open_model(path)).names == ()


@pytest.mark.parametrize(
    ("ending", "threshold"),
    [
        ("y = Add(z, one)", 0),
        ("p = Sigmoid(z) y = Flatten(p)", 0.5),
        ("p = Sigmoid(z) y = Mul(p, one)", None),
        ("y = Relu(z)", None),
    ],
)
def test_the_graph_tells_a_probability_from_a_logit(tmp_path, ending, threshold):
    text = f"g (float[1,3] x) => (float[1,1] y) {{ z = MatMul(x, w) {ending} }}"
    weights = {"w": np.ones((3, 1), np.float32), "one": np.float32(1)}
    assert (
        binary_threshold(open_model(save_onnx(tmp_path / "a.onnx", text, **weights))) == threshold
    )
