"""A page of every saved run, and so of every section, in print, on a phone and without a mouse."""

import csv
import io
import json
import re
import shutil
import subprocess
import unicodedata

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from pypdf import PdfReader
from support.browser import visit
from support.places import SAVED_RUNS
from support.reports import eval_run, sweep

from inferdyno.measuring.registry import features
from inferdyno.measuring.stored import read_fleet, read_run
from inferdyno.measuring.summary import write_page
from inferdyno.render.page import filled
from inferdyno.store.fleet import is_fleet_folder

pytestmark = pytest.mark.route

PHONE = 390

# For each table: whether every row's first two cells lie on the screen, and say something.
NAME_AND_FIGURE = """() => [...document.querySelectorAll(".scroller")].filter((s) => s.clientWidth)
  .map((scroller) => {
    const box = scroller.getBoundingClientRect();
    const seen = (cell) => {
      const { left, right } = cell.getBoundingClientRect();
      return left >= box.left - 1 && right <= box.right + 1 && cell.textContent.trim() !== "";
    };
    const rows = [...scroller.querySelectorAll("tbody tr")];
    const before = rows.every(({ cells: [name, figure] }) =>
      seen(name) && (!figure || (figure.matches(".number") && seen(figure))));
    scroller.scrollLeft = 1e6;
    return [scroller.ariaLabel, before && rows.every(({ cells }) => seen(cells[0]))];
  }).filter(([, fine]) => !fine)"""

CUT_TEXT = """() => [...document.querySelectorAll(".chart svg")].flatMap((svg) => {
  const box = svg.getBoundingClientRect();
  return [...svg.querySelectorAll("text")].filter((text) => {
    const { left, right, width } = text.getBoundingClientRect();
    const cut = left < box.left - 1 || right > box.right + 1;
    return cut && width && text.getAttribute("opacity") !== "0";
  }).map((text) => text.textContent);
})"""

# Chromium drops downloads that come in a burst, so this takes each file before it is one.
SAVED_TABLES = """() => Promise.all([...document.querySelectorAll(".table")].map(async (table) => {
  let file;
  URL.createObjectURL = (blob) => ((file = blob), "blob:");
  HTMLAnchorElement.prototype.click = () => {};
  table.querySelector("[data-save]").click();
  return [table.dataset.table, await file.text()];
}))"""


@pytest.fixture(scope="module")
def runs():
    """A feature's saved run puts its section on the page. Made-up runs add long tables."""
    folders = sorted(path for path in SAVED_RUNS.iterdir() if path.is_dir())
    saved = [r for f in folders for r in (read_fleet(f) if is_fleet_folder(f) else [read_run(f)])]
    return [*saved, eval_run(), sweep(batches=(1,))]


@pytest.fixture(scope="module")
def whole(runs, tmp_path_factory):
    write_page(runs, path := tmp_path_factory.mktemp("whole") / "report.html")
    return path


def shared_page(browser, path, **screen):
    found = visit(browser, path, **screen)
    found.settle()
    yield found.page
    found.page.close()
    assert found.faults == []


@pytest.fixture(scope="module")
def laptop(browser, whole):
    yield from shared_page(browser, whole)


@pytest.fixture(scope="module")
def dark_phone(browser, whole):
    view = "&menu.Kind=disturbed"
    yield from shared_page(browser, whole, width=PHONE, touch=True, scheme="dark", view=view)


def payloads(page):
    return [json.loads(text) for text in page.locator(".payload").all_text_contents()]


