"""Scenarios, their files, their images and their annotations, without measuring."""

import json

import cv2
import numpy as np
import pytest
from support.pipelines import red_finder, red_squares

import inferdyno
from inferdyno.datasets import coco, frames
from inferdyno.features.pipeline.analysis import keeps_growing
from inferdyno.features.pipeline.plan import Job, _time_cap_s
from inferdyno.features.pipeline.presets import from_presets
from inferdyno.features.pipeline.scenario_files import read_config, read_scenarios
from inferdyno.stages.decoding import decode, stored_format


def test_a_scenario_file_gives_each_of_its_fields(tmp_path):
    entry = {"name": "small", "model_type": "yolo", "model_path": "m.onnx", "image_format": "png"}
    entry |= {"resolution": {"width": 96, "height": 64, "name": "96x64"}}
    entry |= {"batch_size": 2, "iterations": 7, "warmup_runs": 3}
    path = tmp_path / "scenarios.json"
    path.write_text(json.dumps({"name": "Ours", "description": "Any words", "scenarios": [entry]}))
    (scenario,) = read_scenarios(path)
    assert (scenario.name, scenario.resolution, scenario.image_format) == ("small", (96, 64), "png")
    assert (scenario.batch_size, scenario.iterations, scenario.warmup_runs) == (2, 7, 3)


def test_the_original_files_are_read_unchanged(shared_data):
    folder = shared_data / "scenarios"
    (scenario,) = read_scenarios(folder / "scenarios.json")
    assert (scenario.resolution, scenario.iterations, scenario.warmup_runs) == ((416, 416), 50, 5)
    assert list(read_config(folder / "config.json").model_paths) == ["yolo", "dfine"]
    assert read_config(folder / "config_video.json").engine == "openvino"


