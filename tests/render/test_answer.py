"""The JSON, the terminal, the page and the Markdown give one answer."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
from support.mocks import mock_flags
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.measuring.summary import write_page

SAMPLES = sorted({path.stem for path in SAVED_RUNS.glob("*.json")} - {"fleet"})


def page_answer(path):
    top = path.read_text("utf-8").partition('<div id="answer">')[2].partition("</div>")[0]
    return [html.unescape(text) for text in re.findall("<p>(.*?)</p>", top, re.DOTALL)]


def assert_ends_with(out, answer):
    """The terminal wraps lines, and nothing is said twice."""
    printed, said = "".join(out.split()), "".join("".join(answer).split())
    assert answer
    assert (printed.endswith(said), printed.count(said)) == (True, 1)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_saved_run_has_one_answer(sample, cli, tmp_path, monkeypatch):
    run = inferdyno.read_run(shutil.copytree(SAVED_RUNS / sample, tmp_path / "run"))
    monkeypatch.setattr(inferdyno, run.command.replace("-", "_"), lambda *_, **__: run)
    words = [*run.command.split("-"), *([] if run.command in ("ops", "pipeline") else ["source"])]
    answer = json.loads(cli(*words, "--json")[1])["answer"]
    assert_ends_with(cli(*words)[1], answer)
    write_page([run], tmp_path / "report.html")
    assert page_answer(tmp_path / "report.html") == answer


@pytest.mark.parametrize(
    "words",
    [
        "run {} --concurrency 1 2 --time 2",
        "run {} --rate 50 --time 2",
        "compare {} --explain --markdown m.md",
        "fleet run --local 2 -- run {} --time 1",
    ],
)
def test_a_measured_run_has_one_answer(words, cli, model, mock_env):
    flags = mock_flags(mock_env, a={"ms": 2, "profiler": 1}, b={"ms": 3, "profiler": 1})
    _, out, _ = cli(*words.format(model.name).split(), *flags)
    (page,) = Path("inferdyno-runs").glob("*/report.html")
    answer = list(inferdyno.read_run(page.parent).to_dict()["answer"])
    assert_ends_with(out, answer)
    assert page_answer(page) == answer
    if words.startswith("compare"):
        lines = html.unescape(Path("m.md").read_text("utf-8")).splitlines()
        assert [line[2:] for line in lines if line.startswith("- ")][: len(answer)] == answer
        assert answer[-1].startswith("The kernels of")


@pytest.mark.parametrize(
    "sources", [["files/format-1/operators.csv"], ["format-1/run", "format-1/ops"]]
)
def test_a_report_has_one_answer(sources, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.report.api.write_images", lambda *_: [])
    words = ["report", *(SAVED_RUNS.parent / source for source in sources), "-o", tmp_path]
    answer = json.loads(cli(*words, "--json")[1])["answer"]
    assert_ends_with(cli(*words)[1], answer)
    on_page = page_answer(tmp_path / "report.html")
    assert all(whole.endswith(text) for whole, text in zip(answer, on_page, strict=True))
    assert (answer == on_page) == (len(sources) == 1)


def test_an_unfinished_or_dry_run_has_no_answer(model, mock_env, tmp_path):
    events = shutil.copytree(SAVED_RUNS / "run", tmp_path / "cut") / "events.jsonl"
    events.write_text("".join(events.read_text().splitlines(keepends=True)[:-1]))
    cut = inferdyno.read_run(events.parent)
    dry = inferdyno.run(model, env=mock_env, engine="a", dry_run=True)
    assert cut.answer == dry.answer == inferdyno.read_run(SAVED_RUNS / "fleet").answer == ()
    write_page([cut], tmp_path / "report.html")
    assert page_answer(tmp_path / "report.html") == ["The run did not finish, so it has no answer."]
