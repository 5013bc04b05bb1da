"""A run says which commit it is of, and reports show that with the user's label."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import pytest
from support import reports
from support.mocks import mock_flags
from support.repositories import BENCH, commit, git, work_of

import inferdyno
from inferdyno.analysis.merging import merge
from inferdyno.cli.main import parse
from inferdyno.features.ops.render.files import write_operator_csv
from inferdyno.features.run.render_page import model_table
from inferdyno.measuring import checkouts
from inferdyno.measuring.checkouts import checkout_of
from inferdyno.measuring.measure import Request, fleet_checkout, fleet_progress
from inferdyno.measuring.options import Options, check_options
from inferdyno.reading.operator_csv import read_operator_csv
from inferdyno.render.rankings import run_name
from inferdyno.spec.history import Checkout

LABEL = "=<b>new</b> & fast"


@pytest.fixture(autouse=True)
def outside_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*checkouts._CI_BRANCHES, "JENKINS_URL"):
        monkeypatch.delenv(name, raising=False)


def of_commit(run, **origin):
    return replace(run, results=tuple(replace(row, **origin) for row in run.results), **origin)


def test_a_run_and_its_rows_and_its_page_have_the_commit_and_the_label(model, mock_env, cli):
    head = commit({"notes": "1"})
    Path("notes").write_text("2")
    flags = ("--label", LABEL, "--time", 0.01, "--run-dir", "out")
    assert cli("run", model, *mock_flags(mock_env, a={}), *flags)[0] == 0
    commit({"notes": "3"})
    run = inferdyno.run(resume=True, run_dir="out")
    for one in (run.to_dict(), *run.to_dict()["results"]):
        assert [one[k] for k in ("commit", "branch", "dirty", "label")] == [
            head,
            "main",
            True,
            LABEL,
        ]
    assert run_name(run).startswith(f"run double, {LABEL}, main@{head[:8]}+dirty, ")
    page = Path("out/report.html").read_text()
    assert "=&lt;b&gt;new&lt;/b&gt; &amp; fast" in page
    assert LABEL not in page


def test_a_function_is_not_resumed_on_other_code_and_a_revisions_row_has_its_own_commit():
    first = commit({"bench.py": BENCH, "shop.py": work_of(1)})
    second = commit({"shop.py": work_of(2)})
    run = inferdyno.compare("bench.py:setup", git=first, time=0.01)
    assert [(r.commit, r.branch) for r in run.results] == [(first, None), (second, "main")]
    commit({"shop.py": work_of(3)})
    with pytest.raises(inferdyno.UsageError, match=f"began on commit {second[:8]}"):
        inferdyno.compare(resume=True, run_dir=run.run_dir)


@pytest.mark.parametrize("source", ["b/m.onnx", "b/f.py:setup", "m=nowhere.xml,b/m.onnx", "b"])
def test_the_first_source_in_a_repository_comes_before_the_working_folder(source, tmp_path):
    Path("loose.onnx").touch()
    here, there = commit({"x": ""}, folder="a"), commit({"m.onnx": "", "f.py": ""}, folder="b")
    assert checkout_of(["hf:some/model", "loose.onnx", source, "a"]).commit == there
    assert checkout_of(["loose.onnx", "a"]).commit == here


def test_what_git_cannot_say_is_not_recorded(monkeypatch):
    assert checkout_of(["."]) is None
    git("init", ".")
    assert checkout_of(["."]) is None
    commit({"x": ""})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.devnull)
        assert checkout_of(["."]) is None
    Path(".git/HEAD").write_text("damaged")
    assert checkout_of(["."]) is None


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ({"BRANCH_NAME": "anyones"}, None),
        ({"GITHUB_HEAD_REF": "fix/nms", "GITHUB_REF": "refs/pull/7/merge"}, "fix/nms"),
        ({"GITHUB_HEAD_REF": "", "GITHUB_REF": "refs/heads/next"}, "next"),
        ({"GITHUB_REF": "refs/tags/v1"}, None),
        ({"JENKINS_URL": "here", "GIT_BRANCH": "origin/next"}, "next"),
    ],
)
def test_a_detached_head_takes_its_branch_from_ci(monkeypatch, variables, branch):
    commit({"x": ""})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert checkout_of(["."]).branch == "main"
    git("checkout", "--detach")
    assert checkout_of(["."]).branch == branch


def test_a_fleets_job_has_the_senders_commit_and_not_its_own_folders():
    commit({"x": ""})
    sent = Checkout("c" * 40, "next", dirty=False)
    tokens = fleet_progress.set(print), fleet_checkout.set(sent)
    try:
        assert Request("run", check_options({}, Options)).checkout() == sent
    finally:
        fleet_progress.reset(tokens[0])
        fleet_checkout.reset(tokens[1])


def test_a_label_is_one_line_and_survives_the_command_that_repeats_the_run():
    repeat = Request("run", check_options({"label": "-O3 build"}, Options)).repeat()
    assert parse(repeat[1:]).keywords["label"] == "-O3 build"
    assert check_options({"label": " "}, Options).flags() == {}
    with pytest.raises(inferdyno.UsageError, match="Give one line"):
        check_options({"label": "two\nlines"}, Options)


def test_merged_runs_are_told_apart_in_rows_trends_and_images(tmp_path):
    old = of_commit(reports.model_run(), commit="a" * 40, branch="main", dirty=False)
    new = of_commit(reports.model_run(started="2031-01-01T00:00:00"), commit="b" * 40, label=LABEL)
    columns = {c.title: c.texts for c in model_table([*old.results, *new.results]).columns}
    assert (columns["Commit"], columns["Label"]) == (("aaaaaaaa", "bbbbbbbb"), (LABEL,))
    assert (merge([old, new]).commit, merge([old, old]).commit) == (None, old.commit)
    inferdyno.report(new, replace(old, run_dir="old"), output_dir=tmp_path, format="svg")
    image = tmp_path / "model_trend.svg"
    for text in (">aaaaaaaa<", ">=&lt;b&gt;new&lt;/b&gt; &amp; fast<", "bbbbbbbb; main@aaaaaaaa"):
        assert text in image.read_text()


def test_an_operator_csv_keeps_them_and_makes_no_formula_of_a_label():
    sweep = of_commit(reports.sweep_of(reports.operator_result()), commit="a" * 40, label=LABEL)
    write_operator_csv([sweep], Path("ops.csv"))
    assert next(csv.DictReader(Path("ops.csv").read_text().splitlines()))["label"] == f"'{LABEL}"
    assert run_name(read_operator_csv(Path("ops.csv"))).startswith(
        f"ops matmul, {LABEL}, aaaaaaaa, "
    )
