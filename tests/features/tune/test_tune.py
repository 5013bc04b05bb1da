"""`tune`: the race, the limits, and the script that it writes."""

import functools
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.labelled import colour_model, fragile_model, write_images
from support.mocks import doubling_model, events
from support.model_files import noise, save_onnx

import inferdyno
from inferdyno.features.tune import export
from inferdyno.features.tune.analysis_limits import doubts, objection
from inferdyno.features.tune.render import standing, tuning_answers
from inferdyno.render.wording import duration
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Latency, Memory, Requested, Result
from inferdyno.spec.search import Search


@pytest.fixture(scope="module")
def race(tmp_path_factory, mock_env):
    """The mocks' clocks make them far quicker than the real engine's defaults."""
    folder = tmp_path_factory.mktemp("race")
    options = {
        "a": {"ms": 1e-4},
        "b": {"ms": 1e-4},
        "c": {"ms": 1e-2},
        "d": {"ms": 0.5e-4, "hold_mib": 150},
    }
    return inferdyno.tune(
        doubling_model(folder / "double.onnx"),
        env=mock_env,
        engine=list(options),
        option=options,
        precision="fp32",
        threads=1,
        max_memory=140,
        run_dir=folder / "run",
    )


def test_losers_are_dropped_and_the_leaders_measured_again(race):
    engines = [row.engine for row in race.results]
    assert engines == ["onnxruntime", "a", "b", "c", "d"]
    assert {race.best, *race.tuning.ties} == {1, 2}
    assert (race.results[3].status, race.tuning.finalists) == ("skipped", (0, 1, 2))
    finals = [event for event in events(race.run_dir, "timed") if event["group"] == 1]
    assert race.results[race.best].processes == len(finals) >= 4
    assert race.tuning.gain > 2
    assert race.exit_status == 0


def test_a_faster_candidate_is_rejected_with_its_reason(race):
    (rejection,) = race.tuning.rejected
    assert (rejection.result, rejection.gain) == (4, pytest.approx(2))
    assert "140 are allowed" in race.answer[-1]
    assert f"at {duration(race.results[4].latency_ms.typical)}." in race.answer[-1]
    assert 4 in race.tuning.pareto


def test_the_time_asked_for_covers_the_candidates_that_were_not_tried(model, mock_env):
    run = inferdyno.tune(model, env=mock_env, engine=list("abcd"), precision="fp32", time=0.001)
    untried = [row for row in run.results if row.reason == "Not tried within --time."]
    assert run.more_time_s > len(untried) > 3


def test_the_answer_counts_candidates_that_were_not_tried_and_not_those_dropped(race):
    untried = replace(race.results[3], load_ms=None, reason="Not tried within --time.")
    rushed = replace(race, results=(*race.results, untried))
    assert tuning_answers(rushed) == [
        *tuning_answers(race),
        "Skipped 1 of 6 candidates. Not tried within --time.",
    ]
    assert "without a valid result" not in Path(race.run_dir, "report.html").read_text("utf-8")


def test_a_search_resumes_to_the_same_pick(race, tmp_path):
    folder = shutil.copytree(race.run_dir, tmp_path / "run")
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    (folder / "events.jsonl").write_text("".join(lines[:-2]))
    resumed = inferdyno.tune(resume=True, run_dir=folder)
    assert (resumed.best, resumed.tuning.finalists) == (race.best, race.tuning.finalists)
    assert len(events(folder, "timed")) == len(events(race.run_dir, "timed"))


def row(precision="int8", change=None, **fields):
    accuracy = (
        None
        if change is None
        else Accuracy(200, change=change, change_low=change - 0.02, change_high=0)
    )
    return Result("", "m", "e", Requested("cpu", precision), load_ms=1, accuracy=accuracy, **fields)


@pytest.mark.parametrize(
    ("candidate", "search", "reason"),
    [
        (row(), Search(), "Check it with --data"),
        (row("fp32"), Search(), None),
        (row(change=-0.02), Search(max_accuracy_drop=2), None),
        (row(change=-0.025), Search(max_accuracy_drop=2), "drops 2.5 points"),
        (row("fp32", latency_ms=Latency(p50=3, p99=9)), Search(max_p99_ms=5), "p99"),
        (row("fp32", memory_mib=Memory(peak=90)), Search(max_memory_mib=100), None),
        (row("fp32", status="mismatch", reason="Wrong."), Search(), "Wrong."),
    ],
)
def test_limits(candidate, search, reason):
    found = objection(candidate, search, "fp32")
    assert found is None if reason is None else reason in found


def test_a_sample_too_small_for_the_limit_is_said():
    (notice,) = doubts(row(change=-0.005), Search(max_accuracy_drop=2))
    assert notice.code == "accuracy-unresolved"
    assert not doubts(row(change=-0.005), Search(max_accuracy_drop=3))


@pytest.fixture
def all_tried(monkeypatch):
    """However slow this machine is, a time cap leaves no candidate out."""
    monkeypatch.setattr("inferdyno.runner.execute.SEARCH_SHARE", math.inf)


def test_a_package_that_is_a_folder_is_shipped_whole(tmp_path):
    names = ["m.mlpackage/Data/x", "m.mlpackage/Manifest.json"]
    (tmp_path / "m.mlpackage/Data").mkdir(parents=True)
    for name in names:
        (tmp_path / name).write_text(name)
    export._copy_model(tmp_path / "m.mlpackage", tmp_path / "ship")
    assert [(tmp_path / "ship" / name).read_text() for name in names] == names


