"""Counts, names and figures agree with the tables that hold them."""

import re
from dataclasses import replace

import pytest
from support.places import SAVED_RUNS
from support.reports import eval_run, model_run, operator_result, sweep_of

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.eval.render import section as accuracy
from inferdyno.features.generate.render import section as generation
from inferdyno.features.ops.render import section as operators
from inferdyno.features.run import render_page as models
from inferdyno.features.run.render import show_run
from inferdyno.features.tune import render_page as tuning
from inferdyno.features.tune.render import tuning_answers
from inferdyno.measuring.summary import write_page
from inferdyno.render.blocks import MISSING, Table
from inferdyno.render.cautions import cautions
from inferdyno.render.charts.bars import bar, labelled_bars, whiskers
from inferdyno.render.charts.scatter import LEFT_AND_UP, RIGHT_AND_UP, pareto_front
from inferdyno.render.charts.style import zero_axis
from inferdyno.render.page import filled, opened
from inferdyno.spec.results import Latency
from inferdyno.spec.target import Notice


def cells(section, table_title, title):
    tables = (b for b in opened(filled(section.blocks)) if isinstance(b, Table))
    (table,) = (one for one in tables if one.title.startswith(table_title))
    (column,) = (one for one in table.columns if one.title == title)
    return [column.texts[place] if place >= 0 else MISSING[place] for place in column.places]


def test_the_counts_under_the_answer_are_those_of_the_rows():
    run = model_run()
    runs = [replace(run, warnings=(Notice("a", "A."), *run.results[1].warnings)), model_run()]
    found = cautions(runs)
    assert found.counts == "4 cases without a valid result and 3 warnings"
    assert cells(found.section, "Cases", "Status") == ["mismatch", "unavailable"] * 2
    assert cells(found.section, "Warnings", "Kind") == ["a", "disturbed", "disturbed"]


def test_a_candidate_that_was_dropped_is_nowhere_counted_as_skipped():
    run = inferdyno.read_run(SAVED_RUNS / "tune")
    dropped = replace(run.results[-1], status="skipped", reason="Dropped.", latency_ms=Latency())
    untried = replace(dropped, reason="Not tried.", load_ms=None)
    run = replace(run, results=(*run.results, *[dropped] * 13, *[untried] * 4))
    assert "Skipped 4 of 21 candidates. Not tried." in tuning_answers(run)
    assert cautions([run]).counts.startswith("4 cases without")
    assert cells(cautions([run]).section, "Cases", "Status") == ["skipped"] * 4
    for statuses in (
        cells(tuning.section([run]), "Candidates", "Outcome"),
        cells(models.section([run]), "Results", "Status"),
    ):
        assert (statuses.count("skipped"), statuses.count("dropped")) == (4, 13)


@pytest.mark.parametrize(
    ("ratio", "lead", "margin"),
    [(1.046, "1.046×", "too close"), (1.0499, "1.049×", "too close"), (1.051, "1.05×", "clear")],
)
def test_a_lead_is_printed_on_its_side_of_the_limit(ratio, lead, margin):
    times = {"openvino": 1, "torch": ratio}
    rows = (operator_result(e, latency_ms=Latency(ms, ms, ms)) for e, ms in times.items())
    section = operators.section([sweep_of(*rows)])
    assert [cells(section, "Leaders", title) for title in ("Lead", "Margin")] == [[lead], [margin]]


def test_the_reference_row_is_named():
    section = accuracy.section([eval_run(1)])
    assert cells(section, "Scores", "Target")[:2] == [
        "onnxruntime cpu fp32 (reference)",
        "openvino cpu fp32",
    ]
    assert cells(section, "Scores", "Change, points") == ["reference", "+0.0", "-1.2"]


def test_every_point_has_its_model_and_the_precision_that_ran():
    ((_, (chart,)),) = accuracy.figures([eval_run(2)])
    named = sorted((row["shown"], row["series"]) for row in chart.spec["data"]["values"])
    assert named == [
        ("mobilenetv3_small_100 fp32", "onnxruntime cpu fp32"),
        ("mobilenetv3_small_100 fp32", "openvino cpu fp32"),
        ("mobilenetv3_small_100 fp32", "openvino cpu fp32 (asked for int8)"),
        ("resnet18 fp32", "onnxruntime cpu fp32"),
        ("resnet18 fp32", "openvino cpu fp32"),
        ("resnet18 int8", "openvino cpu int8"),
    ]


def test_the_pareto_front_holds_what_nothing_beats():
    rows = [{"x": x, "y": y} for x, y in ((3, 5), (1, 2), (2, 2), (1, 1), (4, 4), (2, 3))]
    assert pareto_front(rows, "x", "y", LEFT_AND_UP) == [rows[1], rows[5], rows[0]]
    assert pareto_front(rows, "x", "y", RIGHT_AND_UP) == [rows[4], rows[0]]


def test_a_trends_points_are_in_a_table():
    def swept(day):
        when = f"2026-04-0{day}T00:00:00+00:00"
        rows = (operator_result(size=n, time_ms=day * n, timestamp=when) for n in (1, 4))
        return sweep_of(*rows, started=when)

    assert cells(operators.section([swept(2), swept(1)]), "Trends", "Time") == [
        "2.00 ms",
        "4.00 ms",
    ]


