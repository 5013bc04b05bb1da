"""Filters, menus, links and exports, in a real browser."""

import csv
import io
import re
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import pytest
from PIL import Image
from support.browser import column
from support.reports import compare_run, eval_run, model_run, operator_result, sweep, sweep_of

from inferdyno.features.eval.render.charts import tradeoff_charts
from inferdyno.render.charts.scatter import LEFT_AND_UP, pareto_front
from inferdyno.spec.results import Latency

pytestmark = pytest.mark.route

BOXES = """(all) => all.map((node) => {
  const { left, right, top, bottom } = node.getBoundingClientRect();
  return { left, right, top, bottom, text: node.textContent };
})"""


PLACES = """(all) => all.map((node) => {
  const { e, f } = node.transform.baseVal[0].matrix;
  return [node.dataset.tip, [e, f]];
})"""


def overlap(one, other):
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    return across > 1 and min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) > 1


def three_runs():
    """Neither in the order of time nor in that of their names."""
    days = {"b": "2026-03-03", "c": "2026-03-01", "a": "2026-03-02"}
    return [
        replace(model_run(f"{name}.onnx", started=f"{day}T00:00:00"), label=f"try {name}")
        for name, day in days.items()
    ]


def test_the_filter_picks_the_same_rows_in_every_table_and_chart(opened):
    found = opened([model_run(), sweep(batches=(1,)), eval_run(2)])
    page = found.page
    page.locator("#models").get_by_label("Filter rows").fill("openvino cpu")
    found.settle()
    assert set(column(page.locator("#models .table"), "Engine")) == {"openvino"}
    assert (
        page.locator("#operators [data-title=Results] .count")
        .text_content()
        .startswith("1–15 of 55,")
    )
    assert len(column(page.locator("[data-title=Scores]"), "Target")) == 4
    charts = page.locator(".chart:visible:not([aria-label^=Leads])").all_text_contents()
    assert len(charts) > 10
    assert [text for text in charts if "openvino" not in text] == []
    assert [text for text in charts if "onnxruntime" in text] == []
    page.locator("#models").get_by_label("Filter rows").fill("nothing")
    found.settle()
    assert set(page.locator(".chart:visible").all_text_contents()) == {
        "Nothing in this chart matches the filter."
    }


def test_runs_are_named_and_in_order_and_a_link_keeps_menus_that_move_together(opened, tmp_path):
    page = opened(three_runs()).page
    names = [
        f"run {name}.onnx, try {name}, lab, 2026-03-0{day} 00:00:00"
        for name, day in zip("bac", "321", strict=True)
    ]
    menus = page.locator("[data-label=Run] select, select[aria-label=Run]").all()
    assert len(menus) == 4
    for menu in menus:
        assert menu.locator("option").all_text_contents()[-3:] == names
    menus[-1].select_option(names[2])
    table = page.locator("#models .table")
    table.get_by_label("Filter rows").fill("cpu fp32")
    for _ in range(2):
        table.get_by_role("button", name="Latency").click()
    page.get_by_role("link", name="Provenance").click()

    again = opened(tmp_path / "report0.html", view=page.url.partition("#")[2]).page
    menus = again.locator("[data-label=Run] select, select[aria-label=Run]").all()
    assert [menu.input_value() for menu in menus] == [names[2]] * 4
    table = again.locator("#models .table")
    assert column(table, "Latency") == ["41.0 ms", "23.0 ms", "18.0 ms", "not ranked"]
    assert again.locator("#models figure:visible h3").first.text_content() == "Latency: c.onnx"
    assert again.evaluate("document.activeElement.id") == "provenance"
    assert again.locator("#filtered strong").text_content() == f"cpu fp32; Run: {names[2]}"


def test_a_damaged_link_shows_the_page(opened):
    view = "nowhere&page.0=-9&page.1=x&sort.0=d.Nothing&menu.Run=%&menu.constructor=1"
    assert (
        len(column(opened([model_run()], view=view).page.locator("#models .table"), "Engine")) == 5
    )


