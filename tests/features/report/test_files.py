"""The images and statistics that a report holds."""

import csv
import json
import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.places import SAVED_RUNS
from support.reports import compare_run, eval_run, model_run, operator_result, sweep, sweep_of

import inferdyno
from inferdyno.features.compare.render.section import comparison_table
from inferdyno.features.eval.render.charts import tradeoff_charts
from inferdyno.features.ops.render.files import write_operator_csv
from inferdyno.features.ops.render.points import sweep_points
from inferdyno.features.ops.render.scaling import roofline_charts, scaling_charts
from inferdyno.features.ops.render.section import operator_trends
from inferdyno.features.report.api import write_report
from inferdyno.features.run.render_page import figures, model_trends
from inferdyno.reading.operator_csv import NotResultsError, read_operator_csv
from inferdyno.render.cases import operator_results
from inferdyno.render.charts.style import Key, engine_colour
from inferdyno.render.rankings import rankings
from inferdyno.render.wording import duration_range
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import Ceiling, Latency, Requested

LATER = "2026-04-01T00:00:00+00:00"


def points_of(*runs):
    points = sweep_points(operator_results(runs))
    return points, Key({point.series: point.result.engine for point in points})


def rows_of(chart):
    return chart.spec["data"]["values"]


def svg_text(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


def bar_lengths(svg):
    """In pixels. A bar is a path that is 14 high."""
    return [float(px) for px in re.findall(r'd="M[-\d.]+,[-\d.]+h([-\d.]+)v14h', svg)]


def only(run, *operators):
    return replace(run, results=tuple(r for r in run.results if r.operator in operators))


def test_every_file_is_written_with_a_key_to_its_colours(tmp_path):
    sweeps = [only(sweep(system), "matmul", "relu") for system in ("one", "two")]
    written = write_report([*sweeps, model_run(), compare_run()], tmp_path, image_format="svg")
    charts = (
        "scaling_matmul", "scaling_relu", "engine_comparison_overall", "operator_heatmap",
        "system_comparison", "roofline", "model_latency", "latency_change", "operator_leads",
    )  # fmt: skip
    others = {"summary_statistics.json", "engine_statistics.csv", "operator_statistics.csv"}
    assert {path.name for path in written} == {f"{c}.svg" for c in charts} | others | {
        "report.html"
    }
    assert sorted(tmp_path.iterdir()) == sorted(written)
    for name in ("scaling_relu", "system_comparison", "roofline", "model_latency"):
        assert "openvino cpu" in svg_text(tmp_path / f"{name}.svg")
        assert engine_colour("openvino") in (tmp_path / f"{name}.svg").read_text()
    assert "litert" not in svg_text(tmp_path / "model_latency.svg"), "a mismatch is not plotted"
    with pytest.raises(NotResultsError):
        read_operator_csv(tmp_path / "operator_statistics.csv")


@pytest.mark.parametrize(("image_format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_the_format_is_honoured_even_for_one_row(tmp_path, image_format, magic):
    write_report([sweep_of(operator_result())], tmp_path, image_format=image_format)
    assert (tmp_path / f"scaling_matmul.{image_format}").read_bytes().startswith(magic)
    assert not list(tmp_path.glob("system_comparison*"))


def test_statistics_come_from_the_valid_rows_mean_times(tmp_path):
    run = sweep_of(
        operator_result(size=100, latency_ms=Latency(mean=1.0)),
        operator_result(size=200, latency_ms=Latency(mean=4.0)),
        operator_result("openvino", "relu", size=100, latency_ms=Latency(mean=0.0004)),
        operator_result("torch", time_ms=1e-6, status="mismatch"),
    )
    write_report([run], tmp_path, image_format="svg")
    summary = json.loads((tmp_path / "summary_statistics.json").read_text())
    assert summary["overall"] == {
        "total_tests": 3, "unique_operators": 2, "unique_engines": 2, "unique_systems": 1,
        "avg_throughput_gflops": 1668.67, "max_throughput_gflops": 5000, "min_throughput_gflops": 2,
    }  # fmt: skip
    assert summary["per_operator"]["matmul"]["gflops_std"] == pytest.approx(math.sqrt(2), 1e-5)
    assert [row["gflops"] for row in summary["best_throughput"]] == pytest.approx([5000, 4, 2])
    assert [row["mean_time_ms"] for row in summary["fastest_execution"]] == [0.0004, 1, 4]
    assert (tmp_path / "engine_statistics.csv").read_text().splitlines() == [
        "engine_device,gflops_mean,gflops_std,gflops_min,gflops_max,"
        "mean_time_ms_mean,mean_time_ms_std,mean_time_ms_min,mean_time_ms_max",
        "ONNX-CPU,3.0,1.41421,2.0,4.0,2.5,2.12132,1.0,4.0",
        "OpenVINO-CPU,5000.0,,5000.0,5000.0,0.0004,,0.0004,0.0004",
    ]


def test_odd_names_stay_text_and_stay_in_the_folder(tmp_path):
    names = ("=1+1", "../../up", "/././/up", "<b>&\x01")
    run = sweep_of(*(operator_result(name, name, system=name) for name in names))
    written = write_report([run], tmp_path / "out", image_format="svg")
    assert sorted(written) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.parent for path in written} == {tmp_path / "out"}
    assert len(list(tmp_path.glob("out/scaling_*"))) == len(names)
    assert "<b>&" in svg_text(tmp_path / "out" / "system_comparison.svg")
    for name in ("engine", "operator"):
        with (tmp_path / "out" / f"{name}_statistics.csv").open(newline="") as file:
            assert any(row[0].startswith("'=1+1") for row in csv.reader(file))


def test_a_run_with_nothing_valid_still_gets_its_page(tmp_path):
    run = sweep_of(operator_result(status="failed", reason="It crashed.", latency_ms=Latency()))
    (page,) = write_report([run], tmp_path, image_format="png")
    assert "No operator gave a valid timing." in page.read_text(encoding="utf-8")


def test_a_folder_that_cannot_be_made_is_a_usage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="Cannot write"):
        write_report([sweep_of(operator_result())], tmp_path / "file", image_format="svg")


def test_a_sweep_given_as_folder_and_as_csv_counts_once(tmp_path):
    run = sweep()
    write_operator_csv([run], tmp_path / "a.csv")
    rows = operator_results([read_operator_csv(tmp_path / "a.csv"), run])
    assert rows == [(1, result) for result in run.results]
    assert len(operator_results([run, sweep(started=LATER)])) == 2 * len(run.results)


def test_the_command_keeps_the_chart_library_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path / "cache"))
    write_operator_csv([sweep_of(operator_result())], tmp_path / "a.csv")
    inferdyno.report(tmp_path / "a.csv", output_dir=tmp_path / "out", format="svg")
    assert list(tmp_path.glob("cache/report/*.js"))