@pytest.mark.parametrize(("runs", "panels"), [(5, 1), (6, 6)])
def test_runs_of_one_model_are_drawn_on_one_axis(runs, panels):
    made = [model_run(started=f"2026-03-0{n}", scale=n) for n in range(runs, 0, -1)]
    figures = dict(models.figures(made))
    axes = [chart.spec["layer"][0]["encoding"]["x"]["scale"] for chart in figures["model_latency"]]
    assert axes == [axes[0]] * panels
    (trend,) = figures["model_trend"]
    steps = trend.spec["encoding"]["x"]["scale"]["domain"]
    assert steps == [f"2026-03-0{n}" for n in range(1, runs + 1)]


def lines_of(operator, *configs):
    """The FLOPs of the points on each line, by chart."""
    rows = (
        operator_result(operator=operator, config=config, flops=flops)
        for flops, config in enumerate(configs, 1)
    )
    lines = {}
    for chart in dict(operators.figures([sweep_of(*rows)]))[f"scaling_{operator}"][::2]:
        for row in chart.spec["data"]["values"]:
            lines.setdefault((chart.title, row["line"]), []).append(round(row["x"]))
    return lines


def test_a_scaling_line_joins_only_shapes_of_one_family():
    sides = ((8, 8, 8), (1, 64, 64), (32, 32, 32), (1, 512, 512), (16, 64, 256))
    assert lines_of("matmul", *(dict(zip("mnk", each, strict=True)) for each in sides)) == {
        ("matmul, square: time", ""): [1, 3],
        ("matmul, matrix-vector: time", ""): [2, 4],
        ("matmul, oblong: time", ""): [5],
    }
    depthwise = {"kernel_size": 3, "groups": 8, "channels_in": 8}
    plain = [{"kernel_size": k, "height": h} for h in (8, 16) for k in (3, 5)]
    assert lines_of("conv2d", depthwise, *plain) == {
        ("conv2d, depthwise: time", "kernel_size=3"): [1],
        ("conv2d, plain: time", "kernel_size=3"): [2, 4],
        ("conv2d, plain: time", "kernel_size=5"): [3, 5],
    }


def test_any_bars_figure_follows_a_whisker_that_is_cut_at_the_axis():
    rows = [{"label": str(high), "v": 5, "low": 4, "high": high, "text": "5"} for high in (7, 99)]
    spec = labelled_bars(rows, "v", bar(zero_axis("v", "", 12.2, "plain")), *whiskers())
    drawn = [(row["after"], row["high"], "cut" in row) for row in spec["data"]["values"]]
    assert drawn == [(7, 7, False), (10, 10, True)]


def test_a_run_names_the_row_that_outputs_are_checked_against(capsys):
    run = inferdyno.read_run(SAVED_RUNS / "run")
    assert [row.engine for row in run.results if row.is_reference] == ["onnxruntime"]
    errors = cells(models.section([run]), "Results", "Output error")
    assert errors == ["reference", "8.5e-07", "not measured"]
    show(show_run(run))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "ref." in line)
    assert line.startswith("onnxruntime")


def twice(name, **changes):
    """A saved run, after a later copy of it whose rows have these changes."""
    run, when = inferdyno.read_run(SAVED_RUNS / name), "2040-01-01T00:00:00+00:00"
    rows = tuple(replace(row, timestamp=when, **changes) for row in run.results)
    return [replace(run, results=rows, started=when, label="later"), run]


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("run", {"call"}),
        ("generate", {"token", "reply"}),
        ("pipeline", {"batch"}),
        ("video", {"frame"}),
    ],
)
def test_a_trend_says_what_it_times_and_has_a_point_for_each_run(name, units):
    charts = models.model_trends(twice(name))
    assert set(re.findall(r"Time per (\w+)", str([chart.spec for chart in charts]))) == units
    for chart in charts:
        points = [(row["series"], row["x"]) for row in chart.spec["data"]["values"]]
        assert len(set(points)) == len(points)


def test_replies_of_other_lengths_are_no_trend():
    later, earlier = twice("generate")
    rows = (replace(r, generation=replace(r.generation, new_tokens=99)) for r in later.results)
    assert models.model_trends([replace(later, results=tuple(rows)), earlier]) == []


def test_generation_charts_say_whose_run_they_are():
    runs = twice("generate", system="pi")
    titles = [chart.title for chart in dict(generation.figures(runs))["generation_fidelity"]]
    assert [("later, pi, 2040" in title, "#" in title) for title in titles] == [
        (True, False),
        (False, False),
    ]
    section = generation.section(runs)
    menu = [name for name, _ in section.blocks[0].options]
    assert list(dict.fromkeys(cells(section, "Language models", "Run"))) == menu


def test_bars_of_generation_say_which_interval_is_cut_and_which_row_is_over_a_limit():
    run = inferdyno.read_run(SAVED_RUNS / "generate")
    over = replace(run.results[1].generation, over_limits=("max-kl",))
    rows = (run.results[0], replace(run.results[1], generation=over), run.results[2])
    charts = dict(generation.figures([replace(run, results=rows)]))
    (bars,), (points,) = charts["generation_decode"], charts["generation_fidelity"]
    assert [(row["text"], "cut" in row) for row in bars.spec["data"]["values"]] == [
        ("2859, pick", True),
        ("1089, over KL", False),
        ("385", False),
    ]
    assert "›" in [layer["mark"].get("text") for layer in bars.spec["layer"]]
    assert ["off the scale" in chart.note for chart in (bars, points)] == [True, True]


def test_a_server_is_not_counted_as_a_model(tmp_path):
    write_page([inferdyno.read_run(SAVED_RUNS / "generate")], page := tmp_path / "report.html")
    assert "<h1>3 models and 2 servers on vm</h1>" in page.read_text(encoding="utf-8")
