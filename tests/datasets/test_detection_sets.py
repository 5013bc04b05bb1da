"""Data sets of boxes as Ultralytics and Roboflow export them, and pairing their categories."""

import json

import pytest
from PIL import Image

from inferdyno import UsageError
from inferdyno.datasets import coco, frames
from inferdyno.datasets.detection import detection_set
from inferdyno.datasets.pairing import Category, category_ids, why_unpaired

BOX = "1 0.5 0.25 0.25 0.5\n"
PIXELS = (30, 0, 20, 20)


def write(root, files):
    """An image of 80x40 for None, and otherwise the text."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (80, 40)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def boxes_of(data):
    """By each image's file name, as a run finds them."""
    images, annotations = detection_set(data, None)
    truth = coco.read_annotations(annotations)
    names = {category.id: category.name for category in truth.categories}
    return {
        name.rpartition("/")[2]: [
            (names[box.category_id], tuple(round(value, 3) for value in box.bbox))
            for box in truth.annotations
            if box.image_id == image.id
        ]
        for name, image in coco.match_images(truth, list(frames.list_images(images))).items()
    }


def yolo_set(root, description, images="images/val", label=BOX):
    labels = images.replace("images", "labels")
    files = {f"{images}/a.b.jpg": None, f"{images}/empty.png": None, f"{labels}/a.b.txt": label}
    others = {"images/train/t.jpg": None, "labels/train/t.txt": BOX}
    return write(root, {"data.yaml": description, **files, **others})


@pytest.mark.parametrize(
    ("description", "images"),
    [
        ("train: images/train\nval: images/val\nnames:\n  1: pen\n  0: cup", "images/val"),
        ("val: ../valid/images\nnc: 2\nnames: ['cup', 'pen']\nroboflow: {}", "valid/images"),
        ("path: ../datasets/gone\nval: [images/val]\nnames: [cup, pen]", "images/val"),
        ("path: inner\nval: images/val\nnames: [cup, pen]", "inner/images/val"),
        ("val: /content/set-1/valid/images\nnames: [cup, pen]", "valid/images"),
        ("\ufeffVal: C:\\set\\valid\\images\r\nnames: [cup, pen]\r\n", "valid/images"),
        ("train: images/train\nval:\ntest: images/test\nnames: [cup, pen]", "images/test"),
        ("val: lists/val.txt\nnames: [cup, pen]", "images/val"),
        ("val: beside\nnames: [cup, pen]", "beside"),
    ],
)
def test_a_data_yaml_gives_the_same_boxes_however_it_is_written(tmp_path, description, images):
    root = yolo_set(tmp_path / "wrapper/set", description, images)
    write(root, {"lists/val.txt": "./images/val/a.b.jpg\n\n../images/val/empty.png\ngone.jpg\n"})
    for data in (root / "data.yaml", root, tmp_path):
        assert boxes_of(data) == {"a.b.jpg": [("pen", PIXELS)], "empty.png": []}


def test_a_splits_folder_chooses_that_split(tmp_path):
    yolo_set(tmp_path, "val: images/val\nnames: [cup, pen]")
    write(tmp_path, {"test/images/x.jpg": None, "test/labels/x.TXT": BOX})
    assert boxes_of(tmp_path / "images/train") == {"t.jpg": [("pen", PIXELS)]}
    assert boxes_of(tmp_path / "test") == {"x.jpg": [("pen", PIXELS)]}


@pytest.mark.parametrize(
    ("label", "more"),
    [
        ("1 0.375 0 0.625 0.1 0.5 0.5", ""),
        ("1 0.5 -0.02 0.625 0.25 0.5 0.5 0.375 0.25", ""),
        ("1 0.5 0.25 0.25 0.5 0.9 0.9 2 0 0 0", "kpt_shape: [2, 3]"),
        ("1 0.5 0.25 0.25 0.5 0.9 0.9", "kpt_shape: [1, 2]"),
        (f"\n{BOX}{BOX}\n", ""),
        ("1.0\t0.5  0.25 0.25 5e-1 \r\n".encode("utf-16"), ""),
    ],
)
def test_polygons_turned_boxes_and_poses_become_boxes(tmp_path, label, more):
    yolo_set(tmp_path, f"val: images/val\nnames: [cup, pen]\n{more}", label=label)
    assert boxes_of(tmp_path)["a.b.jpg"] == [("pen", PIXELS)]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "PNG", "TIFF"])