def test_comparisons_are_told_apart_and_promise_only_the_whiskers_they_have(tmp_path):
    run = compare_run()
    pair = replace(run.comparisons[0], low=None, high=None)
    runs = [run, replace(run, started=LATER, comparisons=(pair,))]
    write_report(runs, tmp_path, image_format="svg")
    text = svg_text(tmp_path / "latency_change.svg")
    for words in ("lab, 2026-03-01", "lab, 2026-04-01", "Whiskers", "no intervals"):
        assert text.count(words) == 1


def test_an_interval_has_one_unit():
    assert duration_range((0.0785, 0.137)) == "0.0785–0.137 ms"
    assert duration_range((0.004, 0.0107)) == "4.00–10.7 µs"


def test_a_band_is_drawn_only_from_measured_intervals():
    run = sweep_of(
        operator_result(size=100, latency_ms=Latency(2.0, 1.0, 4.0)),
        operator_result(size=200, latency_ms=Latency(mean=8.0, std=1.0, min=7.0, max=9.0)),
    )
    time, rate = map(rows_of, scaling_charts("matmul", *points_of(run)))
    assert [row[k] for row in time for k in ("low", "y", "high")] == pytest.approx(
        [1, 2, 4, None, 8, None]
    )
    assert [rate[0][k] for k in ("low", "y", "high")] == pytest.approx([0.5, 1, 2])


def test_the_roofline_bends_at_the_ridge_and_marks_cached_points():
    results = operator_result(size=6, cache_resident=True), operator_result(size=600)
    run = sweep_of(*results, ceilings=(Ceiling("cpu", "fp32", 2, 100.0, 10.0),))
    (chart,) = roofline_charts([run], *points_of(run))
    assert [(row["x"], row["cached"]) for row in rows_of(chart)] == [(1, True), (100, False)]
    roof = chart.spec["layer"][0]["data"]["values"]
    assert roof[1:] == [{"x": 10, "y": 100}, {"x": 150, "y": 100}]
    assert roof[0]["y"] == pytest.approx(10 * roof[0]["x"])