def test_csv_has_every_filtered_row_with_plain_numbers_and_text_that_stays_text(opened):
    odd = '=1+1, "b"'
    results = [operator_result("openvino", size=n, time_ms=n**3 / 1e6) for n in range(10, 1300, 60)]
    results += [operator_result(), operator_result("openvino", odd, status="mismatch")]
    found = opened([sweep_of(*results)], view="&filter=openvino+cpu")
    button = found.page.locator("[data-title=Results] [data-save]")
    *rows, wrong = csv.DictReader(io.StringIO(found.saved(button).decode("utf-8-sig")))
    assert {(row["Engine"], row["Device"]) for row in rows} == {("openvino", "cpu")}
    for row, result in zip(rows, results[:22], strict=True):
        names = ("Latency (ms)", "95% interval low (ms)", "95% interval high (ms)", "FLOPs")
        ms = result.latency_ms
        expected = [ms.typical, ms.low, ms.high, result.flops]
        assert [float(row[name]) for name in names] == pytest.approx(expected, rel=0.005)
    assert (wrong["Operator"], wrong["Latency (ms)"]) == (f"'{odd}", "")


def test_a_chart_is_saved_as_filtered_with_its_title_and_on_white(opened):
    name = "<b>&\x01.onnx"
    found = opened([model_run(name)], scheme="dark", view="&filter=openvino")
    figure = found.page.locator("#top figure")
    root = ElementTree.fromstring(found.saved(figure.get_by_role("button", name="as SVG")))
    texts = list(root.itertext())
    assert {"Latency: <b>&\ufffd.onnx", "openvino cpu fp32", "18.0 ms"} <= set(texts)
    assert "Filtered by: openvino" in texts
    assert "23.0 ms" not in texts
    image = Image.open(io.BytesIO(found.saved(figure.get_by_role("button", name="as PNG"))))
    colours = {colour for _, colour in image.convert("RGB").getcolors(1 << 16)}
    assert (image.width, image.getpixel((0, 0))) == (2160, (255, 255, 255, 255))
    assert (0xE6, 0x9F, 0x00) in colours, "OpenVINO's bar"
    assert (0x00, 0x72, 0xB2) not in colours, "ONNX Runtime's bar"


@pytest.mark.parametrize("width", [390, 900])
def test_focus_never_hides_behind_the_pinned_column(opened, width):
    page = opened([model_run()], width=width).page
    headings = page.locator("#models th")
    headings.last.get_by_role("button").focus()
    for index in range(headings.count() - 2, 0, -1):
        page.keyboard.press("Shift+Tab")
        pinned, own = (headings.nth(n).bounding_box() for n in (0, index))
        assert pinned["x"] + pinned["width"] - 1 <= own["x"] < width - own["width"]


@pytest.mark.parametrize("models", [2, 11])
def test_names_of_points_cover_neither_one_another_nor_a_point(opened, models):
    page = opened([eval_run(models)]).page
    chart = page.locator("#top .chart")
    for width in (390, 950, 1000):
        drawn = chart.locator("svg").element_handle()
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function("(svg) => !svg.isConnected", arg=drawn)
        names = chart.locator(".role-mark.mark-text").last.locator("text").evaluate_all(BOXES)
        points = chart.locator(".role-mark.mark-symbol path").evaluate_all(BOXES)
        assert (len(points), len({name["text"] for name in names})) == (3 * models, 2 * models - 1)
        assert [(a["text"], b["text"]) for a, b in combinations(names, 2) if overlap(a, b)] == []
        assert [name["text"] for name in names for point in points if overlap(name, point)] == []


def test_no_whisker_runs_through_a_figure(opened):
    run = model_run()
    wide = replace(run.results[0], latency_ms=Latency(18.0, 1.0, 400.0))
    page = opened([replace(run, results=(wide, *run.results[1:]))]).page
    figures = page.locator("#top .role-mark.mark-text").last.locator("text").evaluate_all(BOXES)
    whiskers = page.locator("#top .role-mark.mark-rule line").evaluate_all(BOXES)
    assert [f["left"] > w["right"] for f, w in zip(figures, whiskers, strict=True)] == [True] * 3
    assert "An arrow runs off the scale." in page.locator("#top figcaption").text_content()


