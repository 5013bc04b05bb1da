"""`eval` on data sets and models as other tools export them, on a real engine."""

import json
import shutil

import numpy as np
import onnx
import pytest
from support.labelled import write_images
from support.model_files import save_onnx
from support.pipelines import SQUARES, red_finder, red_squares

import inferdyno

QUICK = {"engine": "onnxruntime", "threads": 1, "time": 0.2}


def binary_model(path, ending, **said):
    """Its logit is slightly above 0 for a red image, and far below for any other."""
    text = f"""g (float[1,3,16,16] x) => (float[1,1] y) {{
        mean = ReduceMean<keepdims=0>(x, axes)
        z = Gemm(mean, w, b)
        y = {ending}(z) }}"""
    weights = {"w": np.float32([[1], [0], [0]]), "b": np.float32([-0.6]), "axes": np.array([2, 3])}
    return described(save_onnx(path, text, **weights), task="classify", **said)


def described(path, **said):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"author": "Ultralytics", **said})
    onnx.save(model, path)
    return path


def red_pose(path):
    """`red_finder`'s score becomes the second of two classes, and a keypoint follows."""
    model = onnx.load(red_finder(path))
    graph = model.graph
    graph.node[-1].output[0] = "found"
    graph.node.append(onnx.helper.make_node("Pad", ["found", "one_row"], ["with_zeros"]))
    graph.node.append(onnx.helper.make_node("Gather", ["with_zeros", "rows"], ["output0"], axis=1))
    for name, values in {"one_row": [0, 0, 0, 0, 1, 0], "rows": [0, 1, 2, 3, 5, 4, 0, 1]}.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(values), name))
    graph.output[0].type.tensor_type.shape.dim[1].dim_value = 8
    onnx.save(model, path)
    return described(path, task="pose", names="{0: 'blue', 1: 'red'}")


@pytest.fixture
def splits(tmp_path):
    for split in ("train", "val"):
        write_images(tmp_path / "set" / split, names=("hot", "mild", "cold"))
        shutil.rmtree(tmp_path / "set" / split / "cold")
    return tmp_path / "set"


def test_a_lone_probability_or_logit_is_scored_by_the_models_own_classes(splits, tmp_path):
    models = [
        binary_model(tmp_path / f"{ending}.onnx", ending, names="{0: 'mild', 1: 'hot'}")
        for ending in ("Sigmoid", "Identity")
    ]
    run = inferdyno.eval(*models, data=splits, run_dir=tmp_path / "run", **QUICK)
    assert [(row.accuracy.samples, row.accuracy.top1) for row in run.results] == [(8, 1), (8, 1)]


def test_a_lone_score_of_no_known_kind_is_refused(splits, tmp_path):
    model = binary_model(tmp_path / "net.onnx", "Relu")
    with pytest.raises(inferdyno.UsageError, match="probability or a logit"):
        inferdyno.eval(model, data=splits, run_dir=tmp_path / "run", **QUICK)


def test_an_archive_of_yolos_layout_is_paired_with_the_models_names(tmp_path):
    red_squares(tmp_path / "set/valid/images").with_name("cut.jpg").unlink()
    for name, (left, top) in SQUARES.items():
        label = (tmp_path / "set/valid/labels" / name).with_suffix(".txt")
        label.parent.mkdir(exist_ok=True)
        label.write_text(f"0 {(left + 16) / 128} {(top + 16) / 64} 0.25 0.5")
    (tmp_path / "set/data.yaml").write_text("val: ../valid/images\nnc: 1\nnames: ['Red']\n")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "set")
    model = red_pose(tmp_path / "pose.onnx")
    (row,) = inferdyno.eval(model, data=archive, run_dir=tmp_path / "run", **QUICK).results
    assert (row.accuracy.samples, row.accuracy.map) == (3, pytest.approx(1))


def test_cocos_boxes_as_text_labels_in_another_order_give_the_same_map(shared_data, tmp_path):
    truth = json.loads((shared_data / "coco/annotations/instances_val2017.json").read_text())
    categories = sorted(truth["categories"], key=lambda category: category["name"])
    numbers = {category["id"]: number for number, category in enumerate(categories)}
    shutil.copytree(shared_data / "coco/val2017", tmp_path / "images")
    (tmp_path / "labels").mkdir()
    images = {image["id"]: image for image in truth["images"]}
    for box in (box for box in truth["annotations"] if not box["iscrowd"]):
        image = images[box["image_id"]]
        corner, size = np.reshape(box["bbox"], (2, 2)) / (image["width"], image["height"])
        with (tmp_path / "labels" / image["file_name"]).with_suffix(".txt").open("a") as file:
            print(numbers[box["category_id"]], *(corner + size / 2), *size, file=file)
    (tmp_path / "data.yaml").write_text(f"val: images\nnames: {[c['name'] for c in categories]}")
    model, data = shared_data / "models/yolov8n_int8.onnx", tmp_path / "data.yaml"
    (row,) = inferdyno.eval(model, data=data, run_dir=tmp_path / "run", **QUICK).results
    expected = json.loads((shared_data / "expected.json").read_text())["coco"]["yolov8n_int8"]
    assert row.accuracy.map == pytest.approx(expected["map"], abs=0.005)