def test_a_later_sweep_of_one_other_shape_hides_neither_the_roofline_nor_a_trend():
    ceilings = (Ceiling("cpu", "fp32", 2, 100.0, 10.0),)

    def swept(day, *sizes):
        when = f"2026-04-0{day}T00:00:00+00:00"
        results = (operator_result(size=size, time_ms=day, timestamp=when) for size in sizes)
        return sweep_of(*results, started=when, ceilings=ceilings)

    runs = [swept(1, 8, 16, 32, 64), swept(2, 8, 16, 32), swept(3, 100)]
    (roofline,) = roofline_charts(runs, *points_of(*runs))
    assert len(rows_of(roofline)) == 3
    (trend,) = operator_trends(*points_of(*runs))
    assert [row["y"] for row in rows_of(trend)] == pytest.approx([1, 2])


def test_a_bar_is_named_by_what_really_ran():
    run = model_run()
    asked = replace(run.results[0], requested=Requested("cpu", "int8", 2))
    (ranking,) = rankings([replace(run, results=(asked,))])
    assert ranking.entries[0].label == "openvino cpu fp32 (asked for int8)"


def test_a_trend_needs_one_case_on_one_machine_at_two_times():
    assert model_trends([model_run(), model_run(system="other", started=LATER)]) == []
    (chart,) = model_trends([model_run(), model_run(started=LATER, scale=1.1)])
    ours = [row["y"] for row in rows_of(chart) if row["series"].startswith("openvino")]
    assert ours == pytest.approx([18, 19.8])


def test_an_operators_trend_covers_only_the_shapes_in_every_sweep():
    first = sweep_of(operator_result(time_ms=1), operator_result(size=512, time_ms=100))
    second = sweep_of(operator_result(time_ms=2, timestamp=LATER))
    (chart,) = operator_trends(*points_of(first, second))
    assert [row["y"] for row in rows_of(chart)] == pytest.approx([1, 2])


def test_a_verdict_names_both_models():
    column = comparison_table([compare_run()]).columns[0]
    assert (column.title, column.texts) == ("Model", ("old.onnx → new.onnx",))


@pytest.mark.parametrize("style", ["screen", "paper"])
def test_every_image_of_bars_has_one_that_spans_much_of_its_plot(tmp_path, style):
    names = ("run", "ops", "generate", "video", "energy", "profile")
    inferdyno.report(
        *(SAVED_RUNS / n for n in names), output_dir=tmp_path, style=style, format="svg"
    )
    bars = {path.stem: bar_lengths(path.read_text("utf-8")) for path in tmp_path.glob("*.svg")}
    longest = {name: max(lengths) for name, lengths in bars.items() if lengths}
    assert len(longest) > 6
    assert {name: px for name, px in longest.items() if px < 60 and "spread" not in name} == {}


def test_a_bars_length_is_its_time(tmp_path):
    write_report([model_run()], tmp_path, image_format="svg")
    lengths = bar_lengths((tmp_path / "model_latency.svg").read_text("utf-8"))
    assert lengths == pytest.approx([ms * lengths[-1] / 41 for ms in (18, 23, 41)], rel=1e-3)
    assert 300 < lengths[-1] < 480


def test_scores_on_other_data_get_a_chart_of_their_own():
    def on(data):
        return replace(eval_run(1), arguments={"data": data})

    charts = tradeoff_charts([on("/here/val"), on("pets"), on(r"C:\there\val")])
    assert [(chart.title, len(rows_of(chart))) for chart in charts] == [
        ("Accuracy against latency: 1,000 images from val", 6),
        ("Accuracy against latency: 1,000 images from pets", 3),
    ]


def test_bars_of_one_model_share_an_axis_and_name_their_rates_and_unlike_inputs():
    paced, flat_out = (inferdyno.read_run(SAVED_RUNS / name) for name in ("requests", "agreement"))
    (chart,) = dict(figures([paced]))["model_latency"]
    assert [row["label"].partition(":")[0] for row in rows_of(chart)] == [
        "50 a second",
        "100 a second",
    ]
    (chart,) = dict(figures([paced, flat_out]))["model_latency"]
    assert rows_of(chart)[0]["label"].startswith("8 requests of 2-4 tokens, unpaced: ")
    assert chart.note.endswith("their inputs differ.")


def test_an_images_foot_names_only_runs_of_its_kind(tmp_path):
    runs = [
        replace(eval_run(1), label="scored"),
        replace(model_run(), label="timed"),
        compare_run(),
    ]
    runs = [
        replace(run, results=tuple(replace(r, label=run.label) for r in run.results))
        for run in runs
    ]
    write_report(runs, tmp_path, image_format="svg")
    assert svg_text(tmp_path / "accuracy_latency.svg").endswith("From: scored")
    assert "From:" not in svg_text(tmp_path / "latency_change.svg")
    assert "In part from: " in svg_text(tmp_path / "model_latency.svg")
