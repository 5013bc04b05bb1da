"""`tune --objective rate`: the simulated queue against theory, and the search on mocks."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.mocks import codes, doubling_model, events
from support.queues import highest_rate_in_theory

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.tune.analysis_limits import doubts
from inferdyno.features.tune.analysis_queue import Services, highest_rate, services_of
from inferdyno.features.tune.render import standing
from inferdyno.features.tune.render_terminal import show_tuning
from inferdyno.spec.load import Arrivals
from inferdyno.spec.search import Search
from inferdyno.worker.timing import arrivals_ns


def processes_of(ms, processes=8):
    rng = np.random.default_rng(1)
    return [Services(own, rng.random(len(own)) < 0.5) for own in np.split(ms, processes)]


@pytest.mark.parametrize(
    ("exponential", "limit_ms", "servers"), [(False, 2.5, 1), (True, 40, 1), (True, 8, 4)]
)
def test_the_replay_agrees_with_queueing_theory(exponential, limit_ms, servers):
    ms = np.random.default_rng(0).exponential(size=8000) if exponential else np.ones(8000)
    rate = highest_rate(processes_of(ms), servers, limit_ms)
    theory = highest_rate_in_theory(1, limit_ms, exponential=exponential, servers=servers)
    assert rate.value == pytest.approx(theory, rel=0.05)
    assert 0.85 * theory < rate.low < theory < rate.high


def test_an_even_mix_of_lengths_is_replayed_at_random():
    processes = processes_of(np.tile([1.0, 1, 1, 9], 500))
    mixed, even = (highest_rate(processes, 1, 50, in_order=way) for way in (False, True))
    assert mixed.high < even.value


def test_processes_that_differ_widen_the_bounds():
    rate = highest_rate(processes_of(np.repeat([1, 1, 1, 1.5], 500), 4), 1, 10)
    assert rate.low < highest_rate_in_theory(1.5, 10, exponential=False) < rate.value


def test_no_rate_holds_if_over_one_call_in_a_hundred_is_too_long():
    ms = np.where(np.arange(4000) % 50, 1.0, 20)
    rate = highest_rate(processes_of(ms), 1, 10)
    assert (rate.value, rate.low, rate.high) == (0, 0, 0)


def test_a_request_that_waits_is_replayed_as_slow_as_such_requests_were():
    """Two servers that share their cores, and were seldom both busy."""
    waited = np.arange(500) % 10 == 0
    rate = highest_rate([Services(np.where(waited, 2.0, 1), waited)] * 4, 2, 200)
    assert rate.value == pytest.approx(1000, rel=0.05)


def test_a_long_call_after_idling_is_replayed_only_after_idling():
    """A busy queue never idles, so it drains at the warm speed."""
    waited = np.arange(600) % 3 > 0
    cold = highest_rate([Services(np.where(waited, 1.0, 6), waited)] * 4, 1, 100)
    assert cold.value == pytest.approx(highest_rate_in_theory(1, 100, exponential=False), rel=0.03)


def test_waiting_is_taken_out_of_latencies():
    services = services_of([0, 1, 2, 3, 20], [5, 7, 6, 6, 2], servers=2)
    assert services.ms.tolist() == [5, 7, 3, 1, 2]
    assert services.waited.tolist() == [False, False, True, True, False]


def test_a_slices_arrivals_are_those_that_its_worker_drew():
    drawn = arrivals_ns(70.5, True, 10**9, 12)
    assert Arrivals(70.5, 12).due_ns(len(drawn)) == drawn


@pytest.fixture(scope="module")
def search(tmp_path_factory, mock_env):
    """`b` is quickest flat out, and `c` crashes in its first final."""
    folder = tmp_path_factory.mktemp("rate")
    options = {"a": {"ms": 2}, "b": {"ms": 1.8, "cold_ms": 16}, "c": {"ms": 2, "crash_in": 3}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("inferdyno.features.tune.analysis_rate._LOOKS", (4,))
        return inferdyno.tune(
            doubling_model(folder / "double.onnx"),
            objective="rate",
            max_p99=20,
            env=mock_env,
            engine=list(options),
            option={engine: {**own, "paced": 1} for engine, own in options.items()},
            precision="fp32",
            threads=1,
            run_dir=folder / "run",
        )


def test_the_pick_holds_the_rate_of_queueing_theory(search):
    best, theory = search.results[search.best], highest_rate_in_theory(2, 20, exponential=False)
    assert (best.engine, search.exit_status, search.warnings[1:]) == ("a", 0, ())
    assert best.max_rate == pytest.approx(theory, rel=0.03)
    assert 0.85 * theory < best.max_rate_low < theory < best.max_rate_high
    assert best.pacing.rate_hz == pytest.approx(theory, rel=0.1)
    assert (
        f"requests a second with a p99 within 20.0 ms (at least {best.max_rate_low:.0f},"
        in search.answer[0]
    )
    assert Path(search.run_dir, "ship", "double.onnx").exists()


def test_idling_and_a_crash_each_cost_a_candidate_the_race(search, capsys):
    assert [standing(search, n) for n in range(1, 4)] == ["pick", "finalist", "failed"]
    _, a, b, c = search.results
    assert 0 < b.max_rate_high < a.max_rate_low
    assert c.max_rate is None
    show(show_tuning(search))
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80


@pytest.mark.parametrize(("stalled", "counts"), [(1, False), (4, True)])
def test_stalled_turns_are_set_aside_unless_few_others_are_left(search, tmp_path, stalled, counts):
    folder = shutil.copytree(search.run_dir, tmp_path / "run")
    lines = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    finals = (line for line in lines if line["event"] == "timed" and line["group"] == 1)
    for times in (p for line in finals for p in line["processes"] if p["case"] == 1):
        calls = np.load(folder / "arrays" / times["array"])
        for piece in times["slices"][:stalled]:
            piece["lost_share"] = 0.05
            calls[piece["start"] + piece["calls"] - 1] += 100_000_000
        np.save(folder / "arrays" / times["array"], calls)
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    row = inferdyno.read_run(folder).results[1]
    assert (row.max_rate < 0.9 * search.results[1].max_rate) == counts
    assert "disturbed" in codes(row) or not counts


def test_a_search_for_a_rate_resumes_to_the_same_rate(search, tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.tune.analysis_rate._LOOKS", (4,))
    folder = shutil.copytree(search.run_dir, tmp_path / "run")
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    (folder / "events.jsonl").write_text("".join(lines[:-2]))
    resumed = inferdyno.tune(resume=True, run_dir=folder)
    assert resumed.results[resumed.best].max_rate == pytest.approx(
        search.results[1].max_rate, rel=0.03
    )
    assert len(events(folder, "timed")) == len(events(search.run_dir, "timed"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: {"max_rate_low": None}, "299 undisturbed requests"),
        (lambda row: {"max_rate_low": 0}, "No rate is sure to hold"),
        (lambda row: {"max_rate_low": row.max_rate / 2}, "50% below"),
        (lambda row: {"max_rate": 10, "max_rate_low": 9.9}, "idles longer"),
        (lambda row: {"pacing": replace(row.pacing, rate_hz=300, missed_share=0.05)}, "were late"),
    ],
)
def test_a_doubtful_rate_gets_a_warning(search, change, words):
    best = search.results[search.best]
    (notice,) = doubts(replace(best, **change(best)), Search("rate", max_p99_ms=20))
    assert (notice.code, words in notice.message) == ("rate-unresolved", True)


def test_with_no_rate_that_holds_there_is_nothing_to_ship(run_mocks):
    flags = {"objective": "rate", "max_p99": 20, "precision": "fp32", "threads": 1}
    run = run_mocks(command=inferdyno.tune, a={"ms": 30}, flags=flags)
    assert (run.exit_status, run.best) == (1, None)
    assert run.answer[-1].endswith("100.0% of its calls take over 20 ms, and the median is 30 ms.")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "as in --max-p99 50"),
        ("--max-p99 5 --rate 10", "Drop --rate"),
        ("--max-p99 5 --arrivals fixed", "Drop --arrivals"),
        ("--max-p99 5 --dim n=1 n=2", "Give one shape"),
    ],
)
def test_flags_that_do_not_suit_the_objective_get_one_message(cli, model, words, message):
    status, _, err = cli("tune", model, "--objective", "rate", *words.split())
    assert (status, message in err, err.count("\n")) == (2, True, 1), err
