"""`eval` from end to end."""

import csv
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from python_calamine import CalamineWorkbook
from support.labelled import colour_model, quantized_colour_model, write_images
from support.mocks import codes, events
from support.pipelines import red_finder, red_squares

import inferdyno

QUICK = {"time": 0.01, "engine": "onnxruntime", "threads": 1}
AWKWARD = "=1+1_<b>&100%"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve sound images, one of them in the wrong class, and one broken file; several chunks."""
    folder = tmp_path_factory.mktemp("study")
    images = write_images(folder / "images")
    (images / "0/3.png").rename(images / "1/=wrong.png")
    (images / "2/broken.JPG").write_bytes(b"\xff\xd8\xff")
    (images / "2/.DS_Store").touch()
    model = colour_model(folder / f"{AWKWARD}.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("inferdyno.features.eval.passes.CHUNK_BYTES", 8 * 16 * 16 * 3)
        options = {**QUICK, "engine": ["onnxruntime", "openvino"], "device": ["cpu", "npu"]}
        return inferdyno.eval(model, data=images, archive=True, run_dir=folder / "run", **options)


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_images(tmp_path / "images")


def test_every_engine_scores_the_same_images_and_a_broken_one_is_named(study):
    reference, other = (row for row in study.results if row.status == "ok")
    for row in (reference, other):
        accuracy = row.accuracy
        assert (accuracy.samples, accuracy.top1, accuracy.top5) == (12, 11 / 12, 1)
        assert accuracy.top1_low < accuracy.top1 < accuracy.top1_high
        assert list(accuracy.unreadable) == ["2/broken.JPG"]
        assert "unreadable-images" in codes(row)
        assert row.calls == 12
        assert row.samples.trace[:, 1].max() > 20
    assert (reference.accuracy.change, other.accuracy.change, other.accuracy.lost) == (None, 0, ())
    assert len(events(study.run_dir, "scored")) == 4
    assert not Path(study.run_dir, ".scratch").exists()
    assert (
        json.loads(json.dumps(study.to_dict(), allow_nan=False))["results"][0]["energy_j"] is None
    )


def test_an_independent_reader_finds_the_inherited_sheets(study):
    book = CalamineWorkbook.from_path(f"{study.run_dir}/results/frm_onnx_results.ods")
    sheets = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    own = [f"{AWKWARD} cpu", f"{AWKWARD} npu"]
    assert list(sheets) == ["RunInfo", *own, "PowerEnv", "ModelStatics", "Summary"]
    header, *rows = sheets[own[0]]
    assert header[:4] == ["rel_path", "correct_label", "pred_top1", "top1_correct"]
    assert [row[:5] for row in rows if not row[3]] == [["1/=wrong.png", 1, 0, 0, "[0, 2, 1]"]]
    assert sheets[own[1]][0] == ["Status", "Error", "Model"]
    summary = dict(zip(*sheets["Summary"][:2], strict=True))
    assert (summary["model_name"], summary["top1_acc"]) == (own[0], 11 / 12)
    assert summary["lat_min_ms"] <= summary["lat_median_ms"] <= summary["lat_max_ms"]
    assert summary["energy_mean_j_per_sample"] == summary["lat_p99_ms"] == ""


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_opens_a_workbook_and_runs_no_formula(study, tmp_path):
    every_sheet = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false,false,false,-1"
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    book = f"{study.run_dir}/results/frm_onnx_results.ods"
    command = ["soffice", profile, "--headless", "--convert-to", every_sheet, book]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    with (tmp_path / "frm_onnx_results-Summary.csv").open() as file:
        row = next(csv.DictReader(file))
    assert (row["model_name"], row["samples"]) == (f"{AWKWARD} cpu", "12")


def test_names_stay_text_in_every_table(study):
    folder = Path(study.run_dir, "results")
    with (folder / "samples.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["model"]) == (24, f"'{AWKWARD}")
    assert r"=1+1\_\textless{}b\textgreater{}\&100\%}} \\" in (folder / "table.tex").read_text()
    assert "<b>" not in (folder / "table.md").read_text()
    assert "Accuracy against latency" in Path(study.run_dir, "report.html").read_text()


def test_report_reads_an_archive(study, tmp_path):
    (archive,) = Path(study.run_dir).parent.glob("results_????????T??????Z.tar.gz")
    with tarfile.open(archive) as tar:
        names = set(tar.getnames())
    assert {"provenance/machine.json", "logs", "results/frm_openvino_results.ods"} <= names
    made = inferdyno.report(archive, output_dir=tmp_path, format="svg")
    assert made.runs[0].results == study.results
    assert (tmp_path / "accuracy_latency.svg").exists()


def test_resuming_scores_only_the_missing_chunk(study, tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.eval.passes.CHUNK_BYTES", 8 * 16 * 16 * 3)
    folder = shutil.copytree(study.run_dir, tmp_path / "run")
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    last_chunk = max(n for n, line in enumerate(lines) if '"scored"' in line)
    (folder / "events.jsonl").write_text("".join(lines[:last_chunk]))
    assert sum(bool(row.accuracy) for row in inferdyno.read_run(folder).results) == 1
    resumed = inferdyno.eval(resume=True, run_dir=folder)
    assert [row.accuracy for row in resumed.results] == [row.accuracy for row in study.results]
    assert len(events(folder, "scored")) == 4


def test_channels_last_raw_pixels_and_a_background_class_need_no_flags(images, cli):
    model = colour_model(Path("m.onnx"), classes=1001, first=1, channels_last=True, dtype="uint8")
    status, out, _ = cli(
        "eval", model, "--data", images, "--blaze", "--time", 0.01, "--engine", "onnxruntime"
    )
    assert status == 0
    assert "top-1 100.0% of 10 images" in " ".join(out.split())
    assert "raw pixels" in " ".join(out.split())
    assert max(map(len, out.splitlines())) <= 80


def test_shifted_labels_are_named_as_the_cause_of_chance_accuracy(images):
    model = colour_model(Path("m.onnx"), classes=10, first=1)
    run = inferdyno.eval(model, data=images, **QUICK)
    (row,) = run.results
    assert (row.accuracy.top1, run.exit_status, "shifted by one" in run.answer[-1]) == (0, 4, True)
    assert "shifted by one" in next(n.message for n in row.warnings if n.code == "near-chance")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--data DIR"),
        (("--data", "absent"), "does not exist"),
        (("--data", "images", "--input-data", "lost.csv"), "--input-data both"),
        (("--data", "images", "--task", "boxes"), "classes, embedding"),
        (("--data", "images", "--blaze", "--samples", 5), "Drop one"),
        (("--data", "images", "--crop", 32), "only 16x16"),
        (("--data", "images", "--resize", 8), "--resize from 16"),
        (("--data", "images", "--std", 0), "--std"),
        (("--data", "imagenetv2", "--dry-run"), "1.3 GB"),
        (("--data", "lost.csv"), "None of the images can be read"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(images, cli, arguments, message):
    Path("lost.csv").write_text("rel_path,label\nabsent.png,0\n")
    status, _, err = cli("eval", colour_model(Path("m.onnx")), *arguments)
    assert (status, message in err) == (2, True), err
    assert not Path("inferdyno-runs").exists()


def test_a_uint8_tflite_classifier_is_scored_alike_on_both_engines_that_read_it(images):
    (images / "0/3.png").rename(images / "1/wrong.png")
    run = inferdyno.eval(quantized_colour_model(Path("m.tflite")), data=images, time=0.01)
    found = {row.engine: (row.status, row.accuracy.top1) for row in run.results}
    assert found == dict.fromkeys(("litert", "openvino"), ("ok", 11 / 12))
    for row in run.results:
        assert row.weight_bytes == (27 + 3 * 1001) + 4 * (3 + 1001 + 2)
        assert np.isfinite(row.samples.host_peak_mib).all()


def test_a_detector_that_misses_one_box_in_four_has_the_map_of_that_recall(images, cli):
    annotations = red_squares(Path("photos"))
    truth = json.loads(annotations.read_text())
    truth["annotations"].append({"image_id": 10, "category_id": 7, "bbox": [90, 30, 5, 5]})
    annotations.write_text(json.dumps(truth))
    flags = ("--data", "photos", "--annotations", annotations, "--engine", "onnxruntime")
    status, out, err = cli("eval", red_finder(Path("m.onnx")), *flags, "--time", 0.01, "--json")
    assert status == 0, err
    (row,) = json.loads(out)["results"]
    # COCO averages precision at 101 recalls. It is 1 at the 76 of them up to 0.75, and 0 beyond.
    assert (row["accuracy"]["map"], row["accuracy"]["map50"]) == pytest.approx((76 / 101,) * 2)


def test_the_quantized_mobilenet_reaches_its_published_accuracy(shared_data, tmp_path):
    name = "mobilenet_v2_1.0_224_quant"
    run = inferdyno.eval(
        shared_data / f"models/{name}.tflite",
        data=shared_data / "imagenet",
        engine="litert",
        time=0.01,
        run_dir=tmp_path / "run",
    )
    expected = json.loads((shared_data / "expected.json").read_text())["imagenet"][name]
    (row,) = run.results
    assert row.accuracy.top1 == pytest.approx(expected["top1"], abs=0.0101)