def test_labels_are_shares_of_the_upright_image(tmp_path, kind):
    yolo_set(tmp_path, "val: images/val\nnames: [cup, pen]")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 80)).save(tmp_path / "images/val/a.b.jpg", kind, exif=exif)
    assert boxes_of(tmp_path)["a.b.jpg"] == [("pen", PIXELS)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/val/a.b.txt": f"{BOX}2 0.5 0.5 0.1 0.1"}, "line 2: its class is 2"),
        ({"labels/val/a.b.txt": "1 40 10 20 20"}, "not shares of the image"),
        ({"labels/val/a.b.txt": "1 0,5 0,5 0,1 0,1"}, "other than numbers"),
        ({"labels/val/a.b.txt": "1 0.5 0.5 0.1 0.1 0.93"}, "four numbers"),
        ({"labels/val/a.b.txt": "1 nan 0.5 0.1 0.1"}, "not shares of the image"),
        ({"data.yaml": "val: x/images\nnames: [a]", "x/images/a.jpg": None}, "has labels"),
        ({"data.yaml": "val: val2017\nnames: [a]\ndownload: x.sh"}, "never run"),
        ({"data.yaml": "val: images/val\nnc: 3\nnames: [a, b]"}, "another `nc`"),
        ({"data.yaml": "val: images/val\nnames: {1: a, 2: b}"}, "numbered from 0"),
        ({"data.yaml": "val: images/val"}, "`names`"),
        ({"data.yaml": "names: [a, b]"}, "names no images"),
        ({"data.yaml": "val: images/val\nnames: [a, b\nnc: 2"}, "line 3, is not valid YAML"),
        ({"data.yaml": "val: !!python/name:os.getcwd ''"}, "not valid YAML"),
    ],
)
def test_a_yolo_set_that_is_not_understood_is_refused(tmp_path, files, message):
    write(yolo_set(tmp_path, "val: images/val\nnames: [cup, pen]"), files)
    with pytest.raises(UsageError, match=message):
        boxes_of(tmp_path)


def coco_text(image):
    box = {"image_id": 0, "category_id": 1, "bbox": PIXELS}
    categories = [{"id": 0, "name": "all"}, {"id": 1, "name": "pen", "supercategory": "all"}]
    images = [{"id": 0, "file_name": image}]
    return json.dumps({"images": images, "annotations": [box], "categories": categories})


def test_a_coco_export_is_scored_on_its_validation_split(tmp_path):
    for split in ("train", "valid", "test"):
        files = {f"{split}.jpg": None, "_annotations.coco.json": coco_text(f"{split}.jpg")}
        write(tmp_path / "roboflow" / split, files)
    for split in ("train2017", "val2017"):
        files = {f"annotations/instances_{split}.json": coco_text(f"{split}.jpg")}
        write(tmp_path / "coco", {**files, f"{split}/{split}.jpg": None})
    for data, image in {
        "roboflow": "valid.jpg",
        "roboflow/test": "test.jpg",
        "roboflow/train/_annotations.coco.json": "train.jpg",
        "coco": "val2017.jpg",
    }.items():
        assert boxes_of(tmp_path / data) == {image: [("pen", PIXELS)]}


def test_other_data_is_no_detection_set(tmp_path):
    write(
        tmp_path, {"val/cat/a.jpg": None, "train/cat/a.jpg": None, "ci.yml": "on: [", "a.csv": ""}
    )
    write(tmp_path, {"val/dog/a.jpg": None, "data.yaml": "val: val\nnames: [cat, dog]"})
    for data in ("", "val/cat", "a.csv", "absent"):
        assert detection_set(tmp_path / data, None) is None


def flat(*names, first=0):
    return [Category(number, name) for number, name in enumerate(names, first)]


def rooted(*names, root="things"):
    return [
        Category(0, root, "none"),
        *(Category(c.id, c.name, root) for c in flat(*names, first=1)),
    ]


@pytest.mark.parametrize(
    ("classes", "categories", "names", "ids"),
    [
        (2, rooted("cup", "pen"), (), {0: 1, 1: 2}),
        (3, rooted("cup", "pen"), (), {1: 1, 2: 2}),
        (4, rooted("cup", "pen"), (), {1: 1, 2: 2}),
        (None, rooted("cap", "pen"), (), {1: 1, 2: 2}),
        (2, rooted("cup", "pen", root="cup"), ("pen", "cup"), {0: 2, 1: 1}),
        (3, rooted("cup", "pen", root="cup"), ("cup", "cup", "pen"), {0: 0, 1: 1, 2: 2}),
        (3, flat("Hard-Hat", "vest"), ("vest", "person", "hard hat"), {2: 0, 0: 1}),
        (2, flat("a", "A"), ("A", "a"), {1: 0, 0: 1}),
        (2, flat("0", "1"), ("cup", "pen"), {0: 0, 1: 1}),
        (1, flat("pen"), ("item",), {0: 0}),
        (80, rooted("motorbike", "person"), (), {3: 1, 0: 2}),
        (91, flat("person", "stop sign"), (), {1: 0, 13: 1}),
        (2, flat("__background__", "cup", "pen"), (), {0: 1, 1: 2}),
    ],
)
def test_classes_are_paired_with_categories(classes, categories, names, ids):
    assert category_ids(classes, categories, names) == ids
    assert why_unpaired(classes, categories, names) is None


def test_cocos_eighty_in_another_order_are_paired_by_name():
    names = coco.class_names(80, ())
    ordered = sorted(names.values())
    assert {n: ordered[id_] for n, id_ in category_ids(80, flat(*ordered)).items()} == names


@pytest.mark.parametrize(
    ("classes", "categories", "names", "message"),
    [
        (2, flat("cup", "pencil"), ("cup", "pen"), "have 'pencil', and the model's"),
        (80, flat("helmet", "person"), (), "80 classes and the annotations 2"),
        (2, rooted("a", "b", "c"), (), "2 classes and the annotations 3"),
        (2, [], (), "no categories"),
    ],
)
def test_classes_are_never_paired_on_a_guess(classes, categories, names, message):
    assert category_ids(classes, categories, names) == {}
    assert message in why_unpaired(classes, categories, names)
