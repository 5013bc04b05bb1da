"""The command, on a real engine."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.clips import write_clip
from support.pipelines import filter_model, red_finder, red_squares
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.pipeline.api import eval_detectors
from inferdyno.features.pipeline.render.terminal import reading_line, show_pipelines
from inferdyno.measuring.options import Settings
from inferdyno.render.wording import figure
from inferdyno.spec.pipeline import STAGES


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    red_squares(folder / "images")
    red_finder(folder / "red.onnx")
    filter_model(folder / "filter.onnx")
    return folder


@pytest.fixture(scope="module")
def run(place):
    base = inferdyno.ScenarioBuilder("=one").with_model(place / "red.onnx", model_type="yolo")
    base = base.with_iterations(6).with_warmup_runs(1)
    suite = inferdyno.Suite(place / "images", threads=1, time=0.3, output=place / "out")
    suite.add(
        base.build(), base.with_name("two").with_batch_size(2).with_image_format("png").build()
    )
    suite.add(base.with_name("large").with_resolution(128).build())
    return suite.run(
        annotations=place / "images", save_images=True, detailed_log=True, run_dir=place / "run"
    )


def test_stages_add_up_to_the_frame_rate_and_a_batch_counts_its_frames(run):
    for row, batch in zip(run.results, (1, 2), strict=False):
        assert (row.status, row.pipeline.head, row.output_error) == ("ok", "yolov8", 0)
        assert tuple(row.stages_ms) == STAGES
        assert min(row.stages_ms.values()) > 0
        assert row.fps == pytest.approx(1000 * batch / sum(row.stages_ms.values()))
        assert (row.pipeline.sustained.frames, row.detections) == (6 * batch, 6 * batch)
    assert inferdyno.read_run(run.run_dir).results == run.results


def test_a_broken_image_counts_toward_the_error_rate_alone(run):
    for row in run.results[:2]:
        assert (row.error_rate, row.accuracy.samples) == (0.25, 3)
        assert (row.accuracy.map, row.accuracy.map50) == pytest.approx((1, 1))
        assert "cut.jpg" in next(n.message for n in row.warnings if n.code == "broken-images")


def test_a_fixed_size_is_never_run_in_place_of_another(run):
    row = run.results[2]
    assert (row.status, row.fps, run.exit_status) == ("unsupported", None, 4)
    assert "64x64" in row.reason


def test_a_table_keeps_statuses_apart_and_its_heading_holds_for_every_row(run, capsys):
    one, two, large = run.results
    lossy = replace(two, actual=replace(two.actual, precision="int8"))
    show(show_pipelines(replace(run, results=(one, lossy, large))))
    heading, units, header, _, *rows = capsys.readouterr().out.splitlines()
    assert (heading, units.split()[1], "a frame" in header) == (
        "On onnxruntime, cpu, 1 thread",
        "detections",
        True,
    )
    assert rows[1].split()[:4] == ["two", "int8", "ok", "yolov8"]
    assert rows[2].index("unsupported") == header.index("status")


def test_each_confidence_is_a_scenario_and_min_map_is_a_gate(cli, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = json.loads((place / "images/instances.json").read_text())
    truth["annotations"][0]["bbox"] = [0, 0, 9, 9]
    Path("truth.json").write_text(json.dumps(truth))
    sources = ("--images", place / "images", "--model", place / "red.onnx")
    flags = ("--iterations", 3, "--threads", 1, "--time", 0.1, "--run-dir", "r")
    gate = ("--annotations", "truth.json", "--min-map", 0.9)
    status, shown, _ = cli("pipeline", *sources, "--confidence", "0.5,1", *flags, *gate)
    rows = inferdyno.read_run("r").results
    assert [(row.scenario, row.detections) for row in rows] == [
        ("red_64_jpeg_conf0.5", 3),
        ("red_64_jpeg_conf1", 0),
    ]
    assert (status, "below --min-map 0.9" in shown) == (1, True)

    manifest = Path("r/manifest.json")
    manifest.write_text(re.sub(r'("min_map": ?)0.9', r"\g<1>0.1", manifest.read_text()))
    assert inferdyno.read_run("r").exit_status == 0


def test_a_video_given_as_images_says_that_jpegs_are_timed(place, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", frames=3)
    run = inferdyno.pipeline(images=clip, model=place / "red.onnx", dry_run=True)
    (notice,) = (notice for notice in run.warnings if notice.code == "frames-as-images")
    assert "times JPEGs" in notice.message


def test_boxes_are_drawn_where_they_are(run):
    drawn = np.asarray(Image.open(Path(run.run_dir, "images/two/b.jpg")), int)
    assert drawn[50, 96, 0] < 200 < drawn[50, 110, 0]
    assert np.abs(drawn[50, 40] - (20, 20, 90)).max() < 10


def test_the_original_layouts_are_written(run, place):
    (results,) = (place / "out").glob("benchmark_results_????-??-??_??-??-??.json")
    one, _, large = json.loads(results.read_text())
    assert one["scenario"]["resolution"] == {"width": 64, "height": 64, "name": "64x64"}
    assert 0 < one["inference_duration"] < sum(one["stage_durations"].values())
    assert sum(one["stage_durations"].values()) <= one["total_duration"]
    assert one["memory_stats"]["sys_bytes"] >= one["memory_stats"]["alloc_bytes"] > 2**20
    assert (large["frames_per_second"], large["detection_count"]) == (None, None)

    def read(kind):
        (path,) = (place / "out").glob(f"benchmark_{kind}_*.csv")
        return list(csv.reader(path.read_text().splitlines()))

    header, first, *_ = read("summary")
    assert ",".join(header).startswith(
        "Scenario,Model,Resolution,Format,FPS,Total_Duration_ms,Avg_Memory_MB,Detections,Error_Rate"
    )
    assert first[:5] == ["'=one", "yolo", "64x64", "jpeg", f"{run.results[0].fps:.2f}"]
    assert [row[-1] for row in read("log")[1:]] == ["1"] * 6 + ["2"] * 6


def test_the_report_draws_stages_and_map(run, tmp_path):
    inferdyno.report(run.run_dir, output_dir=tmp_path, format="svg")
    assert "postprocess" in (tmp_path / "pipeline_stages.svg").read_text()
    assert ">two fp32<" in (tmp_path / "pipeline_map.svg").read_text()


def test_a_configuration_runs_streams_of_an_unknown_model(cli, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"test_images_path": "images", "model_paths": {"d-fine": "filter.onnx"}}
    config |= {"max_concurrency": 2, "output_dir": "mine", "engine": "onnx"}
    entry = {"model_type": "dfine", "resolution": {"width": 48, "height": 32}, "iterations": 5}
    (place / "config.json").write_text(json.dumps(config))
    (place / "scenarios.json").write_text(json.dumps({"scenarios": [entry]}))
    files = ("-config", place / "config.json", "-scenarios", place / "scenarios.json")
    status, shown, said = cli("pipeline", *files, "--threads", 1, "--time", 0.2, "--run-dir", "r")
    (row,) = inferdyno.read_run("r").results
    assert (status, row.concurrency, row.pipeline.sustained.frames) == (0, 2, 10), said
    assert (row.detections, row.inputs["images"].shape) == (None, (1, 3, 32, 48))
    assert "unknown-head" in [notice.code for notice in row.warnings]
    assert f"dfine_48x32_jpeg runs at {figure(row.throughput)} FPS over 2 streams" in shown
    assert shown.partition("warning")[0].count("FPS") == 1
    assert len(list(Path("mine").iterdir())) == 2


def test_a_timeout_ends_the_suite_and_keeps_its_folder(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = inferdyno.pipeline(
        images=place / "images", model=place / "red.onnx", iterations=10**9, timeout=2, threads=1
    )
    assert (run.results[0].status, run.finished, run.exit_status) == ("timeout", False, 4)
    assert Path(run.run_dir, "report.html").exists()
    (path,) = Path("benchmark_results").glob("*.json")
    assert json.loads(path.read_text())[0]["frames_per_second"] is None


def test_a_watch_raises_alerts_until_ctrl_c_ends_it(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readings = []

    def watch(reading):
        readings.append(reading)
        raise KeyboardInterrupt

    run = inferdyno.pipeline(
        images=place / "images", model=place / "red.onnx", watch=watch, min_fps=1e9, threads=1
    )
    assert [alert.code for alert in readings[0].alerts] == ["low-fps"]
    assert "decode" in reading_line(readings[0])
    assert (run.finished, run.exit_status) == (True, 1)
    assert run.results[0].throughput == pytest.approx(readings[0].fps)


def test_a_saved_run_gives_the_results_that_it_gave_then():
    folder = SAVED_RUNS / "pipeline"
    (saved,) = json.loads(folder.with_suffix(".json").read_text())["results"]
    (row,) = inferdyno.read_run(folder).results
    assert row.stages_ms == pytest.approx(saved["stages_ms"])
    assert (row.fps_low, row.throughput) == pytest.approx((saved["fps_low"], saved["throughput"]))
    assert (row.detections, row.accuracy.map) == (saved["detections"], saved["accuracy"]["map"])


@pytest.mark.large
def test_real_detectors_reach_their_published_map(shared_data, tmp_path):
    expected = json.loads((shared_data / "expected.json").read_text())["coco"]
    models = [str(shared_data / "models" / f"{name}.onnx") for name in expected]
    settings = Settings(time=1, threads=(1,), run_dir=tmp_path / "run")
    run = eval_detectors(models, shared_data / "coco", shared_data / "coco", None, settings)
    found = {row.model: row.accuracy.map for row in run.results}
    assert found == pytest.approx({name: e["map"] for name, e in expected.items()}, abs=0.015)