@pytest.mark.parametrize(
    ("runs", "title"),
    [
        ([model_run()], "Latency: resnet18.onnx"),
        ([model_run(started=f"2026-03-0{n}") for n in "123"], "Trend: resnet18.onnx on lab"),
        ([compare_run(), model_run(started="2026-01-01")], "Change in latency"),
        ([compare_run(), model_run(started="2026-06-01")], "Latency: resnet18.onnx"),
        ([eval_run(2)], "Accuracy against latency"),
        ([sweep_of(operator_result(), operator_result("torch"))], "Leads by operator"),
    ],
)
def test_the_first_screen_has_the_answer_and_its_chart(opened, runs, title):
    page = opened(runs).page
    assert page.locator("#top h3").text_content() == title
    for part in ("#answer", "#top svg"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 900


def test_a_chart_taller_than_a_sheet_is_printed_in_parts(opened):
    run = model_run()
    first = run.results[0]
    many = (replace(first, requested=replace(first.requested, threads=n)) for n in range(1, 46))
    page = opened([replace(run, results=tuple(many))]).page
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    parts = page.locator("#top .paper svg").all_text_contents()
    assert [text.count("openvino") for text in parts] == [20, 20, 5]


def test_the_engine_menu_does_not_find_one_engine_in_anothers_name(opened):
    run = model_run("torchvision.onnx")
    rows = (replace(run.results[0], engine="executorch"), *run.results[1:])
    page = opened([replace(run, results=rows)], view="&menu.Engine=torch").page
    charts = page.locator(".chart:visible").all_text_contents()
    assert {("torch cpu" in text, "executorch" in text) for text in charts} == {(True, False)}


def test_the_front_is_of_the_points_that_the_filter_leaves(opened):
    run = eval_run(6)
    for words in ("", "resnet"):
        (chart,) = tradeoff_charts([run])
        rows = [row for row in chart.spec["data"]["values"] if words in row["name"]]
        front = pareto_front(rows, "ms", "score", LEFT_AND_UP)
        page = opened([run], view=f"&filter={words}").page
        line = page.locator("#top .role-mark.mark-line path").get_attribute("d")
        corners = [tuple(map(float, c.split(","))) for c in re.findall(r"[\d.]+,[\d.]+", line)]
        places = page.locator("#top [data-tip]").evaluate_all(PLACES)
        assert len(front) > 2
        assert sum(corners[::2], ()) == pytest.approx(
            [n for row in front for n in dict(places)[row["tip"]]], abs=0.01
        )


@pytest.mark.parametrize("words", ["fp32", "lab openvino"])
def test_a_word_that_is_true_of_a_charts_results_leaves_it(opened, words):
    usual, run = sweep("lab", batches=(1,)), model_run()
    int8 = (replace(r, requested=replace(r.requested, precision="int8")) for r in usual.results)
    runs = [replace(usual, results=(*usual.results, *int8)), run, replace(sweep(), run_dir="x")]
    page = opened([*runs, model_run(system="other")], view=f"&filter={words}").page
    empty = page.locator(".chart:visible", has_text="Nothing in this chart")
    assert page.locator(".chart:visible").count() > 10
    assert empty.evaluate_all("all => all.map((chart) => chart.ariaLabel)") == []


def test_the_filter_stays_in_place_while_what_is_above_it_shrinks(opened):
    found = opened([eval_run(6), sweep(batches=(1,))])
    box = found.page.locator("#operators [data-title=Results] input")
    box.evaluate("(box) => box.scrollIntoView({ block: 'center' })")
    before = box.bounding_box()["y"]
    box.press_sequentially("matmul")
    found.settle()
    assert box.bounding_box()["y"] == pytest.approx(before, abs=3)
