"""`tune` from a rejected int8 to a mixed model that ships."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.labelled import write_images
from support.model_files import save_onnx

import inferdyno
from inferdyno.features.tune import export
from inferdyno.features.tune.analysis_accuracy import accuracy_doubts, accuracy_objection
from inferdyno.features.tune.render import tuning_answers
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.quantizing import Quantized
from inferdyno.spec.results import Relative, Requested, Result
from inferdyno.spec.search import Search

SAMPLE = Path(__file__).parents[2] / "store/samples/files/format-1/recipe.json"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The last layer's input has a huge, useless channel, beside which int8 loses the colours."""
    folder = tmp_path_factory.mktemp("mixed")
    text = """g (float[1,3,16,16] x) => (float[1,3] y) {
        mean = ReduceMean<keepdims=0>(x, axes)
        wide = MatMul(mean, first)
        y = MatMul(wide, last) }"""
    first = np.hstack([np.eye(3), np.full((3, 1), 1e5)]).astype(np.float32)
    constants = {"first": first, "last": np.eye(4, 3, dtype=np.float32), "axes": np.array([2, 3])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inferdyno.runner.execute.SEARCH_SHARE", np.inf)
        return inferdyno.tune(
            save_onnx(folder / "m.onnx", text, **constants),
            data=write_images(folder / "images", 8),
            engine="onnxruntime",
            precision="int8",
            threads=1,
            time=3,
            run_dir=folder / "run",
        )


def rows_by_recipe(run):
    return {row.quantized.recipe: (n, row) for n, row in enumerate(run.results) if row.quantized}


def test_recipes_are_candidates_and_the_harmful_layer_returns_to_float(tuned):
    rows = rows_by_recipe(tuned)
    assert {"static", "dynamic", "blocks", "mixed-1"} <= rows.keys()
    (_, static), (_, mixed) = rows["static"], rows["mixed-1"]
    assert static.accuracy.change < -0.3
    assert (mixed.accuracy.change, mixed.quantized.float_layers) == (0, ("y",))
    assert (mixed.accuracy.samples, mixed.quantized.samples) == (12, 12)
    assert tuned.results[tuned.best].requested.recipe == "mixed-1"
    assert tuned.answer[-1].startswith("Not tried: smoothed, weights. No environment has nncf")
    assert "against accuracy" in Path(tuned.run_dir, "report.html").read_text()


def test_ship_holds_the_mixed_model_and_its_recipe(tuned):
    ship = Path(tuned.run_dir, export.FOLDER)
    recipe, saved = (json.loads(p.read_text()) for p in (ship / export.RECIPE, SAMPLE))
    assert (recipe["recipe"], recipe["float_layers"]) == ("mixed-1", ["y"])
    assert saved.keys() <= recipe.keys()
    assert saved["checked"].keys() <= recipe["checked"].keys()
    assert "mixed-1.onnx" in (ship / export.SCRIPT).read_text()
    assert (ship / "mixed-1.onnx").is_file()


def test_the_answer_says_when_the_file_takes_one_shape(tuned):
    rows = tuple(replace(row, fixed_shapes=True) for row in tuned.results)
    assert "takes only x=1x3x16x16" in tuning_answers(replace(tuned, results=rows))[0]


def row(accuracy, quantized=None):
    return Result("", "m", "e", Requested("cpu", "int8"), accuracy=accuracy, quantized=quantized)


def dropping(points, half, samples=200):
    change = -points / 100
    return Accuracy(samples, change=change, change_low=change - half, change_high=change + half)


def test_a_straddling_interval_says_how_many_samples_would_settle_it():
    search = Search(max_accuracy_drop=2)
    (doubt,) = accuracy_doubts(row(dropping(1, 0.0299)), search)
    assert doubt.endswith("200 samples do not settle it; about 1,800 would.")
    assert accuracy_objection(row(dropping(3, 0.0199)), search, "fp32").endswith("800 would.")
    assert accuracy_objection(row(dropping(9, 0.02)), search, "fp32").endswith("are allowed.")
    (doubt,) = accuracy_doubts(row(dropping(2, 0.02)), search)
    assert "too near the limit" in doubt


def test_the_floor_on_map_holds_for_every_precision():
    low = replace(row(Accuracy(100, map=0.25, figure="map")), requested=Requested("cpu", "fp32"))
    assert accuracy_objection(low, Search(min_map=0.26), "fp32") == (
        "mAP is 0.250, and 0.26 is needed."
    )
    assert accuracy_objection(low, Search(min_map=0.25), "fp32") is None
    assert "no mAP" in accuracy_objection(replace(low, accuracy=None), Search(min_map=0.2), "fp32")


@pytest.mark.parametrize(("foreseen", "allowed"), [(0.015, True), (0.025, False)])
def test_luck_on_the_scored_samples_does_not_choose_a_rung(foreseen, allowed):
    accuracy = Accuracy(100, map=0.279, change=-0.001, figure="map")
    made = Quantized("mixed-1", 32, 0.1, {"map": foreseen}, ("conv",))
    reason = accuracy_objection(row(accuracy, made), Search(min_map=0.26), "fp32")
    assert (reason is None) == allowed


def test_an_accurate_int8_that_is_slower_is_named_with_its_ratio(tuned):
    index, mixed = tuned.best, tuned.results[tuned.best]
    rows = [*tuned.results]
    rows[index] = replace(mixed, relative=Relative(1.3, 1.2, 1.4, "slower"))
    answer = tuning_answers(replace(tuned, results=tuple(rows), best=0))
    (sentence,) = (s for s in answer if s.startswith("The fastest int8"))
    assert "int8 mixed-1, 1 thread), which takes 1.30 times (1.20 to 1.40)" in sentence
    assert sentence.endswith("1 layer in float, chosen on 12 calibration samples.")


def test_a_collapse_is_not_shipped_for_its_high_cosine():
    accuracy = Accuracy(100, change=-1e-4, figure="cosine", fault="Only 1% keep their neighbour.")
    assert accuracy_objection(row(accuracy), Search(max_accuracy_drop=1), "fp32") == accuracy.fault