def outputs_of_script(run_dir):
    script = Path(run_dir, "ship", "run_model.py")
    assert "inferdyno" not in script.read_text()
    command = [
        sys.executable,
        "-I",
        script,
        script.with_name("inputs.npz"),
        script.with_name("y.npz"),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.endswith("ms a call\n"), done.stderr
    return np.load(script.with_name("inputs.npz"))["x"], np.load(script.with_name("y.npz"))["arr_0"]


def test_every_candidates_script_gives_the_models_outputs(tmp_path, all_tried):
    weights = noise(64, 64)
    text = "g (float[batch,64] x) => (float[batch,64] y) { y = MatMul(x, w) }"
    model = save_onnx(tmp_path / 'it\'s "odd".onnx', text, w=weights)
    run = inferdyno.tune(model, threads=1, time=5, run_dir=tmp_path / "run")
    assert run.results[run.best].requested.precision == "fp32"
    last = {(r.engine, r.requested.precision): i for i, r in enumerate(run.results) if r.load_ms}
    for key in (("onnxruntime", "int8"), ("onnxruntime", "fp32"), ("openvino", "fp32")):
        export.write_pick(replace(run, best=last[key]))
        inputs, outputs = outputs_of_script(run.run_dir)
        error = np.linalg.norm(outputs - inputs @ weights) / np.linalg.norm(outputs)
        assert error < (1e-5 if key[1] == "fp32" else 0.05)


def test_images_give_accuracy_evidence_and_calibrate_apart(tmp_path, all_tried):
    images = write_images(tmp_path / "images", each=8)
    run = inferdyno.tune(
        colour_model(tmp_path / "m.onnx"),
        data=images,
        engine="openvino",
        recipe="static",
        threads=1,
        time=8,
        run_dir=tmp_path / "run",
    )
    quantized = run.results[1]
    assert (quantized.accuracy.samples, quantized.accuracy.change) == (12, 0)
    assert "calibrated-on-samples" not in {notice.code for notice in quantized.warnings}
    assert len(events(run.run_dir, "scored")) == 2


@pytest.mark.parametrize(("allowed", "is_finalist"), [(1, False), (90, True)])
def test_int8_that_loses_two_classes_in_three_is_held_to_the_accuracy_limit(
    tmp_path, all_tried, cli, allowed, is_finalist
):
    status, _, messages = cli(
        "tune", fragile_model(tmp_path / "m.onnx"), "--data", write_images(tmp_path / "images", 8),
        "--max-accuracy-drop", allowed, "--engine", "onnxruntime", "--recipe", "static",
        "--threads", 1, "--time", 0.01, "--exhaustive", "--run-dir", tmp_path / "run",
    )  # fmt: skip
    assert status == (0 if is_finalist else 1), messages
    run = inferdyno.read_run(tmp_path / "run")
    defaults, quantized = run.results[:2]
    assert (defaults.accuracy.top1, quantized.requested.precision) == (1, "int8")
    lost = quantized.accuracy.lost
    assert {name.partition("/")[0] for name in lost} == {"1", "2"}
    assert quantized.accuracy.change == pytest.approx(-len(lost) / 12)
    assert quantized.output_error < 0.02
    precisions = {run.results[index].requested.precision for index in run.tuning.finalists}
    assert ("int8" in precisions) == is_finalist


@pytest.fixture
def for_throughput(tmp_path):
    text = "g (float[batch,seq,8] x) => (float[batch,seq,8] y) { y = Relu(x) }"
    model = save_onnx(tmp_path / "m.onnx", text)
    flags = {"objective": "throughput", "engine": "onnxruntime", "run_dir": tmp_path / "run"}
    return functools.partial(inferdyno.tune, model, **flags)


def test_shapes_in_turn_give_a_pick_however_short_the_time(for_throughput):
    run = for_throughput(batch=8, dim={"seq": [2, 4]}, time=0.01)
    best = run.results[run.best]
    assert (best.inputs["x"].shape, best.flops) == ((8, 2, 8), None)
    assert best.model.endswith("and 1 more, in turn")


def test_throughput_is_won_by_samples_a_second(for_throughput, all_tried):
    flags = {"dim": {"seq": 2}, "concurrency": 4, "precision": "fp32", "threads": 1}
    run = for_throughput(batch=[1, 64], time=10, **flags)
    best, defaults = run.results[run.best], run.results[0]
    assert best.batch == 64
    assert run.tuning.gain == pytest.approx(64 * best.throughput / defaults.throughput, rel=0.5)


@pytest.mark.parametrize("time", [None, 0.001])
def test_a_target_that_the_flags_leave_out_is_never_the_pick(run_mocks, time):
    """The real engine's defaults are far quicker than this mock."""
    flags = {"precision": "fp32", "threads": 1, "time": time}
    run = run_mocks(command=inferdyno.tune, flags=flags, a={"ms": 5})
    assert (run.results[run.best].engine, run.exit_status) == ("a", 0)
    assert [rejection.reason for rejection in run.tuning.rejected] == ["The flags leave it out."]
    assert tuning_answers(run)[0].startswith("No advice" if time else "Ship")
    assert standing(run, run.best) == ("leads" if time else "pick")


def test_with_only_the_left_out_defaults_measured_there_is_no_result(run_mocks):
    flags = {"precision": "fp32", "threads": 1, "time": 0.001}
    run = run_mocks(command=inferdyno.tune, flags=flags, a={"fault": "abort"})
    assert (run.best, run.exit_status) == (None, 4)
