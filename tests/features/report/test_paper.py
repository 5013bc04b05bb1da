"""Figures and LaTeX tables for a paper."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image
from pypdf import PdfReader
from support.places import SAVED_RUNS
from support.reports import eval_run, latency, model_run, operator_result, sweep_of

import inferdyno
from inferdyno.features.eval.render.table import accuracy_table
from inferdyno.features.eval.render.table_detectors import detector_tables
from inferdyno.features.ops.render.latex import sweep_tables
from inferdyno.features.report.names import Names
from inferdyno.features.run.render_latex import ranking_tables
from inferdyno.render.latex import latex_table
from inferdyno.spec.results import Latency

HOST = "secret-host"
ODD = r"[a]_b & 100% #$ {c} ~^ <d> | \input{e} --f"


def on_host(run, host=HOST):
    results = tuple(replace(result, system=host) for result in run.results)
    return replace(run, results=results, machine=replace(run.machine, system=host), run_dir=host)


def texts_of(path):
    return set(ElementTree.parse(path).getroot().itertext())


def test_a_figure_is_one_bare_panel_with_the_users_names_and_no_host(tmp_path):
    names = {"resnet18": "ResNet-18", "openvino": "OpenVINO", "other": "Laptop", "unmet": "x"}
    runs = (on_host(eval_run(2)), on_host(eval_run(1), "other"))
    made = inferdyno.report(*runs, output_dir=tmp_path, style="paper", format="svg", name=names)
    assert [notice.message for notice in made.warnings] == [
        "--name had no effect: no figure or table shows 'unmet'."
    ]
    texts = texts_of(tmp_path / "accuracy_latency.svg")
    assert {"ResNet-18 int8 on machine 2", "OpenVINO cpu int8", "Top-1, %"} <= texts
    assert "ResNet-18 fp32 on Laptop" in texts
    assert "stroke-dasharray" in (tmp_path / "accuracy_latency.svg").read_text(), "the front"
    for path in (*tmp_path.glob("*.svg"), *tmp_path.glob("*.tex")):
        assert HOST not in path.name + path.read_text()
    for path in tmp_path.glob("*.svg"):
        text = path.read_text()
        assert ElementTree.fromstring(text).get("width") in ("3.3in", "6.9in")
        assert (text.count(">Time per "), "role-title" in text, "better" in text) == (
            1,
            False,
            False,
        )
    assert "The dashed line is the Pareto front." in (tmp_path / "figures.tex").read_text()
    table = (tmp_path / "table_eval_2.tex").read_text()
    assert table.startswith("% eval ResNet-18 and mobilenetv3\\_small\\_100, machine 2, ")
    assert table.index(r"\textit{ResNet-18}") < table.index("\nOpenVINO cpu int8 & ")


def test_a_figure_is_a_column_wide_in_every_format(tmp_path, cli):
    words = ("report", SAVED_RUNS / "run", "--style", "paper", "-o", tmp_path)
    assert cli(*words, "--name", "chain-5=A=B")[0] == cli(*words, "--format", "pdf")[0] == 0
    (sheet,) = PdfReader(tmp_path / "model_latency.pdf").pages
    assert float(sheet.mediabox.width) == pytest.approx(3.3 * 72)
    assert "Time per call" in sheet.extract_text()
    assert Image.open(tmp_path / "model_latency.png").width == pytest.approx(3.3 * 300, abs=1)


def test_names_are_whole_words_and_replaced_once():
    names = Names({"a": "b", "b": "a", "net": "Net", "net v2": "Second"})
    assert names.text("a: b, net v2 on net. net.onnx subnet net-1") == (
        "b: a, Second on Net. net.onnx subnet net-1"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--name", "openvino"], "Give it as OLD=NEW"),
        (["--name", "openvino=x", "onnxruntime=x"], "two things in one chart 'x cpu fp32'"),
    ],
)
def test_a_bad_name_is_refused_before_anything_is_written(flags, message, tmp_path, cli):
    status, _, said = cli("report", SAVED_RUNS / "run", "-o", tmp_path / "out", *flags)
    assert (status, message in " ".join(said.split())) == (2, True)
    assert not (tmp_path / "out").exists()


def marks(table, title):
    return [row[table.header.index(title)].mark for group in table.groups for row in group]


def test_a_ranking_marks_the_fastest_and_its_ties_and_states_its_conditions():
    run = model_run()
    tie = replace(run.results[1].relative, ratio=1.01, low=0.99, high=1.03, verdict="tied")
    results = (run.results[0], replace(run.results[1], relative=tie), *run.results[2:])
    (table,) = ranking_tables(replace(run, results=results))
    assert marks(table, "Latency, ms") == ["best", "tie", "", "", ""]
    assert "Machine: Example CPU 9000; 2 threads." in table.note
    assert "Each time is of 1,607 calls in 5 processes." in table.note
    text = latex_table(table)
    assert r"\textbf{18.0} (17.5–18.5)" in text
    assert r"\underline{23.0}" in text
    assert "litert cpu fp32 & mismatch & - & -" in text


def test_a_sweep_marks_each_shape_and_claims_no_tie_without_intervals():
    run = sweep_of(
        operator_result("openvino", size=8, latency_ms=latency(1.0)),
        operator_result("torch", size=8, latency_ms=latency(1.01)),
        operator_result("openvino", size=16, latency_ms=Latency(mean=2.01)),
        operator_result("torch", size=16, latency_ms=Latency(mean=2.0)),
    )
    ((_, table),) = sweep_tables(run)
    assert (marks(table, "openvino cpu"), marks(table, "torch cpu")) == (
        ["best", ""],
        ["tie", "best"],
    )
    assert "A time with no interval is only a reading" in table.note


def test_a_real_fall_in_accuracy_is_no_tie_although_the_intervals_overlap():
    table = accuracy_table(eval_run(1))
    assert marks(table, "Top-1 %") == ["best", "best", ""]
    assert marks(table, "Latency, ms") == ["", "", "best"]
    assert table.note.startswith("Scored on 1,000 images.")


@pytest.mark.route
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_every_table_and_figure_compiles_and_odd_names_stay_text(tmp_path):
    saved = (SAVED_RUNS / name for name in ("run", "ops", "eval", "agreement", "detectors"))
    inferdyno.report(*saved, model_run(ODD), output_dir=tmp_path, style="paper", format="pdf")
    tables = sorted(path.stem for path in tmp_path.glob("table_*.tex"))
    assert tables == [
        f"table_{name}" for name in ["eval", "eval_2", "eval_3", "ops_matmul", "run", "run_2"]
    ]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[paperwidth=20in]{geometry}"
        r"\usepackage{booktabs,graphicx}\extrafloats{50}\begin{document}"
        + "".join(rf"\input{{{name}}}\par" for name in (*tables, "figures"))
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    sheets = PdfReader(tmp_path / "paper.pdf").pages
    text = "".join("".join(sheet.extract_text() for sheet in sheets).split())
    assert all(words in text for words in ("&100%#", r"\input{e}--f", "Machine:", "Top-1"))
    assert all(r"\toprule" in (tmp_path / f"{name}.tex").read_text() for name in tables)


def test_a_run_leaves_its_table_in_its_folder(run_mocks):
    run = run_mocks(a={"ms": 1}, b={"ms": 3}, flags={"time": 0.01})
    text = Path(run.run_dir, "results", "table.tex").read_text(encoding="utf-8")
    assert text == latex_table(*ranking_tables(run))
    assert text.count(r"\textbf") == 1


def test_a_servers_address_is_a_host_name_too(tmp_path):
    run = inferdyno.read_run(SAVED_RUNS / "generate")
    rows = tuple(replace(r, model=f"llama at {r.model}") for r in run.results[3:])
    inferdyno.report(replace(run, results=rows), output_dir=tmp_path, style="paper", format="svg")
    files = [path for path in tmp_path.iterdir() if path.suffix in (".svg", ".tex")]
    text = "".join(path.name + path.read_text(encoding="utf-8") for path in files)
    assert ("llama at server 1, 1 stream" in text, "127.0.0.1" in text, "127_0" in text) == (
        True,
        False,
        False,
    )


def test_a_table_says_that_its_board_was_throttled():
    (table,) = ranking_tables(inferdyno.read_run(SAVED_RUNS / "board"))
    assert "power mode 15W; 2 threads. The board was throttled for low voltage." in table.note
    assert "ssh:" not in table.note


def test_a_machines_new_name_may_hold_its_old_one(tmp_path):
    name = {"sample": "sample server"}
    inferdyno.report(
        SAVED_RUNS / "ops", output_dir=tmp_path, style="paper", format="svg", name=name
    )
    assert "Roofline: sample server, cpu" in (tmp_path / "figures.tex").read_text()


def test_a_panel_whose_names_would_be_cut_takes_two_columns(tmp_path):
    name = {"openvino": "OpenVINO, as built by its makers with every optimisation on"}
    inferdyno.report(model_run(), output_dir=tmp_path, style="paper", format="svg", name=name)
    assert f"{name['openvino']} cpu fp32" in texts_of(tmp_path / "model_latency.svg")
    assert r"\begin{figure*}" in (tmp_path / "figures.tex").read_text()


def test_detectors_get_a_table_with_the_best_of_each_figure():
    (table,) = detector_tables(inferdyno.read_run(SAVED_RUNS / "detectors"))
    assert [row[2].text for (row,) in table.groups] == ["1.000", "0.752"]
    assert (marks(table, "mAP"), marks(table, "FPS")[0]) == (["best", ""], "best")
    assert detector_tables(inferdyno.read_run(SAVED_RUNS / "pipeline")) == []


def test_a_score_that_shows_a_fault_is_never_the_best():
    run = eval_run(1)
    rows = (replace(r, accuracy=replace(r.accuracy, fault="It guesses.")) for r in run.results)
    table = accuracy_table(replace(run, results=tuple(rows)))
    assert marks(table, "Top-1 %") == ["", "", ""]
    assert "Something is wrong with resnet18. It guesses." in table.note


def test_a_caption_gives_every_size_that_was_scored_on(tmp_path):
    run = eval_run(1)
    fewer = replace(run.results[2], accuracy=replace(run.results[2].accuracy, samples=900))
    run = replace(run, results=(*run.results[:2], fewer))
    inferdyno.report(run, output_dir=tmp_path, style="paper", format="svg")
    for name in ("figures.tex", "table_eval.tex"):
        assert "Scored on 900 images and 1,000 images." in (tmp_path / name).read_text("utf-8")


def test_the_answer_names_a_slower_detectors_sure_loss():
    answer = inferdyno.read_run(SAVED_RUNS / "detectors").answer
    assert answer[0].startswith(("red_64 ", "Best performing scenario: red_64 "))
    assert answer[-1].startswith("red_int8_64 loses mAP: 0.752, a change of -0.248 (")
