"""Merged runs, shards, and a saved fleet's folder."""

import json
import shutil
from pathlib import Path

import pytest
from support.mocks import doubling_model

import inferdyno
from inferdyno.analysis.merging import merge
from inferdyno.spec.layers import Difference
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Comparison, ExitStatus, Gate, Requested, Result, Run

SAMPLE = Path(__file__).parents[1] / "store/samples/format-1/fleet"


def machine_run(system, status=ExitStatus.FINE):
    return Run(
        tuple(Result(system, model, "e", Requested("cpu"), group=0) for model in ("old", "new")),
        comparisons=(Comparison(0, 1, 1, 1, 1, "equivalent", 2),),
        gates=(Gate("max-latency", 1, True, system),),
        profiles=(Profile(system, "e", result=1), Profile("a file", "tvm")),
        differences=(Difference(0, 1, 0.0, ()),),
        exit_status=status,
    )


def test_indices_still_point_at_their_own_machines_rows():
    run = merge([machine_run(name) for name in "abc"])
    assert [row.group for row in run.results] == [0, 0, 1, 1, 2, 2]
    assert [(c.base, c.candidate) for c in run.comparisons] == [(0, 1), (2, 3), (4, 5)]
    assert [(gate.message, gate.result) for gate in run.gates] == [("a", 1), ("b", 3), ("c", 5)]
    assert [profile.result for profile in run.profiles] == [1, None, 3, None, 5, None]
    assert [(d.base, d.candidate) for d in run.differences] == [(0, 1), (2, 3), (4, 5)]


@pytest.mark.parametrize(("statuses", "worst"), [((0, 3), 3), ((3, 1, 0), 1), ((1, 4), 4)])
def test_the_worst_machine_decides_the_exit_status(statuses, worst):
    assert merge([machine_run("a", ExitStatus(s)) for s in statuses]).exit_status == worst


def test_shards_take_whole_groups_and_together_take_each_once(model, mock_env):
    models = [doubling_model(Path(f"m{number}.onnx")) for number in range(3)]
    flags = {"env": mock_env, "engine": ["a", "b"], "dry_run": True}
    parts = [inferdyno.run(*models, shard=(part, 2), **flags).results for part in (1, 2)]
    assert [[f"{row.model} {row.engine}" for row in rows] for rows in parts] == [
        ["m0 a", "m0 b", "m2 a", "m2 b"],
        ["m1 a", "m1 b"],
    ]


def test_a_damaged_machine_costs_only_its_own_rows(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "fleet")
    (folder / "machines/one/manifest.json").write_text("{}")
    run = inferdyno.read_run(folder)
    assert ([row.system for row in run.results], run.exit_status) == (["two"], 4)
    assert any("one did not finish. Its results cannot be read" in w.message for w in run.warnings)


def test_a_newer_or_damaged_record_is_refused_by_name(tmp_path):
    record = json.loads((SAMPLE / "fleet.json").read_text())
    for change, message in (
        ({"format": 99}, r"format 99.*Upgrade"),
        ({"jobs": [{"name": "../x", "machine": "x"}]}, "fleet.json is damaged"),
    ):
        (tmp_path / "fleet.json").write_text(json.dumps({**record, **change}))
        with pytest.raises(inferdyno.UsageError, match=message):
            inferdyno.read_run(tmp_path)


def test_report_takes_a_fleets_folder_with_each_machine_once_and_says_who_was_lost(tmp_path):
    report = inferdyno.report(SAMPLE, SAMPLE / "machines/one", output_dir=tmp_path, format="svg")
    assert [row.system for run in report.runs for row in run.results] == ["one", "two"]
    assert "three did not finish" in (tmp_path / "report.html").read_text()
