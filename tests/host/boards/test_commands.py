"""Each measuring command on a board, with a real engine."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.clips import write_clip
from support.labelled import colour_model, write_images
from support.mocks import events
from support.pipelines import red_finder, red_squares
from support.places import SAVED_RUNS
from support.tiny_language import language_model

import inferdyno
from inferdyno.store.journal import read_journal

pytestmark = [pytest.mark.route, pytest.mark.xdist_group("board")]
THERE = {
    "on": "ssh://pi", "env": sys.executable, "engine": "onnxruntime", "threads": 1, "time": 0.01,
}  # fmt: skip


@pytest.fixture(autouse=True)
def elsewhere(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ran_there(run):
    rows = [row for row in run.results if row.status != "skipped"]
    assert [(row.status, row.reason) for row in rows] == [("ok", None)] * len(rows)
    assert rows
    assert all(row.board for row in rows)
    return rows


def test_compare_forks_there_and_explains_the_slower(run_mocks, few_processes):
    mocks = {"a": {"profiler": 1}, "b": {"ms": 2, "profiler": 1}}
    flags = {"on": "ssh://pi", "metric": "typical", "pin": 0, "explain": True}
    run = run_mocks(**mocks, command=inferdyno.compare, flags=flags)
    assert (run.comparisons[0].verdict, run.comparisons[0].ratio) == ("slower", pytest.approx(2))
    assert [profile.status for profile in run.profiles] == ["ok", "ok"]


def test_a_reference_that_the_board_lacks_runs_here(lab, run_mocks, mock_env, tmp_path):
    hook = next(Path(mock_env).rglob("site-packages")) / "without.pth"
    hook.write_text("import sys; sys.modules['onnxruntime'] = None\n")
    try:
        run = run_mocks(a={}, b={"fault": "zeros"}, flags={"on": "ssh://pi", "time": 0.01})
    finally:
        hook.unlink()
    assert [row.status for row in run.results] == ["ok", "mismatch"]
    reference = read_journal(Path(run.run_dir)).plan.cases[-1]
    assert (reference.role, reference.environment.python) == ("reference", sys.executable)


def test_sustain_runs_its_slices_there(run_mocks):
    flags = {"on": "ssh://pi", "time": 0.01, "sustain": 0.5}
    (row,) = ran_there(run_mocks(a={"real": 1, "leak_kib": 200}, flags=flags))
    assert row.sustained.memory_growth_mib > 10


def test_tune_ships_a_script_that_names_no_path_of_the_board(lab):
    run = inferdyno.tune(colour_model(Path("m.onnx")), **THERE | {"precision": "fp32"})
    ran_there(run)
    (script,) = Path(run.run_dir, "ship").glob("*.py")
    assert "onnxruntime" in script.read_text()
    assert str(lab.home) not in script.read_text()


def test_ops_sweeps_in_shared_workers():
    grid = SAVED_RUNS.parent / "files/format-1/shapes.toml"
    assert len(ran_there(inferdyno.ops(grid=grid, **THERE))) == 4


def test_a_conv_sweep_times_each_shape_there():
    flags = {name: value for name, value in THERE.items() if name != "engine"}
    run = inferdyno.conv_sweep("8_8_8_3", "8_8_16_1", library="onnxruntime", **flags)
    assert len(ran_there(run)) == 2


def test_profile_converts_here_and_traces_errors_there_with_weights_in_a_side_file():
    model = onnx.load(colour_model(Path("m.onnx"), classes=400))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")
    run = inferdyno.profile("m.onnx", errors=True, precision=["fp32", "int8"], **THERE)
    assert ran_there(run)[1].converter
    assert [profile.status for profile in run.profiles] == ["ok", "ok"]
    assert [errors.status for errors in run.errors] == ["ok"]
    assert len(list(Path(run.run_dir, "graphs").iterdir())) == 2


def test_eval_scores_each_chunk_there(monkeypatch):
    monkeypatch.setattr("inferdyno.features.eval.passes.CHUNK_BYTES", 8 * 16 * 16 * 3)
    run = inferdyno.eval(colour_model(Path("m.onnx")), data=write_images(Path("images")), **THERE)
    (row,) = ran_there(run)
    assert (row.accuracy.samples, row.accuracy.top1) == (12, 1)
    traces = (event["trace"] for event in events(run.run_dir, "scored"))
    assert all(np.load(Path(run.run_dir, "arrays", name))[:, 1].max() > 20 for name in traces)


def test_a_pipeline_reads_its_images_there():
    annotations = red_squares(images := Path("images"))
    model = red_finder(Path("red.onnx"))
    run = inferdyno.pipeline(
        model=model, images=images, annotations=annotations, iterations=4, **THERE
    )
    (row,) = ran_there(run)
    assert row.fps > 0
    assert row.accuracy.map > 0


def test_a_clip_is_played_there(lab):
    write_clip(clip := Path("street.mp4"))
    (row,) = ran_there(inferdyno.pipeline(model=red_finder(Path("red.onnx")), video=clip, **THERE))
    assert row.video
    assert clip.read_bytes() in [path.read_bytes() for path in lab.stored()]


def test_generate_takes_its_turns_and_reads_the_bandwidth_there(monkeypatch):
    monkeypatch.setattr("inferdyno.host.sites.Site.start", lambda *_, **__: pytest.fail("Ran here"))
    forms = [language_model(Path("full")), language_model(Path("fine"), levels=127)]
    flags = {**THERE, "engine": "openvino", "prompt_tokens": 24, "new_tokens": 20}
    run = inferdyno.generate(*forms, **flags)
    full, fine = (row.generation for row in ran_there(run))
    assert full.kl == 0 < fine.kl < 0.01
    assert events(run.run_dir, "bandwidth")[0]["gb_s"] > 0
