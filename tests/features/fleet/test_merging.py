"""Merged runs, shards, and a saved fleet's folder."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.mocks import doubling_model
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.analysis.merging import join_shards, merge
from inferdyno.cli.output import show
from inferdyno.features.fleet import render_page as fleet_section
from inferdyno.features.fleet.render_terminal import show_fleet_run
from inferdyno.features.report.api import write_report
from inferdyno.spec.layers import Difference
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Comparison, ExitStatus, Gate, Latency, Requested, Result, Run
from inferdyno.spec.search import Tuning

SAMPLE = SAVED_RUNS / "fleet"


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


def test_a_shard_counts_only_its_own_cases_and_says_when_it_has_none(model, mock_env, cli):
    status, out, err = cli("run", model, "--env", mock_env, "--engine", "a", "--shard", "2/2")
    assert (status, "Measuring 0 cases" in err) == (4, True)
    assert "Shard 2/2 has nothing to measure" in out


def test_a_machine_stands_by_its_searchs_pick_and_not_by_a_rejected_candidate(capsys):
    def search(system, best):
        rows = (
            Result(system, "m", name, Requested("cpu"), latency_ms=Latency(ms))
            for name, ms in (("rejected", 1), ("picked", 2))
        )
        return Run(tuple(rows), best=best, tuning=Tuning("latency", 1))

    runs = [search("pi", 1), search("pc", 1), search("mac", None)]
    ((_, (chart,)),) = fleet_section.figures(runs)
    labels = [row["label"] for row in chart.spec["data"]["values"]]
    assert labels == ["pi: picked (cpu)", "pc: picked (cpu)"]
    show(show_fleet_run(merge(runs), {}, runs))
    out = capsys.readouterr().out
    assert (out.count("picked"), "rejected" in out) == (2, False)


def test_shards_are_joined_only_with_their_own_sweep_on_their_own_kind_of_machine():
    machine = inferdyno.read_run(SAMPLE / "machines/one").machine

    def shard(system, part, command="ops", cpu="x"):
        return replace(
            machine_run(system),
            command=command,
            arguments={"shard": part},
            machine=replace(machine, cpu=cpu),
        )

    def systems(*runs):
        return [run.results[-1].system for run in join_shards(runs)]

    first, second = shard("a", "1/2"), shard("b", "2/2")
    others = (shard("c", "2/2", "run"), shard("d", "2/2", cpu="y"), shard("e", "3/3"))
    assert systems(second, *others, machine_run("f"), first) == ["a + b", "c", "d", "e", "f"]
    assert sorted(systems(first, second, shard("g", "1/2"))) == ["a", "b", "g"]
    assert systems(*(shard(f"m{n}", f"{n}/5") for n in range(1, 6))) == ["m1 + 4 more"]
    (joined,) = join_shards([first, second])
    assert (joined.machine.cpu, len(joined.results)) == ("x", 4)


def test_the_page_names_one_leader_for_a_sweep_however_it_was_divided(tmp_path):
    machine = inferdyno.read_run(SAMPLE / "machines/one").machine

    def shard(part, **engines):
        shape = {"operator": "relu", "config": {"size": part}, "flops": part}
        rows = (
            Result(f"m{part}", "relu", name, Requested("cpu"), latency_ms=Latency(ms), **shape)
            for name, ms in engines.items()
        )
        return Run(tuple(rows), machine=machine, arguments={"shard": f"{part}/2"})

    runs = [shard(1, a=2, b=1), shard(2, a=1, b=8)]
    files = write_report(runs, tmp_path, image_format="svg")
    assert "On m1 + m2, a cpu looks faster on relu (2" in files[-1].read_text()
    assert "system_comparison" not in [file.stem for file in files]


def test_machines_stand_side_by_side_by_their_fastest_target_in_their_newest_run():
    def timed(system, flops=1, **engines):
        rows = (
            Result(system, "m", name, Requested("cpu"), flops=flops, latency_ms=Latency(ms))
            for name, ms in engines.items()
        )
        return Run(tuple(rows))

    runs = [timed("pi", a=9, b=7), timed("pc", a=2, b=3), timed("pi", a=1), timed("mac", 2, a=1)]
    ((_, (chart,)),) = fleet_section.figures(runs)
    bars = [(row["label"], row["ms"]) for row in chart.spec["data"]["values"]]
    assert bars == [("pc: a (cpu)", 2), ("pi: b (cpu)", 7)]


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
        ({"jobs": "DEEP"}, "fleet.json is damaged"),
    ):
        text = json.dumps({**record, **change}).replace('"DEEP"', "[" * 100_000)
        (tmp_path / "fleet.json").write_text(text)
        with pytest.raises(inferdyno.UsageError, match=message):
            inferdyno.read_run(tmp_path)


def test_report_takes_a_fleets_folder_with_each_machine_once_and_says_who_was_lost(tmp_path):
    report = inferdyno.report(SAMPLE, SAMPLE / "machines/one", output_dir=tmp_path, format="svg")
    assert [row.system for run in report.runs for row in run.results] == ["one", "two"]
    page = (tmp_path / "report.html").read_text()
    assert "three did not finish" in page
    assert 'id="machines"' in page
    assert (tmp_path / "machine_comparison.svg").is_file()


def test_the_merged_json_keeps_each_machines_own_document_with_its_pick(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "lab")
    machines = sorted((folder / "machines").iterdir())
    for machine in machines:
        shutil.rmtree(machine)
        shutil.copytree(SAVED_RUNS / "tune", machine)
    own = inferdyno.read_run(folder).to_dict()["machines"]
    assert own == tuple(inferdyno.read_run(machine).to_dict() for machine in machines)
    assert len(own) > 1
    assert all(one["best"] is not None and one["tuning"] and one["machine"] for one in own)


def test_a_machine_stands_by_its_pick_of_a_language_model_whichever_form_that_is(capsys):
    saved = inferdyno.read_run(SAVED_RUNS / "generate")

    def picking(system, model):
        rows = (
            replace(r, system=system, generation=replace(r.generation, picked=r.model == model))
            for r in saved.results
        )
        return replace(saved, results=tuple(rows), answer=())

    runs = [picking("pi", "tiny"), picking("pc", "tiny-int8"), picking("mac", None)]
    ((_, (chart,)),) = fleet_section.figures(runs)
    assert chart.title == "By machine: tiny, 32 prompt tokens, 16 new"
    assert [(row["label"], row["text"]) for row in chart.spec["data"]["values"]] == [
        ("pc: tiny-int8 on openvino (cpu, int8, 1 thread)", "1089, pick"),
        ("pi: tiny on openvino (cpu, fp32, 1 thread)", "385, pick"),
    ]
    assert fleet_section.section(runs).blocks[-1].columns[1].texts == ("pc", "pi")
    show(show_fleet_run(merge(runs), {}, []))
    out = capsys.readouterr().out
    assert out.index("1089") < out.index("385")
    assert [word for word in ("coarse", "127.0.0.1", "lowest time") if word in out] == []
