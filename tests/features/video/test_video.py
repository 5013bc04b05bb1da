"""`pipeline --video`, on a real engine and real clips."""

import csv
import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from faster_coco_eval import COCO
from onnx import numpy_helper
from support.clips import packet_places, set_matrix, square, write_clip
from support.pipelines import red_finder, red_squares
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.datasets.clips import open_clip
from inferdyno.features.video.outputs import draw_clip
from inferdyno.spec.video import VIDEO_STAGES


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    red_finder(folder / "red.onnx")
    write_clip(folder / "street.mp4")
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def play(place, **given):
    usual = {"video": place / "street.mp4", "model": place / "red.onnx", "threads": 1, "time": 0.2}
    return inferdyno.pipeline(**usual | given)


def codes(row):
    return [notice.code for notice in row.warnings]


def boxes_in(folder):
    (path,) = Path(folder).glob("*.json")
    coco = json.loads(path.read_text())
    return coco, [(box["image_id"], *box["bbox"]) for box in coco["annotations"]]


@pytest.fixture(scope="module")
def run(place):
    saved = {"save_detections": True, "save_video": place / "drawn", "output": place / "out"}
    return play(place, streams=[4, 1], time=0.5, run_dir=place / "run", **saved)


def test_a_row_names_its_decoder_and_has_each_figure(run):
    assert run.exit_status == 0
    for row, streams in zip(run.results, (1, 4), strict=True):
        video = row.video
        assert (row.status, row.scenario) == ("ok", f"red_64_street_x{streams}")
        assert (video.clip.codec, video.decoder, video.frame_rate) == ("h264", "h264", 25)
        assert (video.frames, video.lost_frames, row.detections) == (30, 0, 30)
        assert tuple(video.stages) == VIDEO_STAGES
        assert video.stages["decode"].threads == row.pipeline.scenario.batch_size == streams
        assert video.stages[video.limit].busy_share == max(
            stage.busy_share for stage in video.stages.values()
        )
        assert (row.fps > 0, row.throughput, video.paced.offered) == (True, None, 4 * streams)
        assert row.latency_ms.max >= 40  # A frame's packet comes before the B-frames shown first.
    assert inferdyno.read_run(run.run_dir).results == run.results


def test_a_short_trial_claims_no_camera(run):
    assert not any(row.video.keeps_up or row.video.cameras for row in run.results)
    assert "keeps up with" not in " ".join(run.answer)


def test_every_frames_boxes_are_written_in_order(run):
    coco, boxes = boxes_in(Path(run.run_dir, "detections"))
    assert boxes == [(number, *square(number), 32, 32) for number in range(30)]
    saved = json.loads((SAVED_RUNS.parent / "files/format-1/detections.json").read_text())
    assert (coco["info"], coco["categories"]) == (saved["info"], saved["categories"])
    last = {"id": 29, "file_name": "frame-000029.jpg", "width": 128, "height": 64, "seconds": 1.16}
    assert coco["images"][-1] == last == saved["images"][-1]
    assert coco["annotations"][0].keys() >= saved["annotations"][0].keys()
    assert len(COCO(coco).loadRes(coco["annotations"]).anns) == 30


def test_the_clip_is_written_with_its_boxes(run, place):
    with av.open(str(place / "drawn/red_64_street.mp4")) as file:
        drawn = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode()]
    assert [time for time, _ in drawn] == pytest.approx(np.arange(30) / 25)
    for number, (_, image) in enumerate(drawn):
        left, top = square(number)
        assert image[top + 24, left, 1] > 30 > image[top + 24, left + 16, 1]


def test_a_clip_that_slows_down_is_written_at_its_whole_length():
    times_ms = [*range(0, 400, 40), *range(400, 4400, 400)]
    clip = open_clip(write_clip(Path("slows.mkv"), times_ms=times_ms))
    frames = np.array([(ms / 1000, 128, 64) for ms in times_ms])
    assert list(draw_clip(Path("drawn.mp4"), clip, frames, np.empty((0, 7)), {}))[-1] == 20
    with av.open("drawn.mp4") as file:
        assert file.duration / av.time_base >= 4