def squeezed(text):
    """A PDF breaks lines anywhere, and has ligatures."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def test_the_page_has_every_features_section(runs):
    sections = [feature.section(runs) for feature in features() if feature.section]
    assert [section.title for section in sections if not filled(section.blocks)] == []


def test_print_from_dark_mode_has_every_row_and_chart_whole_and_legible(opened, whole, tmp_path):
    page = opened(whole, scheme="dark").page
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    sheets = PdfReader(tmp_path / "page.pdf").pages
    text = squeezed("".join(sheet.extract_text() for sheet in sheets))
    folded = page.locator("details p").all_text_contents()
    wanted = [*folded, *page.locator(".option dd, .option-name").all_text_contents()]
    for block in payloads(page):
        wanted.append(block["title"])
        for column in (c for c in block.get("columns", ()) if not c["hidden"]):
            wanted += [column["title"], *column["texts"]]
        for row in block.get("spec", {}).get("data", {}).get("values", ()):
            wanted += [row[key] for key in ("text", "shown", "question") if key in row]
    assert len(folded) > 10
    assert {words for words in wanted if squeezed(words) not in text} == set()
    scaling = [b for b in payloads(page) if "spec" in b and "FLOPs per call" in json.dumps(b)]
    assert text.count(squeezed("FLOPs per call")) == len(scaling) > 20
    assert (page.locator(".paper").count(), page.locator("details[open]").count()) == (0, 0)

    page.set_viewport_size({"width": 703, "height": 900})  # A4 less its margins.
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 703
    inks = page.eval_on_selector_all(".paper text", "all => all.map((t) => t.getAttribute('fill'))")
    assert set(inks) - {"#ffffff"} == {"#1c2128", "#57606a", "#000000"}

    if not shutil.which("pdftoppm"):
        pytest.skip("the text is right, but looking at a sheet needs pdftoppm")
    first = subprocess.check_output(
        ["pdftoppm", "-l", "1", "-gray", "-r", "90", tmp_path / "page.pdf"]
    )
    shades = np.asarray(Image.open(io.BytesIO(first)))
    assert (shades > 240).mean() > 0.8
    assert (shades < 90).mean() > 0.005


def test_a_phone_shows_each_rows_name_and_main_figure_and_whole_charts(dark_phone):
    page = dark_phone
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert page.locator(".scroller:visible").count() > 20
    assert page.evaluate(NAME_AND_FIGURE) == []
    assert page.evaluate(CUT_TEXT) == []
    assert "keeps up: yes" in page.locator("[data-title=Cameras] td").first.text_content()


def charts_with_tips(page):
    specs = [block.get("spec") for block in payloads(page)]
    for chart in page.locator(".chart:visible").all():
        rows = specs[int(chart.get_attribute("data-chart"))]["data"]["values"]
        if tips := {squeezed(row["tip"]) for row in rows if "tip" in row}:
            yield chart, tips


def test_a_tap_on_any_chart_gives_a_points_values(dark_phone):
    page = dark_phone
    tooltip, tapped = page.locator("#tooltip"), 0
    for chart, tips in charts_with_tips(page):
        x, y = chart.evaluate("""(chart) => {
          const mark = [...chart.querySelectorAll("[data-tip]")].at(-1);
          mark.scrollIntoView({ block: "center", inline: "center" });
          const { x, y, width, height } = mark.getBoundingClientRect();
          return [x + width / 2, y + height / 2];
        }""")
        page.touchscreen.tap(x - 4, y + 4)
        box = tooltip.bounding_box()
        assert squeezed(tooltip.text_content()) in tips, chart.get_attribute("aria-label")
        assert 0 <= box["x"] <= PHONE - box["width"]
        tapped += 1
    assert tapped > 25
    page.locator("h1").tap()
    assert tooltip.is_hidden()


def test_the_keyboard_reaches_every_charts_points(laptop):
    page, tooltip = laptop, laptop.locator("#tooltip")
    for chart, tips in charts_with_tips(page):
        chart.locator("xpath=..").get_by_role("button").last.focus()
        page.keyboard.press("Tab")
        reached = {squeezed(tooltip.text_content())}
        for _ in range(min(len(tips), 4) - 1):
            page.keyboard.press("ArrowRight")
            reached.add(squeezed(tooltip.text_content()))
        assert tooltip.is_visible()
        assert reached <= tips or len(tips) > 4
        assert len(reached) == min(len(tips), 4), chart.get_attribute("aria-label")
    page.keyboard.press("Escape")
    assert tooltip.is_hidden()


def test_every_table_saves_all_its_rows_with_plain_numbers(laptop):
    blocks, saved = payloads(laptop), laptop.evaluate(SAVED_TABLES)
    assert len(saved) > 25
    for number, text in saved:
        block = blocks[int(number)]
        rows = list(csv.DictReader(io.StringIO(text)))
        assert len(rows) == block["total"]
        for title in (c["title"] for c in block["columns"] if c["kind"] == "number"):
            own = re.compile(rf"{re.escape(title)}( low| high| out of)?( \(.*\))?")
            cells = [cell for row in rows for name, cell in row.items() if own.fullmatch(name)]
            assert cells
            assert all(np.isfinite(float(cell)) for cell in cells if cell), (block["title"], title)


@pytest.mark.parametrize("screen", ["laptop", "dark_phone"])
def test_axe_finds_nothing_serious(request, screen):
    page = request.getfixturevalue(screen)
    response = Axe().run(page, options={"resultTypes": ["violations"]}).response
    serious = [v for v in response["violations"] if v["impact"] in ("serious", "critical")]
    assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []
    assert "color-contrast" in {rule["id"] for rule in response["passes"]}
