"""The page, as a file and in a real browser."""

import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from support.browser import column
from support.reports import compare_run, model_run, operator_result, sweep, sweep_of

from inferdyno.features.compare.render.wording import answers
from inferdyno.measuring.summary import write_page
from inferdyno.spec.results import Histogram, Latency, Run
from inferdyno.spec.target import Notice

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!-- '\"{{7*7}} \\"


def sort(table, title):
    table.get_by_role("button", name=title, exact=True).click()


@pytest.mark.parametrize("screen", [{}, {"width": 360, "scheme": "dark"}], ids=["laptop", "phone"])
def test_a_mix_of_runs_draws_every_chart_within_the_screen(opened, screen):
    earlier = "2026-01-01T00:00:00+00:00"
    runs = [compare_run(), model_run(), model_run(started=earlier)]
    runs += [
        sweep(batches=(1,)),
        sweep(batches=(1,), started=earlier),
        sweep("other", batches=(1,)),
    ]
    page = opened(runs, **screen).page
    titles = page.locator("figure:visible:has(svg) h3").all_text_contents()
    assert len(titles) == page.locator("figure:visible").count()
    kinds = {title.split(":")[0] for title in titles}
    assert kinds >= {"Change in latency", "Latency", "Distribution", "Trend", "Roofline"}
    assert "conv2d, pointwise" in kinds
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("main p:not(.source)").first.text_content() == answers(runs[0])[0]


def test_a_table_sorts_by_value_and_never_ranks_a_mismatch(opened):
    table = opened([model_run(scale=0.25)]).page.locator("#models .table")
    last = ["not ranked", "not measured"]
    sort(table, "Latency")
    assert column(table, "Latency") == ["4.50 ms", "23.0 ms", "41.0 ms", *last]
    sort(table, "Latency")
    assert column(table, "Latency") == ["41.0 ms", "23.0 ms", "4.50 ms", *last]


def test_a_long_table_filters_and_pages(opened):
    found = opened([sweep(batches=(1, 16))])
    table = found.page.locator("#operators [data-title=Results]")
    table.get_by_role("button", name="Next").click()
    assert table.locator(".count").text_content() == "16–30 of 220"
    table.get_by_label("Filter rows").fill("MATMUL batch=1")
    table.get_by_label("Engine").select_option("openvino")
    sort(table, "Shape")
    assert column(table, "Shape") == [
        f"batch=1 m={n} n={n} k={n}" for n in (32, 64, 256, 512, 1024)
    ]
    assert set(column(table, "Engine")) == {"openvino"}
    table.get_by_label("Filter rows").fill("no such thing")
    assert table.locator(".count").text_content() == "No row matches"
    found.page.get_by_role("button", name="Show all").click()
    found.page.locator(".choice select").first.select_option("gelu")
    found.settle()
    assert found.page.get_by_role("img", name="gelu: time").locator("svg").is_visible()


def test_names_stay_text_everywhere(opened):
    run = model_run(model=HOSTILE, system=HOSTILE)
    first = replace(run.results[0], engine=HOSTILE)
    run = replace(run, results=(first, *run.results[1:]), warnings=(Notice(HOSTILE, HOSTILE),))
    operators = (operator_result(name, name, system=name) for name in (HOSTILE, "constructor"))
    page = opened([run, sweep_of(*operators)]).page
    assert HOSTILE in page.locator("#answer").text_content()
    assert column(page.locator("#models .table"), "Engine")[0] == HOSTILE
    assert shlex.split(page.locator("pre").text_content()) == list(run.repeat)
    bar = page.locator("#top .mark-rect path").first
    bar.scroll_into_view_if_needed()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    bar.hover()
    assert HOSTILE in page.locator("#tooltip:visible").text_content()
    assert (page.locator("img").count(), page.locator("script:not(.payload)").count()) == (0, 3)


def test_thin_evidence_still_gives_a_page(opened):
    run = compare_run()
    one_call = {"latency_ms": Latency(5000.0), "histogram": Histogram((5000.0, 5000.0), (1,))}
    results = tuple(replace(r, model="m.onnx", relative=None, **one_call) for r in run.results)
    pair = replace(run.comparisons[0], low=None, high=None, verdict="undecided", detectable=None)
    page = opened([replace(run, results=results, comparisons=(pair,)), Run(())]).page
    assert column(page.locator("#models .table"), "95% interval") == ["not measured"] * 2
    assert "(candidate)" in page.locator("#models svg").first.text_content()


def test_a_cached_chart_library_spares_a_new_process_the_slow_import(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path))
    write_page([], tmp_path / "first.html")
    (cached,) = tmp_path.glob("report/*.js")
    cached.write_bytes(cached.read_bytes()[:5000])
    write_page([], tmp_path / "mended.html")
    script = (
        "import sys; from pathlib import Path; from inferdyno.measuring.summary import *;"
        "write_page([], Path('second.html'));"
        "print({'vl_convert'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"set()"
    assert len({page.read_bytes() for page in tmp_path.glob("*.html")}) == 1


def test_an_operators_row_starts_with_its_case(opened):
    run = sweep_of(operator_result(model="matmul 1x64x64 @ 64x64"))
    table = opened([run], width=360).page.locator("#operators [data-title=Results]")
    assert table.locator("td span").first.text_content() == "matmul 1x64x64 @ 64x64"
