"""`--rate` with several values."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.mocks import doubling_model

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.compare.render.exports import comparison_markdown
from inferdyno.features.load.render import show_load
from inferdyno.features.load.render_page import figures
from inferdyno.features.report.render import Figure, write_images
from inferdyno.measuring.options import LoadOptions, check_options


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, mock_env):
    """`a` serves 250 a second and `b` 125."""
    folder = tmp_path_factory.mktemp("sweep")
    options = {"a": {"ms": 4, "paced": 1}, "b": {"ms": 8, "paced": 1}}
    flags = {"env": mock_env, "engine": list(options), "option": options, "time": 0.01}
    model = doubling_model(folder / "double.onnx")
    return inferdyno.run(model, rate=[200, 50, 400], run_dir=folder / "run", **flags)


def test_each_target_has_a_row_at_each_rate_and_is_ranked_within_it(sweep):
    assert [(row.rate_hz, row.engine, row.group) for row in sweep.results] == [
        (rate, engine, group) for group, rate in enumerate((50, 200, 400)) for engine in "ab"
    ]
    assert [row.pacing.utilisation for row in sweep.results] == pytest.approx(
        [0.2, 0.4, 0.8, 1.6, 1.6, 3.2]
    )
    ratios = [row.relative and round(row.relative.ratio, 1) for row in sweep.results]
    assert ratios == [1, 2, 1, None, None, None]
    assert [row.calls for row in sweep.results[:3]] == [150, 150, 200]


def test_a_sweep_has_one_answer_and_one_table_that_name_their_statistic(sweep, capsys):
    (answer,) = sweep.answer
    assert answer.startswith("At 200 requests a second, double runs on a ")
    assert "a median of 4.0" in answer
    assert answer.endswith("ms at 50. No target keeps up with 400.")
    show(show_load(sweep))
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert (out.count("median"), out.count("overload "), out.count("It serves")) == (1, 3, 2)


def test_latency_is_drawn_against_rate_with_overloads_set_apart(sweep, tmp_path):
    charts = dict(figures([sweep]))["latency_rate"]
    titles = [f"Latency ({name}) against rate: double" for name in ("median", "p95")]
    assert [chart.title for chart in charts] == titles
    assert titles[1] in Path(sweep.run_dir, "report.html").read_text("utf-8")
    for chart in charts:
        assert [row["x"] for row in chart.spec["data"]["values"] if row["y"]] == [50, 50, 200]
        assert [row["x"] for row in chart.spec["layer"][-1]["data"]["values"]] == [200, 400, 400]
    (image,) = write_images([Figure("rates", charts)], tmp_path, "svg")
    assert image.read_text("utf-8").count(">overloaded<") == 2


def test_a_sweep_resumes_at_each_groups_own_rate(sweep, tmp_path):
    folder = shutil.copytree(sweep.run_dir, tmp_path / "run")
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    (folder / "events.jsonl").write_text("".join(lines[:-2]))
    resumed = inferdyno.run(resume=True, run_dir=folder, rate=[50, 200, 400])
    assert [row.pacing for row in resumed.results] == [row.pacing for row in sweep.results]


@pytest.mark.parametrize(
    ("rate", "recorded"),
    [(30, "30"), (30.0, "30.0"), ([30, 30], "30"), (np.array([20, 10]), "[10.0, 20.0]")],
)
def test_one_rate_is_recorded_as_it_always_was(rate, recorded):
    assert json.dumps(check_options({"rate": rate}, LoadOptions).flags()["rate"]) == recorded


def test_a_paced_comparison_names_its_statistic(run_mocks):
    flags = {"rate": 50, "max_latency": 9, "time": 0.01}
    mock = {"ms": 4, "paced": 1}
    run = run_mocks(command=inferdyno.compare, a=mock, b=mock, flags=flags)
    assert "by the median" in run.answer[0]
    assert run.gates[0].message.startswith("The median latency is 4")
    assert "| typical (median) |" in comparison_markdown(run)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare --rate 1 2 --threads 1 2", "sweep them with `run`"),
        ("tune --rate 1,2", "sweep them with `run`"),
        ("run --rate 5 0.01", "Give 0.1 or more"),
        ("run --rate 5 -1", "above 0"),
        ("run --rate 1 2 --sustain 5", "give one --rate"),
    ],
)
def test_bad_rates_get_one_message(cli, model, words, message):
    status, _, err = cli(*words.split(), model)
    assert (status, message in err, err.count("\n")) == (2, True, 1), err