@pytest.mark.parametrize(
    ("flag", "fields", "message"),
    [
        ("-config", {"max_concurency": 2}, "'max_concurency'. Did you mean 'max_concurrency'?"),
        ("-config", {"max_concurrency": -1}, "concurrency is -1"),
        ("-config", [], "Expected `object`"),
        ("-scenarios", {"scenarios": [{}, {"warmup": 1}]}, "scenario 2, has the unknown key"),
        ("-scenarios", [{"resolution": {"widht": 1}}], "Did you mean 'width'?"),
        ("-scenarios", [{"iterations": "many"}], "scenarios[0].iterations"),
        ("-scenarios", [{"name": "a"}], "'a' has no model"),
        ("-scenarios", [{"model_path": "m", "image_format": "wepb"}], "Did you mean 'webp'?"),
        ("-scenarios", [{"model_path": "m", "batch_size": 0}], "batch size is 0"),
        ("-scenarios", {"scenarios": []}, "lists no scenarios"),
    ],
)
def test_a_mistake_in_a_file_is_named(cli, tmp_path, monkeypatch, flag, fields, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file.json").write_text(json.dumps(fields))
    status, _, said = cli("pipeline", flag, "file.json")
    assert (status, message in said) == (2, True), said
    assert [path.name for path in tmp_path.iterdir()] == ["file.json"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-model m.onnx", "with --images"),
        ("-images . -quick", "Name a model"),
        ("-images empty -model m.onnx", "holds no images"),
        ("-images images/cut.jpg -model m.onnx", "truncated"),
        ("-images images -model m.onnx --annotations m.onnx", "not a COCO file"),
        ("-timeout soon", "30m"),
        ("--resolution big", "640x384"),
    ],
)
def test_a_bad_flag_is_one_message(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    red_finder(tmp_path / "m.onnx")
    red_squares(tmp_path / "images")
    (tmp_path / "empty").mkdir()
    status, _, said = cli("pipeline", *flags.split())
    assert (status, message in said) == (2, True), said
    assert not (tmp_path / "inferdyno-runs").exists()


def test_presets_have_the_original_sizes_and_share_their_scenarios():
    def made(*names):
        found = from_presets(names, [("yolo", "m")], (), (), ())
        return [(s.resolution[0], s.image_format, s.iterations, s.warmup_runs) for s in found]

    assert made("quick") == [(416, "jpeg", 50, 5), (640, "jpeg", 50, 5)]
    assert [entry[0] for entry in made("resolutions")] == [224, 416, 512, 640, 1024]
    assert made("formats") == [(416, kind, 100, 10) for kind in ("jpeg", "webp", "png")]
    assert len(made("comprehensive", "formats")) == 15


@pytest.mark.parametrize(
    ("time_s", "timeout_s", "cap_s"),
    [(None, 3600, None), (None, 6, 3), (60, 3600, 60), (60, 90, 45)],
)
def test_a_timeout_never_lengthens_measuring(time_s, timeout_s, cap_s):
    assert _time_cap_s(Job((), None, None, time_s=time_s, timeout_s=timeout_s), 2) == cap_s


def test_a_builder_is_not_changed_by_its_steps():
    base = inferdyno.ScenarioBuilder("a").with_model("m.onnx").with_engine("ONNX")
    assert base.with_resolution(640, 384).build().resolution == (640, 384)
    assert (base.build().resolution, base.build().engine) == (None, "onnxruntime")
    with pytest.raises(inferdyno.UsageError, match="iterations of the scenario 'a' is 0"):
        base.with_iterations(0).build()


def test_images_are_transcoded_unless_they_are_in_the_format(tmp_path):
    red_squares(tmp_path / "images")
    listed = frames.list_images(tmp_path / "images")
    made = frames.from_images(listed, ["jpeg", "png", None], tmp_path / "made", lambda _: None)
    for kind in ("jpeg", "png"):
        assert [stored_format(f.read_bytes()) for f in made[kind].files.values()] == [kind] * 3
        assert list(made[kind].broken) == ["cut.jpg"]
    assert made["jpeg"].files["b.jpg"] == listed["b.jpg"]
    assert made[None].files.items() < listed.items()


def test_a_video_gives_frames_from_its_whole_length(tmp_path):
    path = tmp_path / "clip.avi"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for number in range(20):
        video.write(np.full((48, 64, 3), 10 * number, np.uint8))
    video.release()
    files = frames.from_video(path, 4, ["webp"], tmp_path / "made", lambda _: None)["webp"].files
    greys = [decode(file.read_bytes()).mean() for file in files.values()]
    assert greys == pytest.approx([0, 50, 100, 150], abs=4)
    path.write_bytes(b"no video")
    with pytest.raises(inferdyno.UsageError, match="No frame"):
        frames.from_video(path, 4, ["webp"], tmp_path / "made", lambda _: None)


@pytest.mark.parametrize(
    ("classes", "ids", "pairs"),
    [
        (80, [1, 13, 90], {0: 1, 11: 13, 79: 90}),
        (None, [1, 13, 90], {0: 1, 11: 13, 79: 90}),
        (91, [1, 13, 90], {1: 1, 13: 13, 90: 90}),
        (3, [1, 13, 90], {0: 1, 1: 13, 2: 90}),
        (None, [0, 1], {0: 0, 1: 1}),
    ],
)
def test_classes_are_paired_with_categories(classes, ids, pairs):
    assert pairs.items() <= coco.category_ids(classes, list(map(coco.Category, ids))).items()


def test_cocos_classes_find_their_categories_by_name_whatever_the_ids():
    categories = [coco.Category(1, "car"), coco.Category(2, "Person")]
    assert coco.category_ids(80, categories) == {2: 1, 0: 2}


def test_only_memory_that_keeps_growing_is_a_leak():
    steps = np.arange(40)
    assert keeps_growing((100 + 0.3 * steps + 9 * (steps % 2)).tolist())
    assert not keeps_growing(np.minimum(100 + 5 * steps, 170).tolist())
    assert not keeps_growing((100 + 9 * (steps % 3)).tolist())
    assert not keeps_growing([100, 200, 300, 400])
