"""The search on exact ratios, and the command on a repository with known speeds."""

import math
import random

import pytest
from support.repositories import BENCH, commit, work_of

import inferdyno
from inferdyno.analysis.intervals import Estimate
from inferdyno.features.history import probes
from inferdyno.features.history.search import changed_spans, next_probes


def search(speeds, noise=0.0, seed=0):
    """None is a commit that does not load. Returns the spans that changed, and the probes made."""
    rng, ratios, skipped = random.Random(seed), {}, set()
    while wanted := next_probes(len(speeds), ratios, skipped, changed_spans(ratios, 2)):
        for number in wanted:
            if speeds[number] is None:
                skipped.add(number)
            else:
                value = speeds[number] * rng.lognormvariate(0, noise)
                ratios[number] = Estimate(value, value / (1 + 3 * noise), value * (1 + 3 * noise))
    return changed_spans(ratios, 2), len(ratios) + len(skipped)


@pytest.mark.parametrize("commits", [2, 3, 7, 30, 1000])
def test_a_step_anywhere_is_found_in_a_logarithmic_number_of_probes(commits):
    for step in {1, commits // 2, commits - 1}:
        spans, tried = search([1] * step + [1.05] * (commits - step), noise=0.003)
        assert spans == [(step - 1, step)]
        assert tried <= 4 + math.log2(commits)


def test_a_slowdown_that_was_undone_is_two_steps():
    assert search([1] * 10 + [1.1] * 12 + [1] * 8)[0] == [(9, 10), (21, 22)]


def test_noise_and_small_steps_lead_to_no_commit():
    assert search([1.004**n for n in range(30)])[0] == []
    assert search([1.001**n for n in range(300)], noise=0.003)[1] < 60
    assert max(search([1] * 1000, noise=0.05, seed=seed)[1] for seed in range(20)) < 40


def measured(**values):
    return {int(name[1:]): Estimate(v, v / 1.02, v * 1.02) for name, v in values.items()}


def test_a_commit_that_measured_halfway_up_a_step_does_not_hide_it():
    assert changed_spans(measured(n0=1, n7=1, n10=1.017, n14=1.036, n29=1.036), 2) == [(10, 14)]


def test_a_refuted_step_is_sought_beside_it():
    ratios = measured(n0=1, n7=1, n10=1.025, n11=1.04, n29=1.04) | measured(n9=1)
    assert changed_spans(ratios, 2) == [(9, 10)]
    assert changed_spans(ratios, 2, refuted=[(9, 10)]) == [(10, 11)]


def test_broken_commits_are_stepped_around():
    assert search([1] * 9 + [None] * 3 + [1.1] * 18)[0] == [(8, 12)]
    assert search([None] * 3 + [1] * 2 + [1.1] * 23 + [1.3, None])[0] == [(4, 5), (27, 28)]
    assert search([1] + [None] * 998 + [2]) == ([(0, 999)], 10)
    assert search([None] * 30) == ([], 5)


def test_history_names_the_step_and_shows_what_it_skipped(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(probes, "_PROCESSES", 3)
    versions = ["import gone", work_of(1), "def (", work_of(1.5), work_of(1.5)]
    hashes = [
        commit({"b.py": BENCH, "shop.py": code}, f"<b>Change {number}")
        for number, code in enumerate(versions)
    ]
    line = ("history", "b.py:setup", "--git", f"{hashes[0]}..", "--run-dir", "out")
    status, output, _ = cli(*line)
    run = inferdyno.read_run("out")
    found = run.to_dict()["history"]
    assert status == run.exit_status == 1
    assert [point["ratio"] for point in found["commits"]] == pytest.approx(
        [None, 1, None, 1.5, 1.5]
    )
    (step,) = found["steps"]
    assert (step["commit"], step["before"], step["between"]) == (hashes[3], hashes[1], 1)
    assert step["low"] <= step["ratio"] == pytest.approx(1.5)
    assert run.answer[0].startswith(f'{hashes[3][:8]} "<b>Change 3", or up to 1 commit before')
    assert f"Only {hashes[1][:8]} to" in run.answer[1]
    assert f"skipped {hashes[0][:8]}: ModuleNotFoundError" in output
    page = (tmp_path / "out/report.html").read_text()
    assert "History: b.py:setup" in page
    assert "<b>Change" not in page
    assert not (tmp_path / "out/.scratch").exists()
    assert cli(*line, "--resume")[:2] == (1, output)
    assert "the arguments that it began with" in cli(*line, "--resume", "--margin", 9)[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "Name a source and a range"),
        ({"git": "main"}, "Give a range"),
        ({"git": "main..main"}, "has no commit after main"),
        ({"git": "main~1..", "threads": [1, 2]}, "one target"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    for ms in (1, 2):
        commit({"b.py": BENCH, "shop.py": work_of(ms)})
    with pytest.raises(inferdyno.UsageError, match=message):
        inferdyno.history("b.py:setup", **flags)
    assert not (tmp_path / "inferdyno-runs").exists()
