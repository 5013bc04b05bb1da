"""A run in a notebook: its display, its pick, its data frames and its charts."""

import re
import sys
from dataclasses import replace

import nbformat
import pytest
import vl_convert
from nbclient import NotebookClient
from support import reports
from support.places import ROOT

import inferdyno
from inferdyno.measuring.summary import answered
from inferdyno.spec.results import Relative

SAVED = ROOT / "tests/store/samples/format-1"
TOUR = ROOT / "examples/tour.ipynb"


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*/")), ids=lambda path: path.name)
def test_every_commands_run_shows_and_gives_frames_that_agree_with_its_results(folder):
    run = inferdyno.read_run(folder)
    assert len(repr(run)) < 240
    assert "<strong>" in run._repr_html_() or not run.answer
    if run.command in ("run", "tune") and run.finished:
        assert (run.pick is not None) == run.answer[0].startswith("Ship")
    results, calls = run.results_frame(), run.calls_frame()
    assert list(results.status) == [row.status for row in run.results]
    assert not results.map(lambda cell: isinstance(cell, dict | list | tuple)).any(axis=None)
    if run.command in ("eval", "conv-import"):  # Their figures are of images, and of a log.
        assert calls.empty == (run.command != "eval")
        return
    if run.history:  # A commit's row is of its first probe.
        calls = calls[calls.probe == calls.groupby("result").probe.transform("min")]
    timed = {n: row for n, row in enumerate(run.results) if row.calls and row.status == "ok"}
    by_result = calls.groupby("result").latency_ms
    assert by_result.size().to_dict() == {n: row.calls for n, row in timed.items()}
    assert by_result.max().to_dict() == {n: row.latency_ms.max for n, row in timed.items()}


def test_an_archive_has_its_runs_calls():
    archived = inferdyno.read_run(SAVED.parent / "files/format-1/results.tar.gz").calls_frame()
    assert len(archived) > 0
    assert archived.equals(inferdyno.read_run(SAVED / "eval").calls_frame())


def test_the_display_is_the_answer_and_the_table_with_no_markup_of_the_users():
    run = answered(replace(reports.model_run("<i>net"), label="<b>mine"))
    shown = run._repr_html_()
    assert shown.index("&lt;i&gt;net") < shown.index("<table") < shown.index("&lt;b&gt;mine")
    assert "<i>" not in shown
    assert "did not finish" in replace(run, finished=False, answer=())._repr_html_()


def test_the_pick_is_the_answers_and_there_is_none_where_it_doubts():
    fast, slow = (reports.model_result(*row, 1.0) for row in (("a", 1.0), ("b", 2.0)))
    wrong = replace(reports.model_result("c", 0.5, 1.0), status="mismatch", relative=None)
    run = answered(inferdyno.Run((slow, fast, wrong), command="run"))
    assert (run.pick, run.answer[0][:4]) == (fast, "Ship")
    assert run.results_frame().latency_ms_typical.idxmin() == 1
    unsure = replace(slow, relative=Relative(1.1, 0.8, 1.4, "tied"))
    run = answered(replace(run, results=(unsure, fast)))
    assert (run.pick, run.answer[0][:9]) == (None, "No advice")
    assert replace(run, results=(fast, replace(fast, model="other", group=7))).pick is None


def test_charts_are_altairs_and_can_be_combined():
    charts = reports.model_run("net").charts()
    both = (charts["Latency: net"] | charts["Distribution: net"]).to_dict()
    assert [part["title"]["text"] for part in both["hconcat"]] == list(charts)
    svg = vl_convert.vegalite_to_svg(both, allowed_base_urls=[])
    assert min(map(float, re.findall(r"h([-\d.]+)v14h", svg))) > 100, "a bar's length"


def test_only_frames_and_charts_need_the_extra(monkeypatch):
    for name in ("pandas", "altair"):
        monkeypatch.setitem(sys.modules, name, None)
    run = reports.model_run()
    assert "<table" in run._repr_html_()
    for method in (run.results_frame, run.calls_frame, run.charts):
        with pytest.raises(inferdyno.UsageError, match=r"install .?inferdyno\[notebook\]"):
            method()


def test_the_example_is_stored_without_outputs():
    cells = [cell for cell in nbformat.read(TOUR, 4).cells if cell.cell_type == "code"]
    assert {(cell.execution_count, len(cell.outputs)) for cell in cells} == {(None, 0)}


INTERRUPTED = """
import asyncio, os, pathlib, signal, threading, time, psutil
assert asyncio.get_running_loop()
def interrupt():
    while not (pathlib.Path("stopped/events.jsonl").exists() and psutil.Process().children()):
        time.sleep(0.01)
    os.killpg(os.getpid(), signal.SIGINT)  # As Jupyter does, to the kernel's own group.
threading.Thread(target=interrupt, daemon=True).start()
try:
    inferdyno.run(model, engine="onnxruntime", time=3, run_dir="stopped")
except inferdyno.Interrupted as stopped:
    print(stopped.run.finished, psutil.Process().children())
    print(inferdyno.run(resume=True, run_dir=stopped.run).finished)
"""


@pytest.mark.route
@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_the_example_runs_and_a_kernel_can_be_interrupted(tmp_path):
    book = nbformat.read(TOUR, 4)
    book.cells.append(nbformat.v4.new_code_cell(INTERRUPTED))
    NotebookClient(book, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    pages = [
        output.data["text/html"] for output in outputs if "text/html" in output.get("data", ())
    ]
    assert "dense on onnxruntime" in pages[0] or "No advice on dense" in pages[0]
    assert "Every call" in pages[-1]
    assert "".join(output.text for output in book.cells[-1].outputs) == "False []\nTrue\n"
    assert (tmp_path / "visualizations/model_latency.svg").is_file()