def test_the_summary_the_report_and_the_frame_show_the_video(run, place, tmp_path):
    (path,) = (place / "out").glob("*.csv")
    _, row = csv.DictReader(path.read_text().splitlines())
    assert (row["Streams"], row["Decoder"], row["FPS"]) == (
        "4",
        "h264",
        f"{run.results[1].fps:.2f}",
    )
    inferdyno.report(run.run_dir, output_dir=tmp_path, format="svg")
    assert "100 needed" in (tmp_path / "video_fps.svg").read_text()
    page = Path(run.run_dir, "report.html").read_text()
    assert ("Dropped frames" in page, "Run alone" in page) == (True, False)
    assert run.results_frame()["video_streams"].tolist() == [1, 4]


def test_a_damaged_phone_clip_gives_upright_boxes_and_counts_what_it_lost(cli, place):
    path = set_matrix(write_clip(Path("phone.mp4")), 0, 1, -1, 0)
    path.write_bytes(path.read_bytes()[: packet_places(path)[20][0] + 9])
    flags = ("--threads", 2, "--time", 0.2, "--batch-size", 3, "--min-fps", 1e9, "--run-dir", "r")
    status, shown, _ = cli(
        "pipeline", "--video", path, "--model", place / "red.onnx", *flags, "--save-detections", "d"
    )
    (row,) = inferdyno.read_run("r").results
    assert (status, row.concurrency, row.video.frames, row.video.lost_frames) == (1, 2, 20, 10)
    assert row.error_rate == pytest.approx(1 / 3)
    assert {"damaged-video", "low-fps"} <= set(codes(row))
    turned = [(n, 32 - square(n)[1], square(n)[0], 32, 32) for n in range(20)]
    assert boxes_in("d")[1] == turned
    assert "phone.mp4: 64x128 H.264 at 25 FPS, decoder h264" in shown
    assert "gave 20 frames of 30, and lost 10" in " ".join(shown.split())


def test_a_model_that_fails_on_a_batch_gets_its_frames_one_at_a_time(place):
    model = onnx.load(place / "red.onnx")
    (flat,) = (tensor for tensor in model.graph.initializer if tensor.name == "flat")
    flat.CopyFrom(numpy_helper.from_array(np.array([1, 1, 16]), "flat"))
    onnx.save(model, "single.onnx")
    said = []
    run = play(place, model="single.onnx", streams=4, concurrency=2, frames=5, progress=said.append)
    assert any(step.message.startswith("Measuring 1 case,") for step in said)
    (row,) = run.results
    assert (run.exit_status, row.pipeline.scenario.batch_size, row.video.frames) == (0, 1, 5)
    assert ("no-batches" in codes(row), row.output_error) == (True, 0)
    assert "outputs-unchecked" not in codes(row)


def test_the_first_frames_are_those_shown_first_and_not_those_stored_first(place):
    (row,) = play(place, frames=3, save_detections="d").results
    assert boxes_in("d")[1] == [(number, *square(number), 32, 32) for number in range(3)]
    assert (row.video.frames, row.video.lost_frames, "damaged-video" in codes(row)) == (3, 0, False)


def test_an_interrupted_run_resumes_but_not_on_another_clip(place):
    def interrupt(progress):
        if progress.message.startswith("Detecting"):
            raise KeyboardInterrupt

    clip = Path(shutil.copy(place / "street.mp4", "copy.mp4"))
    with pytest.raises(inferdyno.Interrupted) as stopped:
        play(place, video=clip, run_dir="r", progress=interrupt, save_detections="d")
    (before,) = stopped.value.run.results
    write_clip(clip, frames=8)
    with pytest.raises(inferdyno.UsageError, match="gone or has changed"):
        inferdyno.pipeline(resume=True, run_dir="r")
    shutil.copy(place / "street.mp4", clip)
    (after,) = inferdyno.pipeline(resume=True, run_dir="r").results
    assert (before.video.frames, after.video.frames, after.fps) == (None, 30, before.fps)
    assert len(boxes_in("d")[1]) == 30


