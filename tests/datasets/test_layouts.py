"""Classified images as Roboflow, Ultralytics and the Hub export them."""

import pytest

from inferdyno import UsageError
from inferdyno.datasets.labelled import Labelled, class_numbers
from inferdyno.datasets.layouts import read_labelled


def read(root, files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name] if isinstance(files, dict) else "")
    return read_labelled(root)


def numbered(root, files, outputs):
    data = read(root, files)
    numbers = class_numbers(data, outputs, "m")
    paths = ((data.folder / file).relative_to(root).as_posix() for file in data.files)
    return {path: numbers[name] for path, name in zip(paths, data.classes, strict=True)}


@pytest.mark.parametrize(
    ("scored", "others"),
    [
        ("val", ["train", "test"]),
        ("set/valid", ["set/train"]),
        ("Testing", ["Training"]),
        ("seg_test/seg_test", ["seg_train/seg_train"]),
    ],
)
def test_one_split_is_scored_and_numbered_by_the_classes_of_all(tmp_path, scored, others):
    files = [f"{split}/{name}/1.jpg" for split in others for name in ("ant", "bee", "cat")]
    wanted = {f"{scored}/ant/2.jpg": 0, f"{scored}/cat/2.jpg": 2}
    assert numbered(tmp_path, [*files, *wanted], 3) == wanted


def test_a_class_may_be_called_train(tmp_path):
    wanted = {"bus/1.jpg": 0, "test_tube/1.jpg": 1, "train/1.jpg": 2}
    assert numbered(tmp_path, list(wanted), 3) == wanted


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "_classes.csv",
            "filename, Ant, Unlabeled, bee, cat\na.jpg, 1, 0, 0, 0\nc.jpg, 0, 0, 0, 1",
        ),
        ("_classes.csv", "\ufeffFilename;ant;bee;cat\r\na.jpg;1;0;0\r\n;;;\r\nc.jpg;0;0;1\r\n"),
        ("metadata.csv", "file_name,label\na.jpg,0\nc.jpg,2.0\n"),
        ("metadata.jsonl", '{"file_name":"a.jpg","label":0}\n\n{"file_name":"c.jpg","label":[2]}'),
    ],
)
def test_a_splits_table_gives_its_classes(tmp_path, name, text):
    files = {f"valid/{name}": text, f"train/{name}": "", "README.txt": ""}
    assert numbered(tmp_path, files, 3) == {"valid/a.jpg": 0, "valid/c.jpg": 2}


def test_one_of_the_hubs_tables_may_list_every_split(tmp_path):
    files = {"metadata.csv": "file_name,label\ntrain/a.jpg,ant\ntest/b.jpg,bee\n"}
    assert numbered(tmp_path, files, 2) == {"test/b.jpg": 1}


def test_captions_leave_the_classes_to_the_folders(tmp_path):
    files = {"metadata.csv": "file_name,text\nant/1.jpg,An ant\n", "ant/1.jpg": "", "bee/1.jpg": ""}
    assert numbered(tmp_path, files, 2) == {"ant/1.jpg": 0, "bee/1.jpg": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a.jpg", "test/b.jpg"], "no folders of images that are named for classes"),
        (["images/a.jpg", "masks/a.png"], "no folders of images that are named for classes"),
        (["train/a.jpg", "valid/a.jpg", "valid/a.xml"], "Pascal VOC"),
        (["train/a.jpg", "valid/a.jpg", "valid/_annotations.csv"], "boxes in a CSV file"),
        (["data/test-00000-of-00001.parquet"], "Parquet"),
        ({"_classes.csv": "filename,a,b\nx.jpg,1,0\ny.jpg,1,1\n"}, "line 3: .* just one class"),
        ({"_classes.csv": "filename,a,note\nx.jpg,1,dark\n"}, "the column 'note'"),
        ({"metadata.jsonl": '{"file_name": "a.jpg", "label": [0, 1]}'}, "just one class"),
        ({"metadata.jsonl": '{"file_name": "a.jpg", "label": 0}\n{"file'}, "line 2: .* JSON"),
        ({"metadata.jsonl": '{"file_name": "a.jpg", "objects": {}}'}, "holds boxes"),
        ({"metadata.csv": "file_name,text\na.jpg,An ant\n"}, "gives no classes"),
    ],
)
def test_a_layout_that_is_not_understood_is_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize(
    ("names", "own", "numbers"),
    [
        (["cat", "dog"], ["dog", "cat"], [1, 0]),
        (["Sea_Lion"], ["tench, Tinca tinca", "sea lion, Otaria"], [1]),
        (["10", "2"], ["1", "10", "2"], [1, 2]),
        (["0", "1"], ["dog", "cat"], [0, 1]),
        (["n01443537", "n01440764"], ["tench", "goldfish"], [1, 0]),
        (["cats", "dog"], ["dog", "cat"], "The data has 'cats', and the classes of m are 'dog'"),
        (["crane"], ["crane", "crane"], "The data has 'crane'"),
    ],
)
def test_a_models_own_names_come_before_sorted_order(tmp_path, names, own, numbers):
    data = Labelled(tmp_path, names, names)
    if isinstance(numbers, str):
        with pytest.raises(UsageError, match=numbers):
            class_numbers(data, len(own), "m", own)
    else:
        assert [class_numbers(data, len(own), "m", own)[name] for name in names] == numbers


def test_a_list_of_classes_pairs_names_that_the_model_spells_otherwise(tmp_path):
    data = read(
        tmp_path, {"classes.txt": "dogs\ncats\n", "val/cats/1.jpg": "", "train/x/1.jpg": ""}
    )
    assert class_numbers(data, 2, "m", ["dog", "cat"]) == {"cats": 1}
