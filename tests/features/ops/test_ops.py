"""`ops` and `report`, end to end, on a few small shapes."""

import csv
import json
from pathlib import Path

import pytest
from support.mocks import events

import inferdyno

pytestmark = pytest.mark.usefixtures("model")


def grid(*entries):
    Path("grid.json").write_text(json.dumps({"format": 1, "shapes": list(entries)}))
    return "grid.json"


@pytest.fixture
def no_ceilings(monkeypatch):
    monkeypatch.setattr("inferdyno.features.ops.api.ceiling_cases", lambda _: [])


def test_a_sweep_checks_and_places_each_point_and_its_report_merges_it_once(cli):
    shapes = grid(
        {"operator": "matmul", "m": 8, "n": 16, "k": 32},
        {"operator": "relu", "size": 1024},
        {"operator": "matmul", "m": 2**20, "n": 2**20, "k": 4},
    )
    flags = [
        "--grid",
        shapes,
        "-o",
        "mine.csv",
        "--warmup",
        2,
        "--benchmark",
        10,
        "--run-dir",
        "sweep",
    ]
    status, output, messages = cli("ops", *flags, "--json")
    document = json.loads(output)
    rows, (ceiling,) = document["results"], document["ceilings"]
    assert (status, messages.startswith("Measuring 6 cases, in about")) == (0, True)
    assert [row["status"] for row in rows] == ["ok"] * 4 + ["skipped"] * 2
    assert "GiB is free" in rows[-1]["reason"]
    assert (rows[0]["flops"], rows[0]["bytes_moved"]) == (2 * 8 * 16 * 32, 4 * (256 + 512 + 128))
    for row in rows[:4]:
        assert (row["calls"], row["processes"], row["cache_resident"]) == (10, 3, True)
        assert row["output_error"] < 1e-5
        roof = min(ceiling["gflops"], ceiling["bandwidth_gb_s"] * row["flops"] / row["bytes_moved"])
        assert row["roofline_share"] == pytest.approx(row["gflops"] / roof)
    with open("mine.csv", newline="") as file:
        assert [row["engine"] for row in csv.DictReader(file)][:2] == ["ONNX", "OpenVINO"]

    first = inferdyno.report("sweep", "mine.csv", output_dir=".", format="svg")
    assert [run.command for run in first.runs] == ["ops"]
    assert {"scaling_matmul.svg", "report.html"} <= {Path(file).name for file in first.files}
    status, _, messages = cli("report", "--format", "svg")
    assert (status, "engine_statistics.csv" in messages) == (0, True)
    assert (
        json.loads(Path("visualizations/summary_statistics.json").read_text())["overall"][
            "total_tests"
        ]
        == 4
    )


@pytest.mark.usefixtures("no_ceilings")
def test_a_sweep_uses_one_worker_for_each_target_and_replicate_and_resumes(monkeypatch):
    from inferdyno.runner import pool

    started = []
    real = pool.start_worker
    monkeypatch.setattr(pool, "start_worker", lambda *a, **k: started.append(1) or real(*a, **k))
    shapes = grid({"operator": ["relu", "tanh"], "size": [64, 128, 256]})
    inferdyno.ops(grid=shapes, engine="onnxruntime", benchmark=3, output=None)
    assert len(started) == 1 + 3

    def interrupt(progress):
        if "process 2" in progress.message:
            raise KeyboardInterrupt

    with pytest.raises(inferdyno.Interrupted):
        inferdyno.ops(grid=shapes, engine="onnxruntime", benchmark=3, progress=interrupt)
    assert not Path("profiling_results.csv").exists()
    run = inferdyno.ops(resume=True)
    assert [row.processes for row in run.results] == [3] * 6
    assert len(events(run.run_dir, "inspected")) == 6
    assert Path("profiling_results.csv").exists()


@pytest.mark.usefixtures("no_ceilings")
def test_a_folded_operator_is_never_fast_and_a_slow_one_is_skipped(mock_env):
    option = {"a": {"fault": "folded", "ms": 0.001}, "b": {"ms": 100_000}}
    engines = ["a", "b", "onnxruntime"]
    run = inferdyno.ops(
        grid=grid({"operator": "relu", "size": 64}),
        env=mock_env,
        engine=engines,
        option=option,
        benchmark=1,
    )
    folded, slow, real = run.results
    assert (folded.status, "folded" in folded.reason, folded.latency_ms.typical) == (
        "unsupported",
        True,
        None,
    )
    assert (slow.status, "--case-timeout" in slow.reason) == ("skipped", True)
    assert real.status == "ok"


@pytest.mark.usefixtures("no_ceilings")
def test_a_sweep_that_measures_nothing_leaves_the_earlier_table():
    Path("profiling_results.csv").write_text("earlier")
    run = inferdyno.ops(grid=grid({"operator": "relu", "size": 64}), device="npu")
    assert (run.exit_status, Path("profiling_results.csv").read_text()) == (4, "earlier")


def test_a_group_of_the_users_own_is_selected_in_any_case():
    shapes = grid({"operator": "relu", "size": 8, "group": "Stem"}, {"operator": "tanh", "size": 8})
    run = inferdyno.ops(grid=shapes, operators="Stem", engine="onnxruntime", dry_run=True)
    assert [row.operator for row in run.results] == ["relu"]


def test_the_full_grid_can_be_listed_without_building_it():
    run = inferdyno.ops(grid="full", engine="onnxruntime", dry_run=True)
    assert len(run.results) == 162
