"""Detectors on a real engine: their mAP, what decides their rows, and what int8 learns from."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from support.pipelines import filter_model, red_finder
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.policy import Policy
from inferdyno.convert.quantizing.boxes import BoxJudge
from inferdyno.features.pipeline.detector import detector_model
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import Settings
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Goal
from inferdyno.store.journal import Journal, read_journal

IMAGES = 24
QUICK = {"engine": "onnxruntime", "threads": 1, "time": 0.01}


def write_set(folder):
    """Each image has a red square, and every fourth is faint."""
    folder.mkdir()
    images, boxes = [], []
    for number in range(IMAGES):
        left, top = 32 * (number % 3), 32 * (number % 2)
        image = Image.new("RGB", (128, 64), (20, 20, 90 + number))
        image.paste((60 if number % 4 == 3 else 255, 20, 0), (left, top, left + 32, top + 32))
        image.save(folder / f"{number:02}.png")
        images.append({"id": number, "file_name": f"{number:02}.png"})
        boxes.append({"image_id": number, "category_id": 7, "bbox": [left, top, 32, 32]})
    fields = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "<red>"}]}
    (folder.parent / "boxes.json").write_text(json.dumps(fields))


def quantized_finder(path, step):
    """The red finder in QDQ form, which rounds its pixels, from 0 to 1, to this step."""
    model = onnx.load(red_finder(path))
    graph, values = model.graph, {"step": step, "unit": 1 / 256}
    weights = next(tensor for tensor in graph.initializer if tensor.name == "redness")
    weights.CopyFrom(
        numpy_helper.from_array((numpy_helper.to_array(weights) * 256).astype(np.int8), "redness")
    )
    graph.initializer.extend(numpy_helper.from_array(np.float32(v), k) for k, v in values.items())
    graph.node[0].input[:] = "pixels", "weights"
    graph.node.insert(0, helper.make_node("DequantizeLinear", ["redness", "unit"], ["weights"]))
    graph.node.insert(0, helper.make_node("DequantizeLinear", ["rounded", "step"], ["pixels"]))
    graph.node.insert(0, helper.make_node("QuantizeLinear", ["images", "step"], ["rounded"]))
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    write_set(folder / "images")
    red_finder(folder / "red.onnx")
    return folder


def evaluate(place, *models, annotations="boxes.json", **flags):
    data = {"data": place / "images", "annotations": place / annotations}
    return inferdyno.eval(*models, **data, **QUICK, **flags)


def codes(row):
    return {notice.code for notice in row.warnings}


def test_a_users_int8_file_is_paired_with_their_fp32_file(place, tmp_path, cli):
    coarse = quantized_finder(tmp_path / "red_int8.onnx", step=1)
    data = ("--data", place / "images", "--annotations", place / "boxes.json")
    flags = ("--engine", "onnxruntime", "--time", 0.01, "--run-dir", tmp_path / "run")
    status, shown, said = cli("eval", place / "red.onnx", coarse, *data, *flags)
    full, lossy = (row.accuracy for row in inferdyno.read_run(tmp_path / "run").results)
    assert (status, full.figure, full.map, full.change) == (0, "map", 1, None), said
    # It is blind to the faint quarter, so precision is 1 at 76 of COCO's 101 recalls.
    assert (lossy.map, lossy.change) == pytest.approx((76 / 101, -25 / 101))
    assert 0.5 < lossy.map_low < 0.65 < 0.85 < lossy.map_high < 1
    assert -0.5 < lossy.change_low < -0.35 < -0.15 < lossy.change_high < 0
    assert lossy.paired_with == "red"
    (red,) = lossy.by_class
    assert (red.name, red.boxes, red.change) == ("<red>", IMAGES, pytest.approx(lossy.change))
    assert f"-0.248 ({lossy.change_low:+.3f} to {lossy.change_high:+.3f})" in shown
    page = (tmp_path / "run/report.html").read_text()
    assert "By class" in page
    assert "<red>" not in page
    assert page.index("mAP against FPS") < page.index("Stages")
    assert "-0.248 (" in " ".join(inferdyno.read_run(tmp_path / "run").answer)
    assert r"\textbf{1.000}" in (tmp_path / "run/results/table.tex").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def int8(place):
    return evaluate(place, place / "red.onnx", precision="int8", samples=12, run_dir=place / "int8")


def test_int8_is_scored_against_a_reference_that_has_no_row(int8):
    (row,) = int8.results
    assert (row.status, row.accuracy.samples, row.accuracy.change) == ("ok", 12, 0)
    assert not codes(row) & {"calibrated-on-samples", "few-calibration-images"}


def test_a_tensor_distance_decides_only_under_a_tolerance(int8, tmp_path):
    manifest = read_journal(Path(int8.run_dir)).manifest
    right = np.arange(100.0)
    for name, values in {"right": right, "far": right * 1.5, "nan": right * np.nan}.items():
        np.savez(tmp_path / name, values)

    def passes(name, tolerance=None):
        plan = replace(manifest.plan, method=replace(manifest.plan.method, tolerance=tolerance))
        policy = Policy(Evidence(Journal(tmp_path, replace(manifest, plan=plan))))
        own, theirs = ((tmp_path / f"{each}.npz",) * 2 for each in (name, "right"))
        return policy.check(0, own, plan.cases[0].reference, theirs).passed

    assert (passes("far"), passes("far", 0.25), passes("nan")) == (True, False, False)


def test_a_mismatch_has_its_map_and_calibrating_on_scored_images_is_said(place, tmp_path):
    flags = {"precision": "int8", "tolerance": 1e-12, "run_dir": tmp_path / "run"}
    (row,) = evaluate(place, place / "red.onnx", **flags).results
    assert (row.status, row.accuracy.map) == ("mismatch", 1)
    assert "calibrated-on-samples" in codes(row)


def test_a_map_near_zero_is_no_result(place, tmp_path):
    truth = json.loads((place / "boxes.json").read_text())
    for box in truth["annotations"]:
        box["bbox"] = [side / 128 for side in box["bbox"]]
    (tmp_path / "shares.json").write_text(json.dumps(truth))
    flags = {"annotations": tmp_path / "shares.json", "run_dir": tmp_path / "run"}
    run = evaluate(place, place / "red.onnx", **flags)
    assert (run.exit_status, run.results[0].accuracy.map) == (4, 0)
    assert "mAP is near zero. The true boxes are fractions of the image" in run.answer[-1]


def bare(place, folder, model, seen):
    def make_plan(planner):
        tested = detector_model(planner, model, place / "images", place / "boxes.json", None)
        feed = json.loads((planner.writer.path / tested.workload.annotated.feed).read_text())
        seen.update(task=tested.workload.task, scored=feed["names"], **np.load(tested.calibration))
        planner.add_rivals(tested, planner.settings)
        plan = planner.finish(planner.settings.method(), Goal())
        return replace(plan, cases=(plan.cases[0], replace(plan.cases[1], scored_as=0)))

    settings = Settings(engine=("onnxruntime",), threads=(1, 2), time=0.01, run_dir=folder)
    return measure(Request("run", settings), make_plan, page=False)


@pytest.fixture(scope="module")
def searched(place):
    seen = {}
    return bare(place, place / "bare", str(place / "red.onnx"), seen), seen


def test_a_detector_that_is_timed_bare_is_scored_apart_from_its_calibration(searched):
    run, seen = searched
    assert [(r.kind, r.accuracy.map, r.accuracy.samples) for r in run.results] == [
        ("model", 1, 16)
    ] * 2
    assert len(list(Path(run.run_dir).glob("arrays/*-matches.npz"))) == 1
    calibrated = np.rint(seen["images"][:, 0, 2, 20, 63] * 255 - 90).tolist()
    assert calibrated == list(range(0, IMAGES, 3))
    assert sorted(calibrated + [int(name[:2]) for name in seen["scored"]]) == list(range(IMAGES))
    (first,) = read_journal(Path(run.run_dir)).plan.workloads[0].input_files
    assert Path(run.run_dir, first).exists()


def test_a_model_that_is_no_detector_is_refused(place, tmp_path):
    with pytest.raises(UsageError, match="not those of a known detector"):
        bare(place, tmp_path / "run", str(filter_model(tmp_path / "filter.onnx")), {})


def test_the_judge_counts_harm_to_boxes_and_scores_and_gives_the_drop_in_map(place, searched):
    _, seen = searched
    session = onnxruntime.InferenceSession(place / "red.onnx")
    reference = [session.run(None, {"images": sample}) for sample in seen["images"]]
    task = replace(seen["task"], boxes=json.loads(json.dumps(seen["task"].boxes)))
    judge = BoxJudge(task, reference)

    def changed(pixels=0.0, scale=1.0):
        shift, factor = np.zeros((5, 1), np.float32), np.ones((5, 1), np.float32)
        shift[0], factor[4] = pixels, scale
        return [[table * factor + shift] for (table,) in reference]

    assert (judge.harm(reference), judge.harm(reference[:2])) == (0, 0)
    assert judge.drops(reference) == {"map": 0}
    moved, fainter = judge.harm(changed(0.1)), judge.harm(changed(scale=0.95))
    assert judge.harm(changed(0.2)) == pytest.approx(4 * moved, rel=0.05)
    assert judge.harm(changed(0.1, 0.95)) == pytest.approx(moved + fainter, rel=0.05)
    assert 0 < moved < judge.harm(changed(scale=0))
    # Moved by 2 of its 16 pixels, a box overlaps by 14/18, which passes 6 of the 10 thresholds.
    assert judge.drops(changed(2))["map"] == pytest.approx(0.4)
    model = {k: v for k, v in task.boxes.items() if k not in ("fits", "truth", "categories")}
    unlabelled = BoxJudge(replace(task, boxes=model), reference)
    assert unlabelled.drops(changed(2)) == {}
    assert unlabelled.harm(changed(0.1)) == pytest.approx(moved, rel=0.01)


def test_a_run_from_before_intervals_keeps_its_map():
    (row,) = inferdyno.read_run(SAVED_RUNS / "pipeline").results
    assert (row.accuracy.map, row.accuracy.map_low, row.accuracy.by_class) == (1, None, ())
