"""Folders from macOS and Windows, with their clutter and their extensions in capitals."""

import json
import shutil
import tarfile

import pytest
from support import profile_files
from support.labelled import write_images
from support.pipelines import red_squares
from support.reports import HEADER

import inferdyno
from inferdyno.datasets import coco, frames
from inferdyno.datasets.labelled import class_numbers
from inferdyno.features.eval.labelled import open_data
from inferdyno.measuring.options import Settings

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        \0\2" + bytes(60)


def cluttered(folder):
    """Every file gets its extension in capitals and its AppleDouble twins."""
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        if path.is_dir():
            for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
                (path / name).write_bytes(APPLE_DOUBLE)
        else:
            path = path.rename(path.with_suffix(path.suffix.upper()))
            for parent in (path.parent, folder / "__MACOSX" / path.parent.relative_to(folder)):
                parent.mkdir(parents=True, exist_ok=True)
                (parent / f"._{path.name}").write_bytes(APPLE_DOUBLE)
    return folder


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return cluttered(folder)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("inferdyno.measuring.measure.write_page", lambda *_, **__: None)


def test_compare(model, mock_env, tmp_path):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        shutil.copy(model, side)
        cluttered(tmp_path / side)
    run = inferdyno.compare("old", "new", env=mock_env, engine="a", dry_run=True)
    assert ([row.model for row in run.results], run.warnings) == (["old/double", "new/double"], ())


@pytest.mark.parametrize("sources", [(), (".",), ("*",)])
def test_report(tmp_path, monkeypatch, sources):
    monkeypatch.setattr("inferdyno.features.report.api.write_report", lambda *_, **__: [])
    with tarfile.open("other.tar.gz", "w:gz") as tar:
        tar.add(__file__, "no-run.py")
    written(tmp_path, {"a.csv": f"{HEADER}\npc,,ONNX,CPU,relu,64,1.5,,,,{{}}\n"})
    (run,) = inferdyno.report(*sources).runs
    assert run.results[0].latency_ms.mean == 1.5


@pytest.mark.parametrize("packed", [False, True])
def test_eval(tmp_path, packed):
    write_images(tmp_path / "all/set", names=("red", "green", "blue"))
    folder = written(tmp_path / "all", {"set/classes.txt": "red\ngreen\nblue\n"})
    data = open_data(shutil.make_archive("a", "zip", folder) if packed else "all", Settings())
    assert (len(data.files), class_numbers(data, 3, "m")) == (12, {"red": 0, "green": 1, "blue": 2})


def test_eval_with_a_manifest(tmp_path):
    write_images(tmp_path / "set/images")
    written(tmp_path / "set", {"Manifest.csv": "rel_path,label\nimages/0/0.PNG,7\n"})
    assert open_data("set", Settings()).classes == ["7"]


def test_pipeline(tmp_path):
    truth = json.loads(red_squares(tmp_path / "images").read_text())
    written(tmp_path / "coco", {"Annotations/boxes.json": json.dumps(truth)})
    names = list(frames.list_images(cluttered(tmp_path / "images")))
    assert names == ["a.PNG", "b.JPG", "cut.JPG", "inner/c.WEBP"]
    matched = coco.match_images(coco.read_annotations(tmp_path / "coco"), names)
    assert matched.keys() >= {"a.PNG", "b.JPG", "inner/c.WEBP"}


def test_conv_import(tmp_path):
    names = ("cudnn/nvprof_comp_8_8_8_1", "cudnn/.ipynb_checkpoints/nvprof_comp_8_8_8_1-checkpoint")
    folder = written(tmp_path / "logs", {f"{n}.txt": profile_files.NVPROF_OLD for n in names})
    (row,) = inferdyno.conv_import(folder, iterations=2).results
    assert (row.library, row.status) == ("cudnn", "ok")


def test_profile(tmp_path):
    files = {"table.txt": profile_files.DRP_TABLE, "inner/relay_log.txt": profile_files.RELAY}
    folder = written(tmp_path / "board", files)
    matched = [path for path in folder.iterdir() if path.is_file()]
    (folder / "inner/relay_log.TXT").rename(folder / "relay_log.TXT")
    (profile,) = inferdyno.profile(*matched).profiles
    assert (profile.total_ms, profile.split_by) == (16, ("nn.softmax",))
    with pytest.raises(inferdyno.UsageError, match=r"is a folder\. Name the profiles in it"):
        inferdyno.profile(folder)
