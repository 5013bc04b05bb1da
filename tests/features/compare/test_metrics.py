"""What the gate sees besides the median, on mocks with exact clocks."""

import json
import shutil
import sys

import pytest
from support.mocks import events, mock_flags
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.features.compare.metrics import overall
from inferdyno.spec.results import Change


@pytest.fixture
def compare(cli, model, mock_env):
    def run(candidate, *flags):
        mocks = mock_flags(mock_env, a={"ms": 1}, b=candidate)
        status, output, _ = cli("compare", model, *mocks, *flags, "--json")
        document = json.loads(output)
        return status, document["comparisons"][0], document

    return run


@pytest.mark.parametrize(
    ("candidate", "typical", "mean"),
    [
        ({"tail_every": 20}, "equivalent", 1.45),
        ({"ms": 0.8, "tail_every": 20, "tail": 30}, "faster", 1.96),
        ({"tail_every": 100, "tail": 30}, "equivalent", 1.29),
    ],
)
def test_a_tail_fails_the_change_by_the_mean(compare, tmp_path, candidate, typical, mean):
    status, found, document = compare(candidate, "--markdown", "pr.md")
    assert (status, found["verdict"], found["decided_by"]) == (1, "slower", "mean")
    assert found["metrics"]["typical"]["verdict"] == typical
    assert found["metrics"]["mean"]["ratio"] == pytest.approx(mean, rel=0.15)
    assert "on the mean" in document["answer"][0]
    rows = [line.split(" | ") for line in (tmp_path / "pr.md").read_text().splitlines()[4:6]]
    assert [(row[3], row[-1]) for row in rows] == [
        ("typical", f"**{typical}** |"),
        ("mean", "**slower** |"),
    ]
    assert float(rows[1][5].removesuffix(" ms")) == pytest.approx(mean, rel=0.15)


def test_only_the_metrics_named_can_fail_a_change(compare):
    status, found, _ = compare({"tail_every": 20}, "--metric", "typical,P90")
    assert (status, list(found["metrics"])) == (0, ["typical", "p90"])
    status, found, _ = compare({"tail_every": 20}, "--metric", "p99")
    assert (status, found["decided_by"]) == (1, "p99")
    assert (found["ratio"], found["metrics"]["p99"]["ratio"]) == pytest.approx((1, 10))


def test_a_tail_with_too_few_calls_is_not_measured_and_never_passes(compare):
    flags = ("--metric", "p99", "--time", 0.001, "--allow-undecided")
    status, found, document = compare({"ms": 50}, *flags)
    assert (status, found["metrics"]["p99"]["ratio"]) == (3, None)
    assert "was not measured" in document["answer"][0]
    assert f"time for {document['results'][1]['calls']} calls" in document["answer"][0]
    assert document["answer"][-1].startswith("--allow-undecided passes only")


def test_more_time_follows_the_undecided_metric_and_is_not_promised_in_vain(tmp_path):
    folder = shutil.copytree(SAVED_RUNS / "metrics", tmp_path / "run")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["arguments"]["allow_undecided"] = True

    def gating_cold_start(margin):
        manifest["plan"]["goal"] |= {"margins": {"cold-start": margin}, "allow_undecided": True}
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return inferdyno.read_run(folder)

    wide, narrow, hopeless = map(gating_cold_start, (10, 4, 0.5))
    assert 0 < 3 * wide.more_time_s < narrow.more_time_s
    assert hopeless.more_time_s is None
    assert "more --time alone may not settle it" in hopeless.answer[0]
    assert hopeless.answer[-1] == "It passes because of --allow-undecided."


@pytest.mark.parametrize(
    ("candidate", "metric"), [({"first_ms": 20_000}, "cold-start"), ({"hold_mib": 100}, "memory")]
)
def test_what_only_a_new_process_shows_is_gated_on_request(compare, candidate, metric):
    status, found, document = compare(candidate, "--metric", "typical", metric)
    assert (status, found["decided_by"]) == (1, metric)
    assert found["metrics"][metric]["low"] > 1.2
    before = document["results"][0]
    own = before["memory_mib"]["peak"] if metric == "memory" else before["cold_start_ms"]["typical"]
    assert found["metrics"][metric]["base"] == pytest.approx(own, rel=0.1)
    cold = document["results"][1]["cold_start_ms"]
    assert cold["low"] < cold["typical"] < cold["high"]
    assert cold["typical"] == pytest.approx(cold["import"] + cold["load"] + cold["first_call"])
    assert cold["first_call"] == pytest.approx(candidate.get("first_ms", 1), rel=0.3)


def test_no_change_is_equivalent_before_sixteen_processes(compare):
    status, _, document = compare({})
    assert (status, document["results"][1]["processes"]) == (0, 16)


def test_equivalent_from_fewer_processes_says_what_it_could_have_missed(compare, monkeypatch):
    monkeypatch.setattr("inferdyno.analysis.policy.USUAL_S", 0)
    status, _, document = compare({})
    assert (status, document["results"][1]["processes"]) == (0, 4)
    assert "time for only 4 processes a side" in document["answer"][0]


def test_the_p99_of_a_slow_model_is_decided(cli, model, mock_env):
    flags = mock_flags(mock_env, a={"ms": 60}, b={"ms": 60, "tail_every": 20})
    status, out, _ = cli("compare", model, *flags, "--metric", "p99", "--json")
    assert (status, json.loads(out)["comparisons"][0]["decided_by"]) == (1, "p99")


def test_slow_processes_among_quick_ones_are_named_and_fail(compare):
    status, found, document = compare({"slow_every": 4})
    assert (status, found["verdict"]) == (1, "slower")
    codes = [[warning["code"] for warning in row["warnings"]] for row in document["results"]]
    assert ["two-speeds" in own for own in codes] == [False, True]
    assert "about 2 times as long" in document["answer"][1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_each_fork_has_its_own_luck_and_a_crash_in_one_is_named(compare):
    _, _, document = compare({"luck": 0.001})
    first = events(document["run_dir"], "timed")[0]
    assert document["results"][1]["latency_ms"]["std"] > 1e-4
    assert all(times["import_ns"] is None for times in first["processes"])
    status, _, document = compare({"crash_in": 3})
    assert status == 4
    assert document["results"][1]["reason"].endswith("SIGABRT: fatal: the mock gave up")


def test_an_unknown_metric_is_refused_by_name(model):
    with pytest.raises(inferdyno.UsageError, match=r"no metric 'p50'.*cold-start"):
        inferdyno.compare(model, model, metric="p50")


@pytest.mark.parametrize(
    ("typical", "mean", "mean_high", "expected"),
    [
        ("faster", "slower", 1.5, ("slower", "mean")),
        ("slower", "slower", 1.5, ("slower", "typical")),
        ("equivalent", "undecided", 1.2, ("undecided", "mean")),
        ("faster", "undecided", 1.03, ("faster", "typical")),
        ("equivalent", "undecided", 1.03, ("equivalent", "typical")),
        ("undecided", "equivalent", 1.03, ("undecided", "typical")),
        ("equivalent", "faster", 0.8, ("faster", "mean")),
    ],
)
def test_any_metric_can_fail_a_change_and_the_first_must_be_decided(
    typical, mean, mean_high, expected
):
    changes = {
        "typical": Change(1, 0.9, 1.01, typical, 2),
        "mean": Change(1, 0.7, mean_high, mean, 5),
    }
    assert overall(changes) == expected