def test_a_timeout_leaves_no_claim_and_says_how_to_go_on(place):
    run = play(place, timeout=0.001)
    (row,) = run.results
    assert (row.status, run.exit_status, "add --resume" in row.reason) == ("timeout", 4, True)


def test_a_dry_run_lists_a_row_for_each_confidence_and_number_of_streams(place):
    run = play(place, streams=[1, 8], confidence=[0.25, 0.5], time=None, dry_run=True)
    assert [(row.scenario, row.pipeline.scenario.batch_size) for row in run.results] == [
        (f"red_64_conf{confidence}_street_x{streams}", streams)
        for confidence in (0.25, 0.5)
        for streams in (1, 8)
    ]
    assert 80 < run.estimate_s < 120


def test_the_estimate_allows_for_a_slow_cameras_few_frames(place):
    assert play(place, frame_rate=0.1, time=None, dry_run=True).estimate_s > 4 * 50


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"streams": 0}, "from 1 to 256"),
        ({"decoder": "nvidia"}, "no decoder 'nvidia'"),
        ({"decoder": "auto:1"}, "as in cuda:1"),
        ({"frame_rate": 5000}, "from 0.1 to 1000"),
        ({"save_video": "out.mp4"}, "--save-video takes a folder"),
        ({"save_detections": "out.json"}, "such as out/"),
        ({"deadline": -1}, "--deadline is -1"),
        ({"iterations": 5}, "--video does not take --iterations"),
        ({"energy": True}, "--video does not take --energy"),
        ({"images": "."}, "drop --images"),
        ({"annotations": "a.json"}, "folder with --images"),
        ({"min_map": 0.3}, "--min-map needs true boxes"),
        ({"min_map": 30}, "from 0 to 1"),
        ({"video": None, "images": ".", "streams": 2}, "--streams is for real video"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_made(place, given, message):
    with pytest.raises(inferdyno.UsageError, match=re.escape(message)):
        play(place, **given)
    assert not list(Path().rglob("manifest.json"))


@pytest.mark.route
def test_cameras_that_keep_up_are_claimed_and_absent_hardware_gives_no_time(place):
    run = play(place, decoder=["software", "dxva2"], frame_rate=5, deadline=5000, time=20)
    software, hardware = run.results
    assert (software.video.keeps_up, software.video.cameras, software.fps_low > 0) == (
        True,
        1,
        True,
    )
    assert "keeps up with 1 camera of 128x64 H.264 at 5 FPS" in run.answer[0]
    assert (hardware.status, hardware.fps, run.exit_status) == ("unavailable", None, 4)


@pytest.mark.route
def test_annotated_images_give_each_row_one_map_for_the_gate(place):
    annotations = red_squares(Path("images"))
    run = play(place, images="images", annotations=annotations, streams=[1, 2], batch_size=1)
    assert [row.accuracy.map for row in run.results] == pytest.approx([1, 1])
    assert Path(run.run_dir, "events.jsonl").read_text().count('"detected"') == 1


@pytest.mark.route
def test_a_fleet_is_sent_the_clip_and_answers_for_each_machine(cli, place):
    words = ("pipeline", "--video", place / "street.mp4", "--model", place / "red.onnx")
    flags = ("--threads", 1, "--time", 0.3, "--save-detections", "boxes")
    status, shown, said = cli("fleet", "run", "--local", 2, "--run-dir", "f", "--", *words, *flags)
    run = inferdyno.read_run("f")
    assert (status, [row.video.frames for row in run.results]) == (0, [30, 30]), said
    assert sum("camera of 128x64" in sentence for sentence in run.answer) == 2
    assert len(list(Path("f").rglob("red_64_street.json"))) == 2
    assert ("dropped" in shown, "best FPS" in shown, "lowest time" in shown) == (True, True, False)
